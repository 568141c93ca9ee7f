"""What someone learns of the marked values by comparing a revision with the versions before it.

We assume that they know whose records were corrected or erased, and in which columns. The people who share a cell and
that history are a cohort. All versions together then show each cohort's marked values, and not which member has which.
So a revision is safe if every cohort that it splits off could be a stratum: large enough, and varied.
"""

import math

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.core.errors import RefusedError, quoted
from popmask.tables.hashes import row_hashes, value_hashes
from popmask.tables.kinds import Kind, stored_kind, to_numbers

FEWEST_IN_A_BATCH = 20
_NEARLY_ALL = 0.9
_COMMON_VALUE = 0.8
_NARROW_RANGE = 0.25


def require_hidden(
    values: pa.Table, cohorts: np.ndarray, fates: np.ndarray, units: np.ndarray, fewest: int, erased: int
) -> None:
    """Each argument has a row for each person. Their fate is 0 if nothing of theirs changes, or else says what does."""
    people = pd.DataFrame({"cohort": cohorts, "fate": fates})
    touched = people[np.isin(cohorts, cohorts[fates != 0])]
    for _, cohort in touched.groupby("cohort"):
        everyone = values.take(cohort.index.to_numpy())
        if cohort.fate.nunique() == 1 or len(np.unique(row_hashes(everyone))) == 1:
            continue  # as where a question was skipped: there is nothing new to learn
        for fate, members in sorted(cohort.groupby("fate"), key=lambda part: part[0] == 0):
            who = "left as they were" if fate == 0 else "erased" if fate == erased else "corrected in a marked column"
            who = f"the records that are {who}"
            if len(np.unique(units[members.index])) < fewest:
                raise RefusedError(
                    f"comparing the two versions would show the values of {quoted(values.column_names)} of {who}, and "
                    f"these are too few to hide each other. A batch needs {fewest} that share a stratum, the corrected "
                    "columns and any earlier corrections. Leave those changes out until there are as many, or withdraw "
                    "the version"
                )
            own = values.take(members.index.to_numpy())
            if telling := [name for name in own.column_names if _are_alike(own[name], everyone[name])]:
                raise RefusedError(
                    f"comparing the two versions would show that {who} nearly all have the same, or much the same, "
                    f"{quoted(telling)}. Leave those changes out until there are more varied ones, or withdraw the "
                    "version"
                )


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
