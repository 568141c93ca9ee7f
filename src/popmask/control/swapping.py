"""Who exchanges with whom: values of near rank, or households of different areas."""

import numpy as np

_PROPOSALS, _QUICK_TRIES = 40, 12


def rank_partners(count: int, reach: int, rng: np.random.Generator) -> np.ndarray:
    """For each rank, another at most `reach` away that has it in turn. A few may find none, and keep their own."""
    partners = np.arange(count)
    for _ in range(_PROPOSALS):
        free = np.flatnonzero(partners == np.arange(count))
        asking = rng.permutation(len(free))[: len(free) // 2]
        low, high = (np.searchsorted(free, free[asking] + end) for end in (-reach, reach + 1))
        asked = rng.integers(low, high)
        is_alone = np.bincount(np.append(asking, asked), minlength=len(free)) == 1
        first, second = (free[own[is_alone[asking] & is_alone[asked]]] for own in (asking, asked))
        partners[first], partners[second] = second, first
    return partners


def household_partners(
    areas: np.ndarray, levels: np.ndarray, profiles: list[np.ndarray], rate: float, rng: np.random.Generator
) -> np.ndarray:
    """For each household, the one that it changes places with, or itself.

    `areas` has a column of codes for each level, from the coarsest. A household must leave its area at its level in
    `levels`, or is not at risk if that is past the last. Partners agree in the first profile that offers one.
    """
    partners, finest = np.arange(len(areas)), areas.shape[1] - 1
    within = [[_members(own * (above.max() + 1) + above) for own in profiles] for above in areas.T[:-1]]
    anywhere, swapped = [_members(own) for own in profiles], 0

    def partner_of(home: int, level: int) -> int | None:
        # The nearest move does the least harm to the tables of larger areas.
        for lists in (*reversed(within[:level]), anywhere):
            for codes, members in lists:
                near = members[codes[home]]
                for tried in near[rng.integers(len(near), size=_QUICK_TRIES)], near:
                    is_apart = (
                        areas[tried, np.minimum(levels[tried], level)] != areas[home, np.minimum(levels[tried], level)]
                    )
                    if len(fit := tried[is_apart & (partners[tried] == tried)]):
                        return int(rng.choice(fit))
        return None

    for home in np.lexsort([rng.random(len(areas)), levels]):
        if levels[home] > finest and swapped >= rate * len(areas):
            break
        if partners[home] == home and (other := partner_of(home, min(levels[home], finest))) is not None:
            partners[home], partners[other], swapped = other, home, swapped + 2
    return partners


def _members(values: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    codes = np.unique(values, return_inverse=True)[1]
    return codes, np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
