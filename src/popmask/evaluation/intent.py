"""Which analyses a masking changes on purpose."""

from collections.abc import Collection

from popmask.core.errors import quoted
from popmask.marking.marking import Marking


def meant_change(marking: Marking, columns: Collection[str]) -> str | None:
    """Why masking is meant to change an analysis of these columns, in a few words. None if it is meant to keep it."""
    if computed := [name for system in marking.systems for name in system.grids if name in columns]:
        return f"masking computes {quoted(computed)} anew"
    standing = {column: name for system in marking.systems for name, column in system.equations.standing.items()}
    kept_with_every_group = {*marking.spec.within, *marking.spec.given}
    variables = {standing.get(name, name) for name in columns if name not in kept_with_every_group}
    groups = [group for group in marking.groups if not variables.isdisjoint(group)]
    if len(groups) > 1:
        return "it crosses the masked groups"
    if groups and groups[0] in marking.unit_groups:
        return f"it counts rows, and masking cuts the link to the size of each '{marking.unit}'"
    return None
