"""Accepting a target: the masked sample that stands in for a marking, and its folds for cross-fitting."""

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, warn
from popmask.metrics.features import row_keys
from popmask.tables.conform import conform_target
from popmask.tables.encode import encode_together
from popmask.tables.frames import require_finite
from popmask.tables.kinds import blank, kind_of, replace_column, to_numbers

_ALPHA = 1e-6
_RANGES_BEYOND = 3
_ENOUGH_FOR_A_RANGE = 10
_FEW = 0.1
FOLDS = 5


def accepted_target(target: pa.Table, source: pa.Table, role: str) -> pa.Table:
    """The target with the source's types, unless it is plainly not a masked sample."""
    target = conform_target(target, source, role)
    require_finite(target, role)
    target = _without_wild_values(target, source, role)
    known, given = (row_keys(table.values) for table in encode_together(source, target))
    # By Good and Turing, this is how often a fresh record would match one of the source's.
    matching = 1 - (np.unique(known, return_counts=True)[1] == 1).sum() / max(len(known), 1)
    if matching ** len(np.unique(given)) < _ALPHA and np.isin(given, known).all():
        raise InputError(f"{role} is a subset of the source, so it is not masked. Give a sample of masked rows.")
    return target


def _without_wild_values(target: pa.Table, source: pa.Table, role: str) -> pa.Table:
    """The target with far outliers blanked, since one mistyped value would set a small target's covariance."""
    for field in source.schema:
        known = to_numbers(source[field.name].drop_null()) if kind_of(field).is_quantity else np.empty(0)
        reach = _RANGES_BEYOND * np.ptp(known) if len(known) >= _ENOUGH_FOR_A_RANGE else 0
        if reach:
            values = to_numbers(target[field.name])
            is_wild = (values < known.min() - reach) | (values > known.max() + reach)
            found = f"{role}, column '{field.name}': {is_wild.sum():,} value(s) lie far outside the source's range"
            if is_wild.sum() > _FEW * len(is_wild):
                raise InputError(f"{found}. Give them in the source's units, or list a code under data.missing.")
            if is_wild.any():
                warn(f"{found}, so count as missing. The first is in row {is_wild.argmax() + 1}.")
                target = replace_column(target, field.name, blank(target[field.name], is_wild))
    return target


def folds_of(rows: int) -> np.ndarray:
    """Each row's fold, for a table in random order."""
    return np.arange(rows) % FOLDS
