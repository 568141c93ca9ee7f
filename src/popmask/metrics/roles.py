"""Recognising the columns of a survey's design: its weights, households, strata and sampling units."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.metrics.identifiers import words_in
from popmask.tables.hashes import MISSING
from popmask.tables.kinds import Kind, kind_of, to_numbers

_SURVEY_WEIGHT = (
    r".*(wgt|wght|expansion|grossing|ponder|hochrech|raking).*|wt[a-z]{2}.*|(rb05|db09|pb04)0"
    r"|.*(sampl|survey|design|final|person|household|hh|calibrat|analy|populat|cross|longit|rep)[a-z]* ?(wt|weight).*"
    r"|.*(wt|weight)s? ?(final|person|hh|household|design|sampl|survey).*|[pdfaiw] ?(wt|weights?)|pw|(per|asec|fin)wt"
)
_ANY_WEIGHT = r".*(weight|gewicht|poids|peso|(?<![a-z])wt|wt(?![a-z])).*"
_OF_A_THING = {"body", "birth", "net", "gross", "kg", "lb", "lbs", "pounds", "g", "grams", "gain", "loss", "curb"}
_OF_A_SIZE = r".*(height|length|bmi|waist|(?<![a-z])ht|(?<!ig)ht(?![a-z])).*"
_HOUSEHOLD = (
    r"(.* )?((hh|h|hhld|house ?hold|home|fam|family|dwelling) ?(id|no|nr|num|number|key|serial)|hh|house ?hold|db030"
    r"|serial ?(no)?)"
)
_STRATA, _CLUSTERS = r"sdmvstra|.*strat(a|um)|v?strat|db050", r".*psu|clust(er)?|db060"
_FEWEST_REPLICATES = 10
_FEWEST_UNITS, _LARGEST_UNIT = 20, 30


def weight_columns(table: pa.Table) -> list[str]:
    """The columns that look like survey weights, the likeliest main one first. Replicate weights are left out."""
    has_sizes = any(re.fullmatch(_OF_A_SIZE, " ".join(words_in(name))) for name in table.column_names)
    found = [field.name for field in table.schema if _is_weight(field, table[field.name], has_sizes=has_sizes)]
    replicates = replicate_columns(found)

    def doubt(name: str) -> tuple[bool, bool]:
        is_of_households = re.search(r"(?i)^(wgtp|db090)$|h(ouse)?h", name) is not None
        return not (to_numbers(table[name]) > 0).all(), is_of_households

    return sorted((name for name in found if name not in replicates), key=doubt)


def replicate_columns(names: Collection[str]) -> list[str]:
    """Of these, the ones that are numbered in a long series."""
    stems = {name: match[1] for name in names if (match := re.fullmatch(r"(.*\D)\d{1,3}", name))}
    counts = Counter(stems.values())
    series = [stem for stem, count in counts.items() if count >= _FEWEST_REPLICATES]
    return [name for name, stem in stems.items() if stem in series and re.search(r"(?i)w(g|eigh)?t|rep", stem)]


def _is_weight(field: pa.Field, column: pa.ChunkedArray, *, has_sizes: bool) -> bool:
    words = words_in(field.name)
    is_certain = any(re.fullmatch(_SURVEY_WEIGHT, name) for name in (field.name.lower(), " ".join(words)))
    if not (is_certain or re.fullmatch(_ANY_WEIGHT, " ".join(words))) or _OF_A_THING.intersection(words):
        return False
    if kind_of(field) not in (Kind.NUMBER, Kind.INTEGER):
        return False
    values = to_numbers(column)
    positive = values[values > 0]
    if (values < 0).any() or 2 * len(positive) < len(values) or len(np.unique(positive)) < 2 + (not is_certain):
        return False
    if is_certain or abs(positive.mean() - 1) < 0.02:
        return True
    # A plain "weight" is a measurement if some rows lack it, if it varies little, or if it fits a body with a height.
    low, middle, high = np.quantile(positive, [0.1, 0.5, 0.9])
    is_of_bodies = has_sizes and (positive.max() < 1000 or high < 3 * low)
    return not (column.null_count or is_of_bodies or high - low < 0.8 * middle)


def household_columns(hashes: Mapping[str, np.ndarray], identifiers: Collection[str]) -> list[str]:
    """The columns whose values each name a few rows, and that are called households or look like identifiers."""
    found = []
    for name, values in hashes.items():
        if name in identifiers or is_called_a_household(name):
            codes = pd.factorize(values[values != MISSING])[0]
            sizes = np.bincount(codes)
            is_shared = (sizes > 1) & (sizes <= _LARGEST_UNIT)
            if len(codes) == len(values) and is_shared.sum() >= _FEWEST_UNITS and is_shared[codes].mean() >= 0.25:
                found.append(name)
    return sorted(found, key=lambda name: not is_called_a_household(name))


def is_called_a_household(name: str) -> bool:
    return any(re.fullmatch(_HOUSEHOLD, spelling) for spelling in (name.lower(), " ".join(words_in(name))))


def sampling_columns(names: Collection[str]) -> dict[str, str]:
    """The columns that are called strata and primary sampling units."""
    patterns = {"strata": _STRATA, "psu": _CLUSTERS}
    return {role: name for role, pattern in patterns.items() for name in names if re.fullmatch(pattern, name.lower())}
