"""What is asked of linked tables before they are masked. Every remedy names their own columns and tables."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, product

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.core.errors import InputError, quoted
from popmask.core.randomness import sample_rows
from popmask.gate import policy
from popmask.gate.linked.identifiers import suspects_in
from popmask.gate.linked.single_rows import in_single_rows
from popmask.gate.overrides import config_line
from popmask.gate.proxies import proxies_found
from popmask.gate.reference import Reference
from popmask.gate.remedies import Problem, ProxySearch
from popmask.gate.screening import check_clusters, check_design, check_identifiers, require_variation
from popmask.gate.strata import check_thin_strata
from popmask.gate.surviving import NEW_ROWS_HIDE
from popmask.gate.verdict import Check, Status, Verdict
from popmask.marking.learning import rules_on_marked, studied_rows
from popmask.marking.linked.pointers import POINTER
from popmask.marking.linked.source import LinkedSource
from popmask.metrics.arithmetic import formulas_for
from popmask.metrics.embedded import equalled
from popmask.metrics.prediction import EXACT
from popmask.metrics.proxies import Proxy
from popmask.metrics.roles import weight_columns
from popmask.tables.encode import Encoded
from popmask.tables.kinds import Kind, kind_of, to_numbers

_PARENT_ROWS, _FEWEST_PARENTS = 10_000, 20
_YEARS = 1800, 2200
_STRAY = 0.002
"""The share of source rows that may break a rule by a slip."""
_FEWEST_BROKEN = 5
_MOST_NAMED = 4


def screen(source: LinkedSource, reference: Reference, dropped: pa.Table) -> list[Check]:
    """The checks on a marked source. `dropped` has the identifiers of the anchor's rows, in any coding."""
    with source.explaining():
        require_variation(reference)
        checks = source_checks(source, reference, dropped)
        checks += filter(None, [check_thin_strata(reference)])
        if Verdict.of(checks).status is not Status.FAILED:
            _require_possible_records(source, reference)
    return [in_own_words(check, source) for check in checks]


def source_checks(source: LinkedSource, reference: Reference, dropped: pa.Table) -> list[Check]:
    """Those that a release of any tool owes too."""
    clusters = _check_clusters(source, reference, dropped)
    checks = [check_identifiers(suspects_in(source), reference.overrides), _check_design(source, reference), clusters]
    return checks if clusters.status is Status.FAILED else [*checks, _check_proxies(source, reference)]


def in_own_words(check: Check, source: LinkedSource) -> Check:
    """The check without the names of summaries. Its details keep them, since they say what was measured."""
    notes = (source.in_own_words(note.removesuffix(NEW_ROWS_HIDE)) for note in check.notes)
    return check.model_copy(
        update={
            "summary": source.in_own_words(check.summary),
            "advice": source.in_own_words(check.advice),
            "notes": tuple(dict.fromkeys(notes)),
            "columns": tuple(dict.fromkeys(map(source.origin, check.columns))),
        }
    )


def _check_design(source: LinkedSource, reference: Reference) -> Check:
    overrides, spec = reference.overrides, reference.require_marking().spec
    ordinary = {*overrides.keep, *source.marked, *spec.within, *spec.given}
    tables = [*source.tree.lineage(source.anchor), *source.tree.tables]
    found = [f"{name}.{column}" for name in tables for column in weight_columns(source.tree[name].rows)]
    found = [name for name in found if name not in ordinary and not source.weight]
    check = check_design({"weight": found[0]} if found else {}, overrides)
    if not found or found[0] in reference.source.column_names:
        return check
    advice = f"Give '{source.anchor}' a column of weights, and name it as the weight"
    summary = (
        f"'{found[0]}' looks like a survey weight, and weighted totals would be wrong. {advice}, or say that it is an "
        f"ordinary column with {overrides.keeping(found[:1])}."
    )
    return check.model_copy(update={"summary": summary, "advice": f"{advice}, or list this one under data.keep."})


