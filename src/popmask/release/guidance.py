"""What recipients may do with masked rows: each column's group, and which analyses are valid, in plain sentences.

All of it follows from the marking's structure, which the rows show in any case.
"""

from collections.abc import Iterator, Sequence

from popmask.marking.marking import Marking
from popmask.methods.settings import Settings
from popmask.tables.labels import reason_columns

FREE, ALTERED = "free", "altered"
_MOST_NAMES = 12
# The same for every marking, since even to name an altered column would name a formula's inputs.
_UNDISCLOSED = (
    "Valid: any analysis whose variables all lie in one group. Ask the publisher whether yours do.",
    "Valid: the distribution of a single column, unless it was altered. A column is altered if a marked variable is a "
    "formula of it, and it may then take implausible values.",
    "Not valid: any analysis across groups. Those relations were removed on purpose, so finding none here says "
    "nothing about the population.",
)


def groups_of(marking: Marking | None, config: Settings) -> dict[str, str]:
    """Each column's group, if that may be told. A column that is computed from several groups is in none of them."""
    if marking is None or not config.publish.disclose_marking:
        return {}
    titles = {name: title for title, group in zip(_titles(marking), marking.groups, strict=True) for name in group}
    for system in marking.systems:
        titles |= {column: titles[variable] for variable, column in system.equations.standing.items()}
    titles |= dict.fromkeys(_altered(marking), ALTERED)
    return {name: titles.get(name, FREE) for name in marking.schema.names}  # a unit's number stays with its rows


def guidance(marking: Marking | None, config: Settings) -> list[str]:
    """Sentences that each start with 'Valid:' or 'Not valid:'."""
    if marking is None or not config.publish.disclose_marking:
        return list(_UNDISCLOSED)
    return [*_valid(marking), *_not_valid(marking)]


def _valid(marking: Marking) -> Iterator[str]:
    weighted = f", weighted by {marking.weight}" if marking.weight else ""
    computed = [name for name in _computed(marking) if name in marking.free]
    free = "the free columns" + f" and {listed(computed)}" * bool(computed)
    yield f"Valid: any analysis of {free} alone{weighted}, such as totals, cross-tables and regressions."
    for title, group in zip(_titles(marking)[1:], marking.groups[1:], strict=True):
        names, level = _named(group), f", counted once for each {marking.unit}" * (group in marking.unit_groups)
        what = f"the distribution of {names[0]}" if len(names) == 1 else f"any analysis of {listed(names)} alone"
        yield f"Valid: {what} ({title}){weighted}{level}."
    if marking.spec.within:
        merged = ", but for thin ones, which were merged" * (marking.spec.thin == "merge")
        yield f"Valid: comparing the marked variables between the strata of {listed(marking.spec.within)}{merged}."
    if marking.spec.given:
        yield (
            f"Valid: how the marked variables depend on {listed(marking.spec.given)}, in the main. A model kept that "
            "relation, so its fine detail is smoothed."
        )
    for skip in marking.skips:
        yield f"Valid: to whom a question applies. {skip.statement}{', with a few exceptions' * bool(skip.exceptions)}."


def _not_valid(marking: Marking) -> Iterator[str]:
    kept = [*marking.spec.given, *["the strata"] * bool(marking.spec.within)]
    beyond = f", beyond what follows from {listed(kept)}" if kept else ""
    others = "a free variable" + ", or to one of another group" * (len(marking.groups) > 2)
    yield (
        f"Not valid: relating {listed(_named(marking.marked), 'or')} to {others}{beyond}. That covers means by "
        "subgroup, cross-tables and regressions. Those relations were removed on purpose, so finding none here says "
        "nothing about the population."
    )
    if altered := _altered(marking):
        were, them = ("was", "it") if len(altered) == 1 else ("were", "them")
        yield (
            f"Not valid: any analysis of {listed(altered, 'or')}, which {were} altered and may take implausible "
            f"values. Use {them} only to compute {listed(_computed(marking))}."
        )


def _titles(marking: Marking) -> list[str]:
    return group_titles(len(marking.groups) - 1)


def group_titles(count: int) -> list[str]:
    """Of the free group, and so many marked ones."""
    return [FREE, *(["marked"] if count == 1 else (f"marked {number + 1}" for number in range(count)))]


def _named(variables: Sequence[str]) -> list[str]:
    """A column of reasons is part of its variable."""
    reasons = set(reason_columns(variables).values())
    return [name for name in variables if name not in reasons]


def _altered(marking: Marking) -> list[str]:
    return [name for system in marking.systems for name in system.grids]


def _computed(marking: Marking) -> list[str]:
    """The variables that are no column of the release."""
    return [name for system in marking.systems for name in system.variables if name not in system.equations.standing]


def listed(names: Sequence[str], word: str = "and") -> str:
    if len(names) > _MOST_NAMES:
        names = [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1:,} more"]
    return f" {word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
