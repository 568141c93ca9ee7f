"""The check that the free variables do not give a marked one back, which no masking could mend."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.metrics import mutual_info_score

from popmask.core.errors import quoted
from popmask.core.randomness import sample_rows, shuffled
from popmask.gate.reference import Reference
from popmask.gate.verdict import Check, Status
from popmask.marking.marking import Marking
from popmask.marking.pairing import first_rows, is_constant_within
from popmask.marking.skips import holds
from popmask.metrics.arithmetic import shared_combination
from popmask.metrics.features import bins
from popmask.metrics.identifiers import repeats_in_clusters
from popmask.metrics.prediction import EXACT, GIVEN_BACK
from popmask.metrics.proxies import Proxy, Route, find_proxies
from popmask.metrics.trees import rows_for_trees
from popmask.tables.encode import Encoder
from popmask.tables.hashes import value_hashes
from popmask.tables.kinds import blank, replace_column

_PROXY_ROWS = 10_000
_ONE_QUANTITY = 0.995
_ROUNDS_OF_MARKING = 2
_ROUNDS_OF_DROPPING = 12


class _Problem(NamedTuple):
    sentence: str
    variable: str
    given: Sequence[str]


def check_proxies(reference: Reference, leaving: Collection[str] = ()) -> Check:
    """Check for proxies of the marked variables.

    `leaving` names columns that the holder has been told to drop already.
    """
    marking = as_written(reference.require_marking())
    variables, rows = searched_rows(reference)
    proxies, problems = _search(variables, marking.free, marking.groups[1:])
    scored = [proxy for proxy in proxies if proxy.route is not Route.LEVELS]
    best = max(scored, key=lambda proxy: proxy.score, default=None)
    notes = [_describe(proxy) for proxy in proxies if proxy.route is Route.LEVELS and not proxy.defeats_masking]
    sentences = [problem.sentence for problem in problems]
    if problems and reference.limits.allow_proxies:
        status, summary, notes = Status.NOT_APPLICABLE, "Waived by gate.allow_proxies.", [*sentences, *notes]
    elif problems:
        status, summary = Status.FAILED, " ".join([*sentences, _remedy(reference, variables, problems, leaving)])
    elif best is None:
        status, summary = (
            Status.NOT_APPLICABLE,
            "No formula gives a marked variable, and the rows are too few for a model.",
        )
    else:
        status = Status.PASSED
        summary = (
            f"The other variables predict '{best.variable}' with a score of {best.score:.2f}, of 1 for an exact copy."
        )
    return Check(
        name="proxies",
        status=status,
        summary=summary,
        effect=best.score if best else None,
        tolerance=GIVEN_BACK,
        details=(
            *(f"'{proxy.variable}': {proxy.score:.3f}" for proxy in scored if len(scored) > 1),
            *[f"A random sample of {variables.num_rows:,} rows was searched"] * (rows > variables.num_rows),
        ),
        notes=tuple(notes),
    )


def as_written(marking: Marking) -> Marking:
    """Without the variables that it has learnt, which only restate the free columns."""
    return marking.deriving({name: how for name, how in marking.derived.items() if name not in marking.learnt})


def _search(
    variables: pa.Table, free: Sequence[str], marked: Sequence[Sequence[str]]
) -> tuple[list[Proxy], list[_Problem]]:
    """Every proxy, and what defeats masking."""
    proxies = [
        proxy
        for group in marked
        for other in (free, *marked)
        if other is not group
        for proxy in find_proxies(variables, group, other)
    ]
    problems = [_Problem(_describe(proxy), proxy.variable, proxy.given) for proxy in proxies if proxy.defeats_masking]
    if problems:
        return proxies, problems
    table = Encoder(variables).encode(variables)
    hidden = table.select([name for group in marked for name in group])
    if key := shared_combination(hidden, table.select(free), _ONE_QUANTITY):
        sentence = (
            f"The marked {quoted(key[0])} and the free {quoted(key[1])} give one and the same quantity, "
            "so a reader can use it to match the groups up again."
        )
        problems.append(_Problem(sentence, key[0][0], key[1]))
    return proxies, problems


def _remedy(reference: Reference, variables: pa.Table, problems: list[_Problem], leaving: Collection[str]) -> str:
    """Advice that mends the problems. One proxy often stands behind another, so it is tried before it is offered."""
    marking, overrides = as_written(reference.require_marking()), reference.overrides
    accept = f"or accept it with {overrides.line('allow_proxies', True)}."
    for problem in problems:
        if problem.given and set(problem.given) <= set(marking.spec.given):
            return f"As a given variable, the release itself would show that. Mark or drop {quoted(problem.given)} instead."
    fixed = *marking.spec.within, *marking.spec.given, marking.weight, marking.unit
    movable = [name for name in marking.free if name not in fixed]
    culprits = _culprits(variables, marking, problems, movable, leaving)
    if culprits is None:
        return f"Choose another marking, {accept}"
    together = [*marking.marked, *(name for name in culprits if name not in leaving)]
    for _ in range(_ROUNDS_OF_MARKING if len(marking.groups) == 2 and len(together) > len(marking.marked) else 0):
        free = [name for name in marking.free if name not in (*together, *leaving)]
        if not free or not set(together) <= {*movable, *marking.marked} or _would_move_apart(reference, together):
            break
        left = _search(variables, free, [together])[1]
        if not left:
            return f"Mask them together with {overrides.line('marked', together)}, {accept}"
        together += dict.fromkeys(name for problem in left for name in problem.given)
    if any(name in marking.spec.variables or name not in marking.schema.names for name in culprits):
        return f"Choose another marking, {accept}"
    return f"Leave out what gives it back with {overrides.dropping([*leaving, *culprits])}, {accept}"


def _would_move_apart(reference: Reference, names: list[str]) -> bool:
    """Whether these mix a household's variables with a member's, which cannot be masked together."""
    marking, rows = reference.require_marking(), reference.all_rows.head(_PROXY_ROWS)
    variables = marking.forward(rows)
    table = Encoder(variables).encode(variables)
    if marking.unit:
        are_shared = {is_constant_within(marking.units(rows), value_hashes(variables[name])) for name in names}
    else:
        are_shared = {repeats_in_clusters(table.column(name), table.select(marking.free)) for name in names}
    return len(are_shared) > 1


def _culprits(
    variables: pa.Table, marking: Marking, problems: list[_Problem], movable: list[str], leaving: Collection[str]
) -> list[str] | None:
    """A few free variables without which nothing is given back. Of each proxy's, the one nearest to the value goes."""
    table, culprits = Encoder(variables).encode(variables), list[str]()
    deciles = {name: bins(values, is_nominal, 10) for name, values, is_nominal in table.variables()}
    for _ in range(_ROUNDS_OF_DROPPING):
        for problem in problems:
            closeness = {
                name: np.inf if name in leaving else mutual_info_score(deciles[name], deciles[problem.variable])
                for name in problem.given
                if name in movable
            }
            if not closeness:
                return None
            if not set(culprits) & closeness.keys():
                culprits.append(max(closeness, key=closeness.__getitem__))
        free = [name for name in marking.free if name not in culprits]
        if not free:
            return None
        problems = _search(variables, free, marking.groups[1:])[1]
        if not problems:
            return culprits
    return None


