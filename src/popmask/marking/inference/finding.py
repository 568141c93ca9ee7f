"""The marking that a search finds, and the words for it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

from popmask.core.errors import quoted
from popmask.marking.inference import LEARNED
from popmask.marking.inference.frames import Split
from popmask.marking.inference.ratio import Ratio
from popmask.marking.marking import Marking
from popmask.marking.spec import MarkingSpec


@dataclass(frozen=True)
class Finding:
    split: Split
    spec_for: Callable[[np.ndarray], MarkingSpec]
    """The marking that has the split's coordinates, and other groups."""
    marking: Marking
    ratio: Ratio
    probability: float
    """Against no masking, and the other families that were tried."""
    blend: tuple[tuple[float, MarkingSpec], ...]
    """This marking and any other plausible coordinates, each with its probability and every doubtful link cut."""
    doubtful: tuple[str, ...]
    rivals: tuple[MarkingSpec, ...]
    """Other markings that the target does not rule out."""
    fits: bool
    p_value: float
    """Of the target's strongest link between numbers of different groups. A slight curve in g shows there first."""
    agreement: float | None = None
    """The share of its variables that a second opinion puts with the same others."""

    @property
    def family(self) -> str:
        return self.split.proposal.family

    @property
    def angles(self) -> tuple[float, ...]:
        """For a rotation, the ends of a 90% interval."""
        return tuple(variant["angle"] for variant in self.split.proposal.variants if "angle" in variant)

    def also_cutting(self, labels: np.ndarray) -> "Finding":
        """With the links cut that a second opinion cuts, unless the target shows them to be kept."""
        finer = self.split.also_cutting(labels)
        blend = (self.blend[0][0], self.spec_for(finer)), *self.blend[1:]
        shared = contingency_matrix(self.split.labels, labels)
        agreement = float(shared[linear_sum_assignment(-shared)].sum() / len(labels))
        return replace(self, blend=blend, doubtful=self.split.cut_off_by(finer), agreement=agreement)

    @property
    def description(self) -> str:
        spec = self.marking.spec
        groups = " and ".join(quoted(group) for group in spec.marked_groups)
        text = f"{groups} apart from {'each other and ' * (len(spec.marked_groups) > 1)}the rest"
        text += f" within {quoted(spec.within)}" * bool(spec.within)
        if spec.stated_skips:
            text += f", keeping the skip patterns of {quoted(spec.stated_skips)}"
        if formulas := [f"{name} = {formula}" for name, formula in spec.variables.items() if formula != f"`{name}`"]:
            text += f", where {' and '.join(formulas)}"
        if spec.map:
            text += f", under the {spec.map} map of {quoted(spec.columns or [], limit=12)}"
        text += ", whose variables z1, z2 and so on stand for those in turn" * (spec.map == LEARNED)
        if spec.angle is not None:
            text += f" at {spec.angle:g} degrees (90% interval {self.angles[0]:g} to {self.angles[1]:g})"
        for number, row in enumerate(spec.matrix or [], 1):
            if any(f"z{number}" in group for group in spec.marked_groups):
                text += f", with z{number}'s coefficients ({', '.join(f'{value:.2g}' for value in row)})"
        return text

    @property
    def certainty(self) -> str:
        share = "over 99%" if self.probability > 0.99 else f"{self.probability:.0%}"
        text = f"Among the families tried, this one ({self.family}) has a probability of {share}."
        if self.agreement is not None:
            text += f" The method's own gates and the likelihood agree on {self.agreement:.0%} of the variables."
        if len(self.blend) > 1:
            others = 1 - self.blend[0][0] / sum(probability for probability, _ in self.blend)
            text += f" Other markings fit nearly as well, and mask {others:.0%} of the rows."
        return text
