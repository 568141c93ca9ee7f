"""Charts as inline SVG, drawn by matplotlib, which is loaded only when one is drawn.

An Axes costs ten times what a bare Figure does, so a picture that needs no scale puts its artists on the Figure.
"""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.backends.backend_svg import RendererSVG
    from matplotlib.figure import Figure

BLUE, RED, GREEN, GREY, INK = "#1f5fbf", "#c2410c", "#17693a", "#aab4c2", "#566173"
STATUS_COLOURS = {"passed": GREEN, "failed": "#b3261e", "error": "#b3261e", "inconclusive": "#8a5a00"}

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # the browser sets the text, in any script
    "text.parse_math": False,
    "font.sans-serif": ["DejaVu Sans"],
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "xtick.bottom", "ytick.left"], False),
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
}
_LOCK = threading.RLock()  # matplotlib's settings and fonts belong to the whole process


@contextmanager
def canvas(label: str, width: float, height: float) -> Iterator["Figure"]:
    """A figure of that size in points, in popmask's style whatever the user's. Call `svg` before leaving the block.

    The label is what a screen reader says. It also salts the ids, so figures on one page need different labels.
    """
    with _LOCK:
        from matplotlib import rc_context, rcParams, rcParamsDefault
        from matplotlib.figure import Figure

        # Setting only what differs saves validating 300 settings. To read the backend would be to choose one.
        defaults = {key: value for key, value in rcParamsDefault.items() if key != "backend" and rcParams[key] != value}
        with rc_context(defaults | _STYLE | {"svg.hashsalt": label}):
            figure = Figure((width / 72, height / 72), dpi=72)
            figure.set_label(label)
            yield figure


def svg(figure: "Figure") -> Markup:
    """The figure as an `<svg>` element with no metadata, so the same drawing gives the same text."""
    text = io.StringIO()
    renderer = _renderer()(*figure.bbox.size, text, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    figure.draw(renderer)
    renderer.finalize()  # type: ignore[no-untyped-call]
    _prolog, element = text.getvalue().split("<svg", 1)
    return Markup('<svg role="img" aria-label="{}"{}').format(figure.get_label(), Markup(element))


def shortened(text: str, length: int) -> str:
    """One printable line of at most that length. Names often differ only at their ends, so the middle goes."""
    line = "".join(character if character.isprintable() else " " for character in text)
    return line if len(line) <= length else f"{line[: length // 2]}…{line[-((length - 1) // 2) :]}"


@cache
def _renderer() -> type["RendererSVG"]:
    from matplotlib.backends.backend_svg import RendererSVG

    class Inline(RendererSVG):
        def open_group(self, s: str, gid: str | None = None) -> None:
            """No groups, whose ids would be the same in every figure."""

        def close_group(self, s: str) -> None:
            pass

        def get_text_width_height_descent(self, s: str, prop: Any, ismath: Any) -> tuple[float, float, float]:
            """An estimate. To measure is slow, and warns of each character that matplotlib's font lacks."""
            size = prop.get_size_in_points()
            return 0.62 * size * len(s), 0.95 * size, 0.2 * size

    return Inline
