"""Whether two tables' counts of values show shared rows. It takes no more than two columns, and no identifier.

Two samples of other people differ by sampling error. A shared row counts once on each side, so tables that share many
are closer than that: if one is half of the other, the variance is a third. The measure is a log likelihood ratio, which
chance lifts above log(1 / p) less often than p.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, groupby

import numpy as np
from scipy import special

from popmask.release.ledger.rows import Fingerprints
from popmask.release.ledger.views import Span, View, joint_views, most_sets

SHARES = (0.98, 0.8, 0.5, 0.2)
"""Of the smaller table's rows, that the other is supposed to hold."""
_RARE = 30
_SAMPLING_SLACK = 0.8
_TOTAL, _FIRST, _BOTH = np.ogrid[: _RARE + 1, : _RARE + 1, : _RARE // 2 + 1]
_WAYS = special.rgamma(_BOTH + 1) * special.rgamma(_FIRST - _BOTH + 1) * special.rgamma(_TOTAL - _FIRST - _BOTH + 1)
"""One over the factorials of the shared rows and of each side's others, by a value's total and its count before."""
_ALPHA = 1e-5  # a bound, far above the true rate
_ALPHA_WITHOUT_THE_BEST = 1e-3
_TELLING = 0.1
_RECODED = 0.1  # the share of columns that may hold other values for the same people
_MOST_COLUMNS = 40
_FEWEST_SERIALS = 150  # more than there are ages
_SERIAL_SPACING = 1.5
_LARGEST_UNIT = 40

Masked = Callable[[], Fingerprints | None]
"""Gives the earlier release's rows, if they were kept. Inside each of its groups, a masking leaves records whole."""


def log_ratios(before: np.ndarray, now: np.ndarray) -> np.ndarray:
    """The log likelihood ratio of each of SHARES against no shared rows, from two tables' counts of the same values."""
    is_rare, ratios = before + now <= _RARE, np.zeros(len(SHARES))
    # Apart, so that a table does not pass for a part of another by having no rare values.
    for group, log_ratio in (is_rare, _of_rare_values), (~is_rare, _of_common_values):
        ours, theirs = before[group], now[group]
        if smaller := min(ours.sum(), theirs.sum()):
            for at, share in enumerate(SHARES):
                variance = 1 - 2 * share * smaller / (ours.sum() + theirs.sum())
                ratios[at] += log_ratio(ours, theirs, share * smaller) + np.log(variance) / 2  # the totals are given
    has_room = np.minimum(before, now).sum() >= _SAMPLING_SLACK * np.array(SHARES) * min(before.sum(), now.sum())
    return np.where(has_room, ratios, -np.inf)


def _of_rare_values(before: np.ndarray, now: np.ndarray, shared: float) -> float:
    """The log likelihood ratio, if shared rows and each table's others are Poisson counts with a given total."""
    sizes, total = np.array([before.sum(), now.sum()]), before + now
    others, upto = sizes - shared, np.arange(_RARE + 1)
    rates = np.maximum(upto - 1, 0.1) / sizes.sum()  # a value that was seen is rarer than it seems
    odds = shared / (others.prod() * rates)  # of one shared row, against one other row on each side
    ways = np.einsum("tfs,ts->tf", _WAYS, odds[:, None] ** upto[: _RARE // 2 + 1])
    with np.errstate(divide="ignore"):
        if_shared = special.log_softmax(np.log(ways) + upto * np.log(others[0] / others[1]), axis=1)[total, before]
    if_not = np.log(special.comb(total, before)) + np.column_stack([before, now]) @ np.log(sizes / sizes.sum())
    return float((if_shared - if_not).sum())


def _of_common_values(before: np.ndarray, now: np.ndarray, shared: float) -> float:
    total = before + now
    share, variance = before.sum() / total.sum(), 1 - 2 * shared / total.sum()
    squares = (before - share * total) ** 2 / (total * share * (1 - share))
    return float(-(np.log(variance) + squares * (1 / variance - 1)).sum() / 2)


def weights_of(columns: Sequence[np.ndarray]) -> np.ndarray:
    """How much of each column's evidence is its own: 1 if it is independent of the others, and 1 / k for k copies."""
    codes = [np.unique(column, return_inverse=True)[1] for column in columns]
    counts, repeats = [np.bincount(column) for column in codes], np.ones(len(codes))
    for one, other in combinations(range(len(codes)), 2):
        cells, joint = np.unique(codes[one] * len(counts[other]) + codes[other], return_counts=True)
        margins = counts[one][cells // len(counts[other])] * counts[other][cells % len(counts[other])]
        # The mean square contingency is the covariance of two columns' chi-squares, in degrees of freedom.
        freedom = np.array([len(counts[one]), len(counts[other])]) - 1
        by_chance = freedom.prod() / max(len(codes[one]) - 1, 1)
        beyond_chance = (joint**2 / margins).sum() - 1 - by_chance
        repeats[[one, other]] += np.clip(beyond_chance / np.maximum(freedom - by_chance, 1), 0, 1)
    return 1 / repeats


def are_too_close(views: list[View], rows: Fingerprints, rivals: Mapping[str, int], masked: Masked) -> bool:
    """Whether the counts agree too closely for samples of other people.

    `rivals` says, of a column that was matched by its values, among how many it was the best.
    """
    singles = [view for view in views if view.span is Span.ONE]
    for size, group in groupby(singles, lambda view: view.rows):  # a batch has its whole source's too
        kept = sorted((view for view in group if view.fits(rows)), key=lambda view: -len(view.counts))[:_MOST_COLUMNS]
        if len(kept) < 2:
            continue
        free = [view for view in kept if not _is_by_design(view, rows)]
        ratios = _log_ratios(free, rows, rivals)
        cells = [rows.sample[view.columns[0]] for view in free]
        if _agree_apart(ratios, (ratios > 0).T) and _agree_apart(ratios, weights_of(cells)):  # the first is quick
            return True
        if size == views[0].rows and not all(view.fits(rows) for view in singles):
            joint = _joint(views, kept, free, masked())[: 2 * most_sets(len(rows))]
            if _agree_jointly(_log_ratios(joint, rows, rivals), ratios):
                return True
    return False


def _is_by_design(view: View, rows: Fingerprints) -> bool:
    """Whether such counts agree in any two tables: of months, which repeat equally often, or numbered households."""
    cells = rows.sample[view.columns[0]]
    values = np.unique(cells).view(np.float64)
    with np.errstate(all="ignore"):  # the cells of text are hashes
        is_dense = (values % 1 == 0).all() and np.ptp(values) <= _SERIAL_SPACING * len(values) * len(rows) / len(cells)
    is_serial = is_dense and len(values) >= _FEWEST_SERIALS and view.counts.max() <= _LARGEST_UNIT
    return bool(is_serial or 1 < view.counts.min() == view.counts.max())


def _joint(views: list[View], kept: list[View], free: list[View], masked: Fingerprints | None) -> list[View]:
    """The joint views worth testing. Beside a possible label, each needs a column in which rows seldom agree."""
    names = [view.columns[0] for view in kept]
    joint = [view for view in views if view.span is Span.SOME and {*view.columns} <= {*names}]
    joint += joint_views(masked, [name for name in names if name in masked.columns]) if masked else []
    repeating = [view for view in free if view.counts.max() > 1]
    plain = {view.columns[0] for view in repeating}
    varied = {v.columns[0] for v in repeating if ((v.counts / v.rows) ** 2).sum() < _TELLING * v.sampled_share}
    return [view for view in joint if {*view.columns} <= plain or {*view.columns} & varied]


def _log_ratios(views: list[View], rows: Fingerprints, rivals: Mapping[str, int]) -> np.ndarray:
    """The log likelihood ratios, as views by shares."""
    ratios = np.empty((len(views), len(SHARES)))
    for at, (view, tally) in enumerate(zip(views, rows.tallies([view.ask for view in views]), strict=True)):
        pooled = np.union1d(view.fingerprints, tally.fingerprints)
        counts = np.zeros((2, len(pooled)), np.int64)
        counts[0, np.searchsorted(pooled, view.fingerprints)] = view.counts
        counts[1, np.searchsorted(pooled, tally.fingerprints)] = tally.counts
        ratios[at] = log_ratios(*counts) - sum(np.log(rivals.get(name, 1)) for name in view.columns)
    return ratios


def _agree_apart(ratios: np.ndarray, weights: np.ndarray) -> bool:
    """Whether single columns show shared rows. One can agree by design, so it takes most of the telling ones."""
    evidence = weights * np.logaddexp(ratios.T + np.log1p(-_RECODED), np.log(_RECODED))
    total, best = evidence.sum(axis=1), evidence.max(axis=1, initial=0)
    is_beyond_chance = (total > np.log(len(SHARES) / _ALPHA)) & (total - best > -np.log(_ALPHA_WITHOUT_THE_BEST))
    return bool((is_beyond_chance & (_votes(ratios) > _votes(-ratios))).any())


def _agree_jointly(joint: np.ndarray, singles: np.ndarray) -> bool:
    """Whether the best set of columns shows shared rows, and single ones do not deny it, as they do beside quotas."""
    if joint.max(initial=0) <= np.log(max(joint.size, 1) / _ALPHA):
        return False
    share = joint.max(axis=0).argmax()
    return bool(_votes(-singles)[share] < max(_votes(singles)[share], 1))


def _votes(ratios: np.ndarray) -> np.ndarray:
    return np.asarray((ratios > -np.log(_TELLING)).sum(axis=0))
