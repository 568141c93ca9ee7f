"""Whether the source's groups are independent already, which Frey et al. call inherent masking."""

from typing import Literal

from popmask.gate import policy
from popmask.gate.comparison import Comparison
from popmask.gate.independence import shows_dependence
from popmask.gate.reference import Reference

Answer = Literal["yes", "no", "cannot tell"]


def is_inherently_masked(reference: Reference) -> Answer:
    """Yes means that no dependence shows, in enough rows to show a correlation of 0.2."""
    comparison = Comparison(reference, reference.source)
    splits, seed = comparison.splits(), int(comparison.generator("adversary").integers(2**32))
    for split in splits:
        if shows_dependence(split.groups(split.source.blurred), policy.INDEPENDENCE_ALPHA / len(splits), seed):
            return "no"
    unjudged = sum(split.share for split in splits if len(split.source.exact) < policy.ENOUGH_ROWS)
    return "yes" if unjudged <= policy.MAX_LEAK else "cannot tell"
