"""How results show in a notebook: as a small table, or as a matplotlib figure."""

import io
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from popmask.core.charts import BLUE, STATUS_COLOURS, canvas, shortened

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_DRAWS, _LEVELS, _PANELS, _ROWS_SHOWN = 2000, 8, 24, 60
# Colours come from the notebook's theme, and the classes keep it from reading a $ as mathematics.
_TABLE = """<div class="tex2jax_ignore mathjax_ignore"><p><strong>{{ title }}</strong></p>
<table><thead><tr>{% for name in header %}<th style="text-align: left">{{ name }}</th>{% endfor %}</tr></thead><tbody>
{% for row in rows %}<tr>{% for cell in row %}<td style="text-align: {{ 'left' if cell is string else 'right' }}">
{%- if cell in colours %}<span style="color: {{ colours[cell] }}" aria-hidden="true">●</span>&nbsp;{% endif %}
{{- cell if cell is string else rounded(cell) }}</td>{% endfor %}</tr>
{% endfor %}</tbody></table>{% for note in notes %}<p>{{ note }}</p>{% endfor %}</div>"""


def html_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]], notes: Iterable[str]) -> str:
    """Every value is escaped."""
    import jinja2

    shown = {"title": title, "header": header, "rows": rows, "notes": notes}
    return str(jinja2.Template(_TABLE, autoescape=True).render(shown, colours=STATUS_COLOURS, rounded=rounded))


def rounded(value: float | None) -> str:
    """To three significant figures, or to the unit. What is left of a rounding error shows as 0."""
    if value is None or math.isnan(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{round(value, 12) + 0:.3g}"


@contextmanager
def plot(width: float, height: float) -> Iterator["Figure"]:
    """A figure of that size in inches, which shows in a notebook whatever the backend, and opens no window."""
    with canvas("", 1, 1):  # for the style
        figure = _shown_figure()((width, height), dpi=110, layout="constrained")
        yield figure
        figure.draw_without_rendering()  # ticks are made on first use, and must get the style too


@cache
def _shown_figure() -> type["Figure"]:
    from matplotlib.figure import Figure

    class Shown(Figure):
        def _repr_png_(self) -> bytes:
            self.savefig(picture := io.BytesIO(), format="png")
            return picture.getvalue()

    return Shown


class Drawable(ABC):
    """A model that describes itself by rows that it draws. That leaves its later draws as they would have been."""

    @abstractmethod
    def sample(self, rows: int, *, seed: int | None = None) -> "pd.DataFrame": ...

    @abstractmethod
    def _caption(self) -> tuple[str, Sequence[str]]:
        """What it is, and the notes to show below."""

    @cached_property
    def _drawn(self) -> "pd.DataFrame":
        return self.sample(_DRAWS, seed=0)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each column, with its type and a summary of 2,000 drawn rows. For rows, use `sample`."""
        import pandas as pd

        summaries = {name: _summary(column) for name, column in self._drawn.items()}
        return pd.DataFrame.from_dict(summaries, "index").rename_axis("column")

    def plot(self, columns: Sequence[str] | None = None) -> "Figure":
        """The distribution of each of these columns in 2,000 drawn rows. By default, of the first 24."""
        drawn = self._drawn.iloc[:, :_PANELS] if columns is None else self._drawn[list(columns)]
        across = min(drawn.shape[1], 3)
        down = -(-drawn.shape[1] // across)
        with plot(3.2 * across, 2.1 * down) as figure:
            for at, (name, column) in enumerate(drawn.items(), 1):
                axes = figure.add_subplot(down, across, at)
                axes.set_title(shortened(str(name), 30), loc="left", fontsize="medium")
                if _is_quantity(column):
                    axes.hist(column.dropna(), min(column.nunique(), 24), color=BLUE)
                    axes.set_yticks([])
                    axes.tick_params("x", labelrotation=30 * (column.dtype.kind == "M"))
                else:
                    shares = _shares(column)[:_LEVELS][::-1]
                    labels = [shortened(str(level), 16) for level in shares.index]
                    axes.barh(range(len(shares)), shares, tick_label=labels, color=BLUE)
                    axes.xaxis.set_major_formatter("{x:.0%}")
            return figure

    def _repr_html_(self) -> str:
        (title, notes), frame = self._caption(), self.to_frame().reset_index()
        rest = f" to_frame() has all {len(frame):,} columns." * (len(frame) > _ROWS_SHOWN)
        rows = frame.astype({"column": str}).fillna({"commonest": ""}).head(_ROWS_SHOWN).itertuples(index=False)
        return html_table(title, list(frame.columns), rows, [f"From {_DRAWS:,} drawn rows, unweighted.{rest}", *notes])


def _is_quantity(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind in "iufM" and column.nunique() > _LEVELS


def _shares(column: "pd.Series[Any]") -> "pd.Series[float]":
    """Of each value, commonest first."""
    return column.astype(object).where(column.notna(), "(missing)").astype(str).value_counts(normalize=True)


def _summary(column: "pd.Series[Any]") -> Mapping[str, object]:
    numbers = column.astype(float) if column.dtype.kind in "iuf" else None
    return {
        "type": str(column.dtype),
        "missing": column.isna().mean(),
        "distinct": column.nunique(),
        "mean": math.nan if numbers is None else numbers.mean(),
        "sd": math.nan if numbers is None else numbers.std(),
        "commonest": None if _is_quantity(column) else _shares(column).index[0],
    }
