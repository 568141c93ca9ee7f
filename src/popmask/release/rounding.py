"""Numbers as a reader wants them: measures to two or three significant figures, and counts and settings in full."""

import re

import numpy as np

_ROUNDING_ERROR, _SMALLEST = 1e-9, 1e-4
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
# First what must stay as it is written: names, config lines, cells, limits and rules that were found.
_IN_PROSE = re.compile(
    r"^(?:Structure|Skip pattern) .*|(?<!\w)'.*?'(?!\w)(?: is \S+)?|`.*?`|must be at \w+ \S+"
    r"|(?<![\w.,])(?P<delta>delta )?(?P<number>-?\d[\d,]*(?:\.\d+|(?:\.\d+)?e[-+]\d+))(?![\w-]|\.\d)(?P<percent>%)?"
)


def figure(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    if abs(value - round(value)) < _ROUNDING_ERROR:
        return f"{round(value):,}"
    if abs(value) < _SMALLEST:
        return "near 0"
    digits = 2 if abs(value) < 0.95 else 3  # or 0.996 would pass for all
    decimals = digits - 1 - int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def percent(share: float) -> str:
    return "under 0.01%" if _ROUNDING_ERROR < abs(share) < _SMALLEST else f"{figure(100 * share)}%"


def setting(value: float) -> str:
    """A limit or a privacy parameter, which is never rounded."""
    if not 0 < abs(value) < _SMALLEST:
        return f"{value:g}"
    factor, _, power = np.format_float_scientific(value, 6, trim="-").partition("e")
    return f"{factor} \N{MULTIPLICATION SIGN} " * (factor != "1") + "10" + str(int(power)).translate(_RAISED)


def with_figures_rounded(text: str) -> str:
    """A stored sentence, without the digits that a reader does not need."""

    def rounded(match: re.Match[str]) -> str:
        written, unit = match["number"], match["percent"] or ""
        if written is None:
            return match[0]
        value, digits = float(written.replace(",", "")), re.sub(r"\D", "", written).lstrip("0")
        if match["delta"]:
            return f"delta {setting(value)}"
        if not digits:  # it may have been rounded to zero
            return f"about 0{unit}"
        is_fit = len(digits) <= 3 and "e" not in written and abs(value) >= _SMALLEST
        return match[0] if is_fit else figure(value) + unit

    return _IN_PROSE.sub(rounded, text)