def _check_clusters(source: LinkedSource, reference: Reference, dropped: pa.Table) -> Check:
    """A parent's value that is repeated in its children's rows tells their number, wherever it is dealt."""
    tree, (_, *above) = source.tree, source.tree.lineage(source.anchor)
    clusters = {name: tree.ancestors(source.anchor, name) for name in above}
    check = check_clusters(reference, pa.table(clusters | {name: dropped[name] for name in dropped.column_names}), ())
    if check.status is not Status.FAILED:
        return check
    advice = "Hold it once, in a table with a row for each cluster, and mark it there"
    summary = (
        f"{quoted(check.columns)} repeats in clusters, as a parent's value does in its children's rows. How often a "
        f"value occurs then tells the cluster's size, even after masking. {advice}, or accept it with "
        f"{reference.overrides.line('allow_proxies', True)}."
    )
    return check.model_copy(update={"summary": summary, "advice": f"{advice}."})


class _Search(ProxySearch):
    def _search(
        self, free: Sequence[str], marked: Sequence[Sequence[str]], *, pares: bool = True
    ) -> tuple[list[Proxy], list[Problem]]:
        """A marked history's pointer is made from the free variables, so of course they predict it."""
        hidden = [[name for name in group if not name.endswith(POINTER)] for group in marked]
        return super()._search(free, hidden, pares=pares)


def _check_proxies(source: LinkedSource, reference: Reference) -> Check:
    search = _Search(reference)
    problems = {
        (source.origin(problem.variable), *sorted(map(source.origin, problem.given))): problem
        for problem in reversed([*search.found[1], *_aggregates(source), *in_single_rows(source)])
    }
    found = list(problems.values())[::-1]
    return proxies_found(search, found[:_MOST_NAMED], lambda: _proxy_advice(source, search, found))


def _aggregates(source: LinkedSource) -> Iterator[Problem]:
    """Columns above the anchor that count or add up what is marked. The joined table has no such totals."""
    tree = source.tree
    for name in tree.lineage(source.anchor)[1:]:
        parents = tree[name].rows
        amounts = [field.name for field in parents.schema if kind_of(field).is_quantity]
        if not amounts or len(parents) < _FEWEST_PARENTS:
            continue
        rows = sample_rows(len(parents), _PARENT_ROWS, np.random.default_rng(0))
        known = np.column_stack([to_numbers(parents[column]) for column in amounts])[rows]
        titles = tuple(f"{name}.{column}" for column in amounts)
        for marked, owners, values in _marked_amounts(source, name):
            by_parent = pd.Series(values).groupby(owners).agg(["count", "sum", "mean", "min", "max"]).reindex(rows)
            is_filled = by_parent["count"].to_numpy() > 0
            count, *aggregates = by_parent.to_numpy()[is_filled].T
            given = _giving(Encoded(known[is_filled], titles, (False,) * len(titles)), count, *aggregates)
            if given:
                sentence = f"{quoted(given)} counts or sums up the marked '{marked}' for each row of '{name}'."
                yield Problem(sentence, marked, given)


