"""Released tables and maps, laid out for a report."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from jinja2 import Template
from markupsafe import Markup

from popmask.methods.tabulation.cube import STATUS, TABLE, VALUE
from popmask.methods.tabulation.dimensions import TOTAL

_MOST_SQUARES_A_SIDE, _MOST_ROWS, _MOST_COLUMNS = 160, 60, 14
_CROSSING = Template(
    """<h3>{{ title }}</h3>
<div class="scroll"><table>
<thead><tr>
{%- for cell in header %}<th{% if loop.index > stubs %} class="number"{% endif %}>{{ cell }}</th>{% endfor -%}
</tr></thead>
{% for row in rows -%}
<tr>{% for cell in row %}<td{% if loop.index > stubs %} class="number"{% endif %}>{{ cell }}</td>{% endfor %}</tr>
{% endfor -%}
</table></div>
<p class="quiet">Total marks a margin, and x a suppressed cell.
The data files have {{ "the rest" if is_cut else "a row for each cell" }}.</p>""",
    autoescape=True,
)


@dataclass(frozen=True)
class Map:
    title: str
    width: int
    height: int
    squares: list[tuple[int, int, int, float, bool]]
    """The left, top, side, darkness, and whether it is unsafe."""
    densest: float


def map_of(title: str, squares: pd.DataFrame, extent: pd.DataFrame, threshold: int = 0) -> Map:
    """Both frames count in cells. A grid that is too fine to draw shows each patch's densest square."""
    left, bottom = extent.x.min(), extent.y.min()
    width, height = (extent.x + extent.side).max() - left, (extent.y + extent.side).max() - bottom
    scale = int(np.ceil(max(width, height) / _MOST_SQUARES_A_SIDE))
    drawn = pd.DataFrame(
        {
            "x": (squares.x - left) // scale,
            "y": (bottom + height - squares.y - squares.side) // scale,
            "side": -(-squares.side // scale),
            "density": squares["count"] / squares.side**2,
            "is_unsafe": squares.get("support", np.inf) < threshold,
        }
    )
    drawn = drawn.sort_values("density").drop_duplicates(["x", "y", "side"], keep="last")
    shaded = drawn.assign(density=(0.1 + 0.9 * np.sqrt(drawn.density / drawn.density.max())).round(2))
    return Map(
        title, -(-width // scale), -(-height // scale), list(shaded.itertuples(index=False)), drawn.density.max()
    )


def crossings(released: pa.Table) -> list[Markup]:
    """Each table, with its last dimension across if that is narrow enough."""
    found = []
    for title, cells in released.to_pandas().groupby(TABLE, sort=False):
        names = [name for name in cells if name not in (TABLE, VALUE, STATUS) and (cells[name] != TOTAL).any()]
        # The dimension that changes fastest comes last.
        names.sort(key=(cells[names] != cells[names].shift()).sum().get)
        across = list(dict.fromkeys(cells[names[-1]])) if len(names) > 1 else []
        stubs, across = (names[:-1], across) if 0 < len(across) <= _MOST_COLUMNS else (names, [VALUE])
        shown = cells[: _MOST_ROWS * len(across)]
        values = np.reshape(["x" if np.isnan(own) else f"{own:,.15g}" for own in shown[VALUE]], (-1, len(across)))
        rows = np.hstack([shown[stubs].to_numpy()[:: len(across)], values]).tolist()
        found.append(
            _CROSSING.render(
                title=title, header=[*stubs, *across], stubs=len(stubs), rows=rows, is_cut=len(shown) < len(cells)
            )
        )
    return list(map(Markup, found))
