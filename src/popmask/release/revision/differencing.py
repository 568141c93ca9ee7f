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
_NARROW_RANGE = 0.25


def exposures(
    values: pa.Table, cohorts: np.ndarray, fates: np.ndarray, units: np.ndarray, fewest: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Each way in which the changes would show values, with the people whose changes cause it.

    Each argument has a row for each person. Their fate is 0 if nothing of theirs changes, or else says what does.
    """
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
                yield f"{too_few}: a batch needs {fewest} in one stratum, changed in the same columns", causes
            elif telling := [name for name in own.column_names if _are_alike(own[name], everyone[name])]:
                yield f"{'they' if fate else 'the others'} nearly all have much the same {quoted(telling)}", causes


def _are_alike(own: pa.ChunkedArray, everyone: pa.ChunkedArray) -> bool:
    """Whether nearly all have one value that is not everyone's, or lie in a range that holds few of everyone."""
    most = math.ceil(_NEARLY_ALL * len(own))
    distinct, counts = np.unique(value_hashes(own), return_counts=True)
    if counts.max() >= most:
        return bool((value_hashes(everyone) == distinct[counts.argmax()]).mean() < _COMMON_VALUE)
    if stored_kind(own.type) is Kind.CATEGORY:
        return False
    ascending, ranks = np.sort(to_numbers(own)), np.sort(to_numbers(everyone))
    inside = np.searchsorted(ranks, ascending[most - 1 :], "right") - np.searchsorted(
        ranks, ascending[: len(own) - most + 1]
    )
    return bool(inside.min() < _NARROW_RANGE * len(ranks))
