"""What someone learns of the marked values by comparing a revision with the versions before it.

We assume that they know whose records were corrected or erased, and in which columns. The people who share a cell and
that history are a cohort. All versions together then show each cohort's marked values, and not which member has which.
So a revision is safe if every cohort that it splits off could be a stratum: large enough, and varied.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.core.errors import quoted
from popmask.tables.hashes import row_hashes, value_hashes
from popmask.tables.kinds import Kind, stored_kind, to_numbers

FEWEST_IN_A_BATCH = 20
_NEARLY_ALL = 0.9
_COMMON_VALUE = 0.8
_FEW = 0.25
_CLOSE_TO_A_RULE = 0.05


def exposures(
    values: pa.Table, cohorts: np.ndarray, fates: np.ndarray, units: np.ndarray, fewest: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Each way in which the changes would show values, with the people whose changes cause it.

    Each argument has a row for each person. Their fate is 0 if nothing of theirs changes, or else says what does.
    """
    sets = [*([name] for name in values.column_names), values.column_names]
    people = pd.DataFrame({"cohort": cohorts, "fate": fates})
    for _, cohort in people[np.isin(cohorts, cohorts[fates != 0])].groupby("cohort"):
        everyone = values.take(cohort.index.to_numpy())
        if cohort.fate.nunique() == 1 or len(np.unique(row_hashes(everyone))) == 1:
            continue  # as where a question was skipped: there is nothing new to learn
        for fate, members in cohort.groupby("fate"):
            causes = (members if fate else cohort[cohort.fate != 0]).index.to_numpy()
            own = values.take(members.index.to_numpy())
            if len(np.unique(units[members.index])) < fewest:
                too_few = "they are too few to hide each other" if fate else "they leave too few others unchanged"
                yield f"{too_few}: a batch needs {fewest} in one stratum, changed in the same columns and way", causes
            elif telling := next((n for n in sets if _are_alike(own.select(n), everyone.select(n))), None):
                who = "they" if fate else "the others"
                yield f"{who} nearly all have much the same, or unusual, values of {quoted(telling)}", causes


def exceptions(before: pa.ChunkedArray, now: pa.ChunkedArray, is_changed: np.ndarray) -> np.ndarray:
    """The changes that stand out where nearly all follow one rule, such as a rounding, a new unit or new labels."""
    found, rows = np.zeros(len(before), dtype=bool), np.flatnonzero(is_changed)
    if not len(rows):
        return found
    if stored_kind(before.type) is Kind.CATEGORY:
        pairs = pd.DataFrame({"old": value_hashes(before)[rows], "new": value_hashes(now)[rows]})
        counts = pairs.groupby(["old", "new"]).old.transform("size")
        is_odd = (counts < counts.groupby(pairs.old).transform("max")).to_numpy()
    else:
        old, new = to_numbers(before)[rows], to_numbers(now)[rows]
        is_odd, spread = np.isnan(old + new), _CLOSE_TO_A_RULE * pd.Series(to_numbers(now)).std()
        for factor in 1, pd.Series(new[old != 0] / old[old != 0]).median():
            misfits = pd.Series(new - factor * old).pipe(lambda rest: (rest - rest.median()).abs())
            if (usual := misfits.quantile(_NEARLY_ALL)) < spread:
                is_odd = is_odd | (misfits > 3 * usual + 1e-6 * spread).to_numpy()
                break
        else:
            return found
    found[rows] = is_odd if is_odd.mean() <= 1 - _NEARLY_ALL else False
    return found


def _are_alike(own: pa.Table, everyone: pa.Table) -> bool:
    """Whether nearly all have one value that is not everyone's, or have values that few of everyone have.

    Those are the rarest values or, for a quantity, a range, which may run from its top round to its bottom.
    """
    most, values, all_values = math.ceil(_NEARLY_ALL * len(own)), row_hashes(own), pd.Series(row_hashes(everyone))
    shares, (distinct, counts) = all_values.value_counts(normalize=True), np.unique(values, return_counts=True)
    if counts.max() >= most:
        return bool(shares[distinct[counts.argmax()]] < _COMMON_VALUE)
    if (shares[shares <= np.sort(shares[values])[most - 1]]).sum() < _FEW:
        return True
    if own.num_columns > 1 or stored_kind(own[0].type) is Kind.CATEGORY:
        return False
    ascending, ranks = np.sort(to_numbers(own[0])), np.sort(to_numbers(everyone[0]))
    starts, ends = np.searchsorted(ranks, ascending), np.searchsorted(ranks, ascending, "right")
    inside = np.append(ends, ends + len(ranks))[most - 1 :][: len(own)] - starts
    return bool(inside.min() < _FEW * len(ranks))
