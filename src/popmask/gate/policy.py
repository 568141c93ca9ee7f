"""The gate's statistical policy, and the limits that a config may set."""

from typing import Annotated

from pydantic import (
    Field,
    FiniteFloat,
)

from popmask.core.errors import InputError, suggestion
from popmask.core.sections import Names, Section
from popmask.evaluation.spec import MEASURES, EvaluationSpec
from popmask.gate.verdict import Status

# Each check's share of the family-wise false-alarm rate. They add up to 0.1%.
INDEPENDENCE_ALPHA = 0.0005
SURVIVING_ALPHA = 0.0001
SUBGROUP_ALPHA = 0.00004
OWN_VALUE_ALPHA = 0.00002
ORDER_ALPHA = 0.00004
MARGINAL_ALPHA = 0.00008
SKIPS_ALPHA = 0.00002
JOINT_ALPHA = 0.00005
MISSING_ALPHA = 0.00005
HEAPING_ALPHA = 0.00005
COPIES_ALPHA = 0.00003
MEMBERSHIP_ALPHA = 0.00002

MAX_LEAK = 0.1
MAX_LEAK_WITHOUT_MARKING = 0.3

# Under this share of changes, even in the category that has the most, PRAM leaves no doubt about a value.
LEAST_CHANGED = 0.05
# The share of the source that may go out as it is, where no step guarantees any protection.
MOST_COPIED = 0.5

# A sample can support a pass if an effect of this size would have shown in it,
COARSEST_RESOLUTION = 0.3
# or, where the source has too little dependence to measure against, if a correlation of 0.2 would have.
ENOUGH_ROWS = 400
ENOUGH_CONTROLS = ENOUGH_ROWS // 5
FEWEST_ROWS_TO_HIDE_IN = 5
FEWEST_ROWS_TO_COMPARE = 20
FEWEST_ROWS_TO_ORDER = 100
FEWEST_GROUPS = 6
# A squared distance correlation below this is too near its own noise to serve as a denominator.
LEAST_DEPENDENCE = 0.005

# Above so many rows, the models see a sample, and only the counts see every row.
LARGE_ROWS = 200_000
SAMPLE_ROWS = 100_000
# Each stratum leaves one pair in place when a sample is masked as a control, which must stay far below max_surviving.
MOST_SAMPLED_STRATA = 500
Share = Annotated[float, Field(ge=0, lt=1)]


def status_of(*, failed: bool, conclusive: bool = True) -> Status:
    if failed:
        return Status.FAILED
    return Status.PASSED if conclusive else Status.INCONCLUSIVE


class GateConfig(Section):
    max_leak: Share | None = Field(
        None,
        description="The share of the source's dependence that may remain. By default 0.1, or 0.3 with no marking.",
    )
    max_surviving: Share = Field(
        0.005,
        description="The share of rows, of the table or of a small group, that may hold a source pair beyond chance.",
    )
    max_marginal: Share = Field(
        0.05,
        description="How far any variable's distribution or missing rate may move, by the Kolmogorov-Smirnov or total "
        "variation distance.",
    )
    max_detection: float = Field(
        0.6, ge=0.5, lt=1, description="The highest AUC of telling source from candidate inside one group."
    )
    max_out_of_range: Share | None = Field(
        None, description="The share of rows that may lie outside the source's range. By default they are only a note."
    )
    rules: Names = Field(
        [], description="Conditions that every record should meet, such as `age >= 15 or not married`."
    )
    max_broken_rules: Share | None = Field(
        None,
        description="The share of rows that may break any one rule or constraint. By default they are only a note.",
    )
    min_stratum: int = Field(
        10, ge=2, description="The fewest rows, or units, that may exchange values among themselves."
    )
    allow_proxies: bool = Field(
        False,
        description="Accept free variables that give a marked one back or whose skip pattern does, and a household's "
        "value with no `data.unit`.",
    )
    max_copies: Share = Field(
        0.005, description="The share of synthetic rows that may equal a unique source record, beyond chance."
    )
    max_membership: Share | None = Field(
        0.2, description="The highest advantage of a membership attack on a synthesizer. `null` goes without the check."
    )
    max_nag: Share = Field(0.1, description="How well a private label may be read, as a share of the original's gain.")
    max_linkage: float | None = Field(
        None,
        ge=0,
        le=1,
        description="The share of altered records that may be linked to their own original. By default 1/3.",
    )
    max_reidentification: float = Field(
        1 / 3,
        gt=0,
        le=1,
        description="For classical methods: the share of rare records that their keys may match to their owners.",
    )
    max_correlation: float = Field(
        0.5,
        ge=0,
        le=1,
        description="For `distance_transform`: the highest correlation of any column with its original.",
    )
    at_most: dict[str, FiniteFloat] = Field(
        {}, description="`{MEASURE: LIMIT}`: upper limits on any of the evaluation's measures."
    )
    at_least: dict[str, FiniteFloat] = Field({}, description="`{MEASURE: LIMIT}`: lower limits on them.")

    def require_measurable(self, spec: EvaluationSpec) -> None:
        """Refuse a threshold on an unknown measure, or on one whose columns would have to be guessed."""
        for key, name in [("at_most", name) for name in self.at_most] + [("at_least", name) for name in self.at_least]:
            if name not in MEASURES:
                raise InputError(f"gate.{key}: there is no measure '{name}'. {suggestion(name, MEASURES)}")
            if lacking := [f"evaluation.{need}" for need in MEASURES[name].needs if not getattr(spec, need)]:
                raise InputError(f"gate.{key}.{name} needs {' and '.join(lacking)}.")