def _marked_amounts(source: LinkedSource, ancestor: str) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Each marked quantity and each marked table's counts, with the ancestor's row that every value belongs to."""
    tree = source.tree
    for name in sorted(source.marked):
        if name not in source.columns:
            yield name, tree.ancestors(source.anchor_of(name), ancestor), tree.counts(name).astype(float)
            continue
        table, column = source.columns[name]
        if kind_of(tree[table].rows.field(column)) is not Kind.CATEGORY:
            yield name, tree.ancestors(table, ancestor), to_numbers(tree[table].rows[column])


def _giving(known: Encoded, count: np.ndarray, total: np.ndarray, *others: np.ndarray) -> Sequence[str]:
    """The known columns that give an aggregate. A total is tried for each head, or any count would nearly give it."""
    if len(known) < _FEWEST_PARENTS:
        return ()
    for name, values, _ in known.variables():
        if any(equalled(aggregate.round(6), values.round(6)) for aggregate in (total, *others)):
            return [name]
    per_head = Encoded(known.values / count[:, None], known.names, known.nominal)
    for aggregate, terms in [(total / count, per_head), *((aggregate, known) for aggregate in others)]:
        for given, _, _ in formulas_for(aggregate, terms, EXACT) if np.ptp(aggregate) else ():
            return given
    return ()


def _proxy_advice(source: LinkedSource, search: ProxySearch, problems: Sequence[Problem]) -> tuple[str, str]:
    """The remedy for the summary, with flags or keywords, and the one with config lines."""
    overrides, spec = search.reference.overrides, search.marking.spec
    given = list(dict.fromkeys(source.origin(name) for problem in problems for name in problem.given))
    fixed = {*spec.within, *spec.given, source.weight}
    joining = [name for name in given if name not in fixed and source.as_marked([name])]
    marked = _marked_with(source, joining) if joining else None
    culprits = [(problem, _culprits(source, search, problem)) for problem in problems]
    left = [names for problem, names in culprits if {*map(source.origin, problem.given)}.isdisjoint(joining)]
    typed, written = [], []
    for together, dropping in [(marked, left)] * bool(marked) + [(None, [names for _, names in culprits])]:
        if all(dropping):
            dropped = list(dict.fromkeys(chain(*dropping)))
            keys: dict[str, object] = {"marking": {"marked": together}} if together else {}
            steps = [f"mask them together with {overrides.line('marked', together)}"] if together else []
            if dropped:
                keys["data"] = overrides.data(dropping=dropped)
                steps.append(f"leave out what gives it back with {overrides.dropping(dropped)}")
            typed.append(" and ".join(steps))
            aim = "mask them together" if together else "drop what gives it back"
            written.append(f"{aim} with {config_line(**keys)}")
    accept = f"accept it with {overrides.line('allow_proxies', True)}"
    other = ["choose another marking"]
    return _sentence([*(typed or other), accept]), _sentence(written or other)


def _culprits(source: LinkedSource, search: ProxySearch, problem: Problem) -> list[str]:
    """The columns to drop. A count cannot be, but a column of a marked table may go in place of what tells it."""
    is_searched = problem in search.found[1]
    titles = search.culprits(problem, list(search.marking.free)) if is_searched else problem.given
    origins, hidden = list(map(source.origin, titles)), source.origin(problem.variable)
    if origins and set(origins) <= source.columns.keys():
        return origins
    return [hidden] * (hidden in source.columns and hidden not in source.table.column_names)


def _marked_with(source: LinkedSource, titles: Sequence[str]) -> list[str] | None:
    """The one marked group with these too, if they can join it and something stays free."""
    marked = source.as_marked(titles) if len(source.groups) == 1 else None
    is_any_left = marked and len({title for name in marked for title in source.titles_of(name)}) < source.table.shape[1]
    return marked if is_any_left else None


def _sentence(options: Sequence[str]) -> str:
    text = ", or ".join(options)
    return f"{text[0].upper()}{text[1:]}."


def _require_possible_records(source: LinkedSource, reference: Reference) -> None:
    """Refuse a marking that would break a skip pattern, or put a visit before its person's birth."""
    marking, overrides = reference.require_marking(), reference.overrides
    if marking.spec.skips == "ignore":
        return
    _require_distinct_times(source, reference)
    rows = studied_rows(marking, reference.all_rows)
    rules = [] if reference.limits.allow_proxies else rules_on_marked(marking, rows)
    broken = [
        (f"{quoted(causes)} decides who has a value of '{rule.variable}'", rule.variable) for rule, causes in rules
    ]
    broken += _broken_sequences(source, reference)
    if broken:
        marked = _marked_with(source, [name for _, name in broken])
        options = [f"mask them together with {overrides.line('marked', marked)}"] if marked else []
        dropped = list(dict.fromkeys(source.origin(name) for _, name in broken))
        if not marked and set(dropped) <= set(source.columns):
            options.append(f"drop {quoted(dropped)} with {overrides.dropping(dropped)}")
        options.append(f"accept that with {overrides.line('skips', 'ignore')}")
        raise InputError(f"{broken[0][0]}, so masking would make impossible records. {_sentence(options)}")


