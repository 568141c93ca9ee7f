"""The checks that decide what may leave, as Great Expectations expectations."""

from typing import TYPE_CHECKING, Any

from popmask.gate.verdict import Check, Status, Verdict

if TYPE_CHECKING:
    from popmask.gate.expectations import (
        ExpectEditRulesToHold,
        ExpectGroupsToBeIndependent,
        ExpectJointDistributionsToBePreserved,
        ExpectMarginalsToBePreserved,
        ExpectMarkedVariablesToHaveNoProxies,
        ExpectMaskingCheckToPass,
        ExpectMissingRatesToBePreserved,
        ExpectRareLabelsToBeAbsent,
        ExpectRowOrderToNotRevealValues,
        ExpectRowsToNotBeCopies,
        ExpectSchemaToMatchSource,
        ExpectSourcePairsToNotSurvive,
        ExpectValuesToBeInSourceRange,
        add_to_project,
    )
    from popmask.gate.sources import register_source

__all__ = [
    "Check",
    "ExpectEditRulesToHold",
    "ExpectGroupsToBeIndependent",
    "ExpectJointDistributionsToBePreserved",
    "ExpectMarginalsToBePreserved",
    "ExpectMarkedVariablesToHaveNoProxies",
    "ExpectMaskingCheckToPass",
    "ExpectMissingRatesToBePreserved",
    "ExpectRareLabelsToBeAbsent",
    "ExpectRowOrderToNotRevealValues",
    "ExpectRowsToNotBeCopies",
    "ExpectSchemaToMatchSource",
    "ExpectSourcePairsToNotSurvive",
    "ExpectValuesToBeInSourceRange",
    "Status",
    "Verdict",
    "add_to_project",
    "register_source",
]


def __getattr__(name: str) -> Any:
    # Great Expectations takes seconds to load, and reading a verdict does not need it.
    if name in __all__:
        from popmask.gate import expectations, sources

        return getattr(sources if name == "register_source" else expectations, name)
    raise AttributeError(f"module 'popmask.gate' has no attribute {name!r}")
