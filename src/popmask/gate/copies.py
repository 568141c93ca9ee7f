"""The check that synthetic rows are not the source's own."""

import numpy as np

from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.verdict import Check
from popmask.metrics.chance import critical_value
from popmask.metrics.features import row_keys
from popmask.tables.encode import encode_together

_COPIES = 0.1


def check_copies(comparison: Comparison) -> Check:
    source, candidate = (row_keys(t.values) for t in encode_together(comparison.reference.source, comparison.candidate))
    records, counts = np.unique(source, return_counts=True)
    share = float(np.isin(candidate, records[counts == 1]).mean())
    # By Good and Turing, this is how often a fresh record of the population would match a unique one.
    expected = 2 * (counts == 2).sum() / len(source)
    rate = max(expected, 1 / len(source))
    deviation = np.sqrt(rate * (2 / len(source) + 1 / len(candidate)))
    chance = critical_value(policy.COPIES_ALPHA, 2 / min(len(source), len(candidate)) / deviation) * deviation
    failed = share - expected > max(_COPIES, chance)
    return Check(
        name="copies",
        status=policy.status_of(failed=bool(failed), conclusive=chance <= policy.COARSEST_RESOLUTION),
        summary=f"{share:.1%} of rows equal a unique source record, where fresh records would give {expected:.1%}."
        + " A larger min_leaf copies less." * bool(failed and comparison.reference.target is None),
        effect=max(share - expected, 0),
        tolerance=_COPIES,
        uncertainty=chance,
    )
