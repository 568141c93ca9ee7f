"""How the released rows fall into classes with the same keys."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from popmask.evaluation.figures import Figure
from popmask.metrics.anonymity import class_sizes, closeness, diversities
from popmask.metrics.features import cell_codes
from popmask.metrics.fidelity import decile_codes, level_codes
from popmask.metrics.frequencies import CATEGORY_RULE
from popmask.tables.encode import Encoded

_SMALL_CLASS = 5


def anonymity(released: Encoded, keys: Sequence[str], secrets: Sequence[str]) -> dict[str, Figure]:
    """k-anonymity, l-diversity, t-closeness and WEAP.

    A missing key is a value of its own. A missing secret adds no diversity.
    """
    classes = cell_codes([level_codes(released.column(key)) for key in keys])
    sizes = class_sizes(classes)
    details = {
        "unique rows": np.mean(sizes == 1),
        f"rows in classes under {_SMALL_CLASS}": np.mean(sizes < _SMALL_CLASS),
    }
    fewest, distances, settled = {}, {}, {}
    for name, values, nominal in released.select(secrets).variables():
        present = ~np.isnan(values)
        if present.any():
            fewest[name] = float(diversities(classes[present], level_codes(values[present])).min())
            distances[name] = closeness(classes[present], values[present], is_ordered=not nominal)
        settled[name] = float(np.mean(diversities(classes, decile_codes(values, nominal, values)) == 1))
    empty, figure = Figure(remark="There is no sensitive value."), partial(Figure, remark=f"Counted {CATEGORY_RULE}.")
    return {
        "k_anonymity": figure(value=sizes.min(), details=details),
        "l_diversity": figure(value=min(fewest.values()), details=fewest) if fewest else empty,
        "t_closeness": figure(value=max(distances.values()), details=distances) if distances else empty,
        "weap": figure(value=max(settled.values()), details=settled) if settled else empty,
    }