def _require_distinct_times(source: LinkedSource, reference: Reference) -> None:
    """In a panel, a month that is dealt out alone would come twice for one firm."""
    table = source.tree[source.anchor]
    name = f"{source.anchor}.{table.time}"
    if name not in source.marked:
        return
    trial = np.random.default_rng(0).permutation(table.times)
    slips, broken = (_repeats(table.owners, times) for times in (table.times, trial))
    if not slips and broken >= _FEWEST_BROKEN:
        line = reference.overrides.line
        raise InputError(
            f"'{name}' never repeats for one parent, so masking it would make impossible records. Mask whole series "
            f"with {line('marked', [source.anchor])}, or accept that with {line('skips', 'ignore')}."
        )


def _repeats(owners: np.ndarray, times: np.ndarray) -> int:
    return int(pd.DataFrame({"owner": owners, "time": times}).dropna().duplicated().sum())


def _broken_sequences(source: LinkedSource, reference: Reference) -> Iterator[tuple[str, str]]:
    """Each marked and free time that the source has in one order and a trial masking does not, with the free one."""
    marking, table = reference.require_marking(), reference.source.slice(0, policy.LARGE_ROWS)
    titles = [title for title in table.column_names if _is_a_time(source, title)]
    pairs = list(product(*([title for title in titles if title in side] for side in (marking.marked, marking.free))))
    trial = marking.masked(table, np.random.default_rng(0)) if pairs else table
    for marked, free in pairs:
        before, after = (_years_between(source, rows, marked, free) for rows in (table, trial))
        for sign, word in (1, "before"), (-1, "after"):
            slips, broken = (np.count_nonzero(sign * gaps < 0) for gaps in (before, after))
            if slips <= _STRAY * np.count_nonzero(~np.isnan(before)) and broken >= 3 * slips + _FEWEST_BROKEN:
                how = "hardly ever" if slips else "never"
                yield f"'{source.origin(marked)}' is {how} {word} '{source.origin(free)}'", free


def _is_a_time(source: LinkedSource, title: str) -> bool:
    """Whether it is a date or a year of the row's own, or the first or last of its own history."""
    origin = source.origin(title)
    if origin not in source.columns or not re.fullmatch(r"( \((min|max)(, \2)*\))?", title[len(origin) :]):
        return False
    table, column = source.columns[origin]
    if title != origin and source.anchor not in source.tree.lineage(table)[1:]:
        return False
    rows = source.tree[table].rows
    if kind_of(rows.field(column)) is not Kind.INTEGER:
        return bool(pa.types.is_temporal(rows[column].type))
    years = to_numbers(rows[column].drop_null())
    return bool(((_YEARS[0] <= years) & (years <= _YEARS[1])).all())


def _years_between(source: LinkedSource, rows: pa.Table, later: str, earlier: str) -> np.ndarray:
    """Beside a year, a date counts as its year."""
    places = [source.columns[source.origin(title)] for title in (later, earlier)]
    are_dates = [pa.types.is_temporal(source.tables[table][column].type) for table, column in places]
    times = [to_numbers(rows[title]) for title in (later, earlier)]
    for at in (at for at, is_date in enumerate(are_dates) if is_date and not all(are_dates)):
        days = np.nan_to_num(times[at]).astype("datetime64[D]")
        times[at] = np.where(np.isnan(times[at]), np.nan, days.astype("datetime64[Y]").astype(float) + 1970)
    return np.asarray(times[0] - times[1])