def searched_rows(reference: Reference) -> tuple[pa.Table, int]:
    """A sample of the source's variables in random order, and how many rows it was drawn from.

    The seed is fixed, so that every command judges one table alike. Nothing that is released depends on it.
    """
    marking, source, rng = reference.require_marking(), reference.all_rows, np.random.default_rng(0)
    count = rows_for_trees(_PROXY_ROWS, len(source.schema))
    if not marking.unit:
        sample = source.take(np.sort(sample_rows(source.num_rows, count, rng)))
        return _answers(marking, shuffled(sample, rng)), source.num_rows
    # One member of each unit, or a model would "predict" a unit's value from having seen a fellow member.
    rows = rng.permutation(source.num_rows)
    rows = rows[np.sort(first_rows(marking.units(reference.source)[rows]))]
    return _answers(marking, reference.source).take(rows[:count]), len(rows)


def _answers(marking: Marking, table: pa.Table) -> pa.Table:
    """The variables, blank where a skip rule puts its code: to know who was not asked is not to know an answer."""
    variables = marking.forward(table)
    for skip in marking.skips:
        column = variables[skip.variable]
        variables = replace_column(
            variables, skip.variable, blank(column, skip.covers(table) & holds(column, skip.code))
        )
    return variables


def _describe(proxy: Proxy) -> str:
    name, given = f"'{proxy.variable}'", quoted(proxy.given)
    extent = f" for {proxy.share:.0%} of rows" * (proxy.share < 0.995)
    if proxy.route is Route.LEVELS:
        return f"{given} gives {name} away{extent}, even after masking."
    finding = {
        Route.COPY: f"{given} equals {name}",
        Route.TEXT: f"{name} can be read in {given}",
        Route.PRESENCE: f"Having any value in {given} tells {name}",
        Route.BAND: f"{given} tells the band or group that {name} lies in",
    }.get(proxy.route, f"{name} can be {'recomputed' if proxy.score > EXACT else 'closely predicted'} from {given}")
    return f"{finding}{extent} (score {proxy.score:.3f})."
