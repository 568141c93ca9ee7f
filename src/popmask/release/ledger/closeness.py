"""Whether two tables' counts of values show shared rows. It takes no more than two columns, and no identifier."""

from collections.abc import Callable, Mapping
from itertools import groupby

import numpy as np

from popmask.release.ledger.counts import SHARES, log_ratios, weights_of
from popmask.release.ledger.rows import Fingerprints
from popmask.release.ledger.views import Span, View, joint_views, most_sets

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
