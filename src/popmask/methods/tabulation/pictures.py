"""Released tables and maps, laid out for a report."""

import numpy as np
import pandas as pd
import pyarrow as pa
from jinja2 import Template
from markupsafe import Markup

from popmask.core.charts import BLUE, canvas, svg
from popmask.methods.tabulation.cube import STATUS, TABLE, TOTAL, VALUE

_MOST_SQUARES_A_SIDE, _MOST_ROWS, _MOST_COLUMNS = 160, 60, 14
_UNSAFE = "#e8935a"
_CORNERS = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
_MAP = Markup('<figure class="map"><figcaption>{} <span>darkest: {:,g} in a square</span></figcaption>{}</figure>')
_CROSSING = Template(
    """<h3>{{ title }}</h3>
<div class="scroll" tabindex="0"><table>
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


def map_of(title: str, squares: pd.DataFrame, extent: pd.DataFrame, threshold: int = 0) -> Markup:
    """A `<figure>` of the squares, shaded by density, with those whose support is under the threshold in orange.

    Both frames count in cells. A grid that is too fine to draw shows each patch's densest square.
    """
    from matplotlib.collections import PathCollection
    from matplotlib.path import Path

    left, bottom = extent.x.min(), extent.y.min()
    width, height = (extent.x + extent.side).max() - left, (extent.y + extent.side).max() - bottom
    scale = int(np.ceil(max(width, height) / _MOST_SQUARES_A_SIDE))
    drawn = pd.DataFrame(
        {
            "x": (squares.x - left) // scale,
            "y": (squares.y - bottom) // scale,
            "side": -(-squares.side // scale),
            "density": squares["count"] / squares.side**2,
            "is_unsafe": squares.get("support", np.inf) < threshold,
        }
    )
    drawn = drawn.sort_values("density").drop_duplicates(["x", "y", "side"], keep="last")
    darkness = (0.1 + 0.9 * np.sqrt(drawn.density / drawn.density.max())).round(2).mask(drawn.is_unsafe, 0).to_numpy()
    corners = drawn[["x", "y"]].to_numpy()[:, None] + drawn[["side"]].to_numpy()[:, None] * _CORNERS
    with canvas(title, -(-width // scale), -(-height // scale)) as figure:
        # One path for each shade, since one for each square would take seconds.
        shades = np.unique(darkness)
        paths = [Path.make_compound_path_from_polys(corners[darkness == shade]) for shade in shades]
        colours = [(BLUE, shade) if shade else (_UNSAFE, 1) for shade in shades]
        figure.add_artist(PathCollection(paths, facecolors=colours, linewidths=0, transform=None))
        return _MAP.format(title, float(f"{drawn.density.max():.3g}"), svg(figure))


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
        values = np.reshape(["x" if np.isnan(cell) else f"{cell:,.15g}" for cell in shown[VALUE]], (-1, len(across)))
        rows = np.hstack([shown[stubs].to_numpy()[:: len(across)], values]).tolist()
        found.append(
            _CROSSING.render(
                title=title, header=[*stubs, *across], stubs=len(stubs), rows=rows, is_cut=len(shown) < len(cells)
            )
        )
    return list(map(Markup, found))
