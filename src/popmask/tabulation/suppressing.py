"""A suppression pattern that withstands the attacker."""

import numpy as np

from popmask.errors import InputError
from popmask.progress import progress
from popmask.tabulation.attacker import Attacker, cheapest_cover
from popmask.tabulation.cube import Cube
from popmask.tabulation.gauss import held_back


def protected_pattern(cube: Cube, needs: np.ndarray, is_fixed: np.ndarray) -> np.ndarray:
    """Which cells to suppress. Elimination rules out exact answers, and linear programs then widen narrow bounds."""
    is_primary = needs > 0
    others = np.flatnonzero(~is_primary)
    # Zeros and fixed cells are published whatever comes of it, so they go first. Then the largest.
    is_certain = is_fixed | (cube.values == 0)
    order = others[np.lexsort([-np.diff(cube.sums.indptr)[others], -cube.values[others], ~is_certain[others]])]
    is_suppressed = is_primary | held_back(cube.sums, is_primary, order)
    if (is_suppressed & is_fixed).any():
        raise _cannot_be_protected(
            f"{cube.title_of(int((is_suppressed & is_fixed).argmax()))} is or gives a sensitive cell"
        )
    is_suppressed &= ~is_certain
    exposed = Attacker(cube, is_suppressed).exposed(needs)
    for done, cell in enumerate(weak := exposed[is_primary[exposed]]):
        progress.info("Widening bounds: %d of %d", done + 1, len(weak))
        if (more := cheapest_cover(cube, is_suppressed, is_fixed, cell, needs[cell])) is None:
            raise _cannot_be_protected(f"{cube.title_of(cell)} can be bounded too tightly, whatever else is suppressed")
        is_suppressed[more] = True
    return np.asarray(is_suppressed)


def _cannot_be_protected(why: str) -> InputError:
    return InputError(
        f"cell_suppression: the pattern cannot be protected: {why}. Shorten always_publish, or merge codes."
    )
