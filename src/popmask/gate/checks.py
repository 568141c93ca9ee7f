"""The checks by name, and which ones a method's promises call for."""

from collections.abc import Callable, Collection, Mapping

from popmask.core.errors import safe_message
from popmask.gate import digits, plausibility, preservation, rare, risk, validity
from popmask.gate.comparison import Comparison
from popmask.gate.independence import check_independence
from popmask.gate.leak import check_leak
from popmask.gate.order import check_order
from popmask.gate.proxies import check_proxies
from popmask.gate.rare import check_copies
from popmask.gate.reference import Reference
from popmask.gate.strata import check_strata, check_units
from popmask.gate.surviving import check_surviving_pairs
from popmask.gate.verdict import Check, Status
from popmask.methods.alteration import checks as alteration
from popmask.methods.alteration.linkage import check_linkage, check_reidentification
from popmask.methods.alteration.sdc import anonymity
from popmask.methods.alteration.sdc.reconstruction import check_reconstruction
from popmask.methods.base import Promise
from popmask.methods.privacy import checks as privacy
from popmask.methods.tabulation import checks as cells

Checks = Mapping[str, Callable[[Comparison], Check]]


def _independence(comparison: Comparison) -> Check:
    if comparison.reference.marking:
        return check_independence(comparison)
    return check_leak(comparison.remembered(rare.with_small_labels_pooled))


CHECKS: Checks = {
    "schema": validity.check_schema,
    "proxies": lambda comparison: check_proxies(comparison.reference),
    "independence": _independence,
    "surviving_pairs": check_surviving_pairs,
    "order": check_order,
    "strata": check_strata,
    "units": check_units,
    "weights": validity.check_weights,
    "precision": digits.check_precision,
    "heaping": digits.check_heaping,
    "copies": check_copies,
    "rare_labels": rare.check_rare_labels,
    "membership": risk.check_membership,
    "marginals": preservation.check_marginals,
    "joint_distributions": preservation.check_joint_distributions,
    "missing_rates": preservation.check_missing_rates,
    "range": lambda comparison: validity.check_range(comparison.remembered(rare.with_small_labels_pooled)),
    "rules": validity.check_rules,
    "constraints": plausibility.check_constraints,
    "broken_constraints": plausibility.count_broken_constraints,
    "households": plausibility.check_households,
    "make_ups": rare.check_make_ups,
    "budget": privacy.check_budget,
    "domain": privacy.check_domain,
    "withheld": alteration.check_withheld,
    "probing": alteration.check_probing,
    "linkage": check_linkage,
    "reidentification": check_reidentification,
    "closeness": alteration.check_closeness,
    "anonymity": anonymity.check_anonymity,
    "areas": anonymity.check_areas,
    "whole_units": anonymity.check_whole_units,
    "reconstruction": check_reconstruction,
    "primary": cells.check_primary,
    "audit": cells.check_audit,
    "noise": cells.check_noise,
    "small_counts": cells.check_small_counts,
    "additivity": cells.check_additivity,
    "squares": cells.check_squares,
    "thresholds": risk.check_thresholds,
}
_NEED_A_MARKING = ["surviving_pairs", "order", "strata", "units", "weights", "precision", "heaping"]
_BY_PROMISE = {
    Promise.INDEPENDENCE: ["independence", *_NEED_A_MARKING],
    Promise.MARGINALS: ["marginals", "joint_distributions", "missing_rates"],
    Promise.SHAPES: ["marginals", "missing_rates"],
    Promise.NEW_ROWS: ["copies"],
    Promise.COMMON_LABELS: ["rare_labels"],
    Promise.HIDDEN_MEMBERS: ["membership"],
    Promise.CONSTRAINTS: ["constraints"],
    Promise.HOUSEHOLDS: ["households", "make_ups"],
    Promise.PRIVACY: ["budget", "domain"],
    Promise.HIDDEN_LABELS: ["withheld", "probing"],
    Promise.OWN_RECORDS: ["linkage"],
    Promise.HIDDEN_IDENTITIES: ["reidentification"],
    Promise.ANONYMITY: ["anonymity"],
    Promise.AREAS: ["areas"],
    Promise.WHOLE_UNITS: ["whole_units"],
    Promise.LOST_DETAIL: ["reconstruction"],
    Promise.HIDDEN_CELLS: ["primary", "audit"],
    Promise.KEYED_NOISE: ["noise"],
    Promise.NO_SMALL_COUNTS: ["small_counts", "additivity"],
    Promise.SAFE_SQUARES: ["squares"],
    Promise.NEW_VALUES: ["closeness"],
}


def checks_promised(promises: Collection[Promise]) -> list[str]:
    return [name for promise in Promise if promise in promises for name in _BY_PROMISE[promise]]


def checks_for(promises: Collection[Promise], reference: Reference) -> list[str]:
    # Whoever gives a marking or a target is asking for masking, whether or not the method offers it.
    asks_for_masking = reference.marking is not None or reference.target is not None
    owed = {*promises, *[Promise.INDEPENDENCE] * asks_for_masking}
    if reference.target is not None:
        owed.add(Promise.NEW_ROWS)  # with no marking, any copy of a source row may be a pair that survived
    if reference.condition:
        owed -= {Promise.MARGINALS, Promise.SHAPES}  # which are promised of the whole table
    limits = reference.limits
    applies = {
        **dict.fromkeys(_NEED_A_MARKING, reference.marking),
        "weights": reference.marking and reference.marking.weight,
        "membership": limits.max_membership is not None,
        "constraints": reference.constraints or reference.condition,
        "broken_constraints": reference.constraints and Promise.CONSTRAINTS not in owed,
        "range": reference.private_step is None,  # the domain takes its place
        "rules": limits.rules,
        "thresholds": limits.at_most or limits.at_least,
    }
    names = "schema", *checks_promised(owed), "range", "rules", "broken_constraints", "thresholds"
    return [name for name in names if applies.get(name, True)]


def named(*names: str) -> Checks:
    return {name: CHECKS[name] for name in names}


def run_check(name: str, comparison: Comparison, checks: Checks = CHECKS) -> Check:
    """A check that raises has failed."""
    try:
        return checks[name](comparison)
    except Exception as error:
        return could_not_run(name, safe_message(error))


def could_not_run(name: str, reason: str) -> Check:
    return Check(name=name, status=Status.FAILED, summary=f"The check could not run. {reason}")
