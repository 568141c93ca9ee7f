"""Remedies that depend on the method in use or on the marking. None quotes a cell, or a condition that may hold one."""

from collections.abc import Iterable, Sequence

import numpy as np

from popmask.core.errors import quoted
from popmask.gate.comparison import Comparison, Step
from popmask.gate.overrides import config_line
from popmask.gate.reference import Reference
from popmask.gate.verdict import Check, Status
from popmask.gate.wording import ACCEPT_RANGE, ACCEPT_RULES, ACCEPT_SKIPS
from popmask.marking.condition import columns_in
from popmask.marking.marking import Marking
from popmask.tables.hashes import row_hashes

_OF_MASKING = {"independence", "surviving_pairs", "order", "skips", "units", "weights", "precision", "heaping"}
_OF_FIDELITY = {"marginals", "joint_distributions", "missing_rates"}
_LARGER_LEAF = 4
_LOOK_TO_THE_MARKING = (
    "The method already masks at random, so look to what limits it: strata, given variables or uneven weights that "
    "leave few rows to exchange values. If there are none, please report it as a fault."
)


def advised(check: Check, comparison: Comparison) -> Check:
    """The check with columns that are fit to show, and with the method to change to, if one would mend it."""
    if check.status not in (Status.FAILED, Status.INCONCLUSIVE):
        return check
    marking = comparison.reference.marking
    columns = plain_names(check.columns, marking) if marking else check.columns
    advice = check.advice or (_other_method(check.name, comparison) if check.status is Status.FAILED else "")
    return check.model_copy(update={"columns": columns, "advice": advice})


def plain_names(names: Iterable[str], marking: Marking) -> tuple[str, ...]:
    """The columns and variables behind names that the gate made up, and behind conditions, which may quote a cell."""
    known = [*marking.schema.names, *(name for system in marking.systems for name in system.variables)]
    known += marking.spec.variables
    found: list[str] = []
    for name in names:
        if name in known:
            found.append(name)
        elif name in marking.spec.within:
            found += columns_in(name, known, "marking.within")
        elif name not in marking.derived:  # such as "age of fellow members"
            found += sorted((column for column in known if name.startswith(column)), key=len)[-1:]
    return tuple(dict.fromkeys(found))


def marking_also(marking: Marking, names: Iterable[str]) -> dict[str, object]:
    """The marking's keys with more names in its only marked group."""
    group = list(dict.fromkeys([*marking.spec.marked_groups[0], *names]))
    return {"marked": group} if marking.spec.marked else {"groups": [group]}


def for_range(marking: Marking, columns: Sequence[str]) -> str:
    """Columns keep their real values if all the variables that they are computed from move together."""
    variables = [name for system in marking.systems if system.grids.keys() & columns for name in system.variables]
    if not _can_be_marked(marking, variables):
        return ""
    line = config_line(marking=marking_also(marking, variables))
    return (
        f"Mask the formulas' variables together with {line}, which keeps real values but no longer hides how those "
        f"variables relate to each other. {ACCEPT_RANGE}"
    )


def for_rule(reference: Reference, columns: Sequence[str]) -> str:
    """A rule across groups holds if its free columns make the strata, or if they move with the marked ones."""
    marking, options = reference.require_marking(), []
    moving = [name for name in columns if name not in marking.marked and name not in marking.spec.within]
    computed = [system for system in marking.systems if set(system.inputs) & set(moving)]
    if not computed and len(marking.groups) == 2 and _makes_strata(reference, moving):
        within = [*marking.spec.within, *moving]
        line = config_line(marking={"within": within})
        if not set(within) <= set(marking.schema.names):
            line = f"{quoted(moving)} added to marking.within"
        options.append(f"mask only among rows that agree in {quoted(moving)}, with {line}")
    free = [name for name in moving if not any(name in system.inputs for system in computed)]
    together = [*free, *(name for system in computed for name in system.variables)]
    if _can_be_marked(marking, together):
        options.append(f"mask its columns together with {config_line(marking=marking_also(marking, together))}")
    mend = ", or ".join(options) or "put its columns into one group of the marking"
    return f"To keep the rule, {mend}. How those columns relate then stays visible. {ACCEPT_RULES}"


def _can_be_marked(marking: Marking, names: Sequence[str]) -> bool:
    """Whether they may join the only marked group, and leave something free."""
    fixed = {marking.weight, marking.unit, *marking.spec.given, *marking.spec.within, *marking.derived}
    is_any_left = bool(set(marking.free) - fixed - set(names))
    return len(marking.groups) == 2 and not marking.unit_groups and fixed.isdisjoint(names) and is_any_left


def _makes_strata(reference: Reference, names: Sequence[str]) -> bool:
    """Whether masking within these columns as well leaves no stratum too thin."""
    marking, source = reference.require_marking(), reference.source
    if marking.unit or not names or not set(names) <= set(marking.free) - {marking.weight, *marking.spec.given}:
        return False
    cells = row_hashes(marking.forward(source).select([*marking.within, *names]))
    return bool(np.unique(cells, return_counts=True)[1].min() >= reference.limits.min_stratum)


def has_leaves(step: Step) -> bool:
    return "min_leaf" in step.model_dump()


def _other_method(name: str, comparison: Comparison) -> str:
    """Nothing if the method is unknown. None is offered for a private one, whose guarantee it would give up."""
    reference, steps = comparison.reference, comparison.steps
    if not steps:
        return ""
    if name in ("copies", "membership"):
        return _larger_leaves(steps)
    if name not in _OF_MASKING | _OF_FIDELITY:
        return ""
    used = {step.name for step in steps}
    offers = [
        f"{config_line(methods=[method])}, which {effect}"
        for method, effect in _methods_for(reference, used, is_for_fidelity=name in _OF_FIDELITY).items()
        if method not in used and not any(step.cost for step in steps)
    ]
    accept = f" {ACCEPT_SKIPS}" * (name == "skips")
    if offers:
        return f"Use another method{' in place of the steps' * (len(steps) > 1)}: {', or '.join(offers)}.{accept}"
    culprits = steps if name in _OF_FIDELITY else steps[-1:]
    return _LOOK_TO_THE_MARKING + accept if all(step.independent_by_construction for step in culprits) else ""


def _methods_for(reference: Reference, used: set[str], *, is_for_fidelity: bool) -> dict[str, str]:
    """Those that can serve this config, each with what it does. One that makes new rows comes first."""
    marking = reference.marking
    if marking is None and reference.target is not None:
        return {"recovery": "infers the marking from the target and then masks by it"}
    if marking is None:
        return {} if reference.unit else {"cart": "draws each column from a tree fitted to the source"}
    can_model = not (is_for_fidelity or marking.unit or marking.spec.given or used & {"swap", "resample"})
    modelled = {"population": "draws new rows for each group apart"} if can_model else {}
    return modelled | {"swap": "deals the real values out again and so releases real free records"}


def _larger_leaves(steps: Sequence[Step]) -> str:
    step = next(filter(has_leaves, steps), None)
    if step is None:
        return ""
    options = {"min_leaf": _LARGER_LEAF * step.model_dump()["min_leaf"]}
    # A whole entry would have to repeat the other steps and options, which may quote labels.
    if len(steps) > 1 or step.model_dump(exclude_defaults=True).keys() - options.keys():
        return f"Make the trees' leaves larger: give {step.name} the option {config_line(**options)}."
    return f"Make the trees' leaves larger with {config_line(methods=[{'method': step.name, **options}])}."
