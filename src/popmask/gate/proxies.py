"""The check that the free variables do not give a marked one back, which no masking could mend."""

from collections.abc import Callable, Collection, Sequence

from popmask.core.errors import quoted
from popmask.gate.advice import marking_also, plain_names
from popmask.gate.overrides import Overrides, config_line
from popmask.gate.reference import Reference
from popmask.gate.remedies import Problem, ProxySearch, Remedy, describe
from popmask.gate.verdict import Check, Status
from popmask.gate.wording import WAIVED
from popmask.marking.marking import Marking
from popmask.marking.skips import could_be_an_answer
from popmask.metrics.prediction import GIVEN_BACK
from popmask.metrics.proxies import Route


def check_proxies(reference: Reference, leaving: Collection[str] = ()) -> Check:
    """Check for proxies of the marked variables.

    `leaving` names columns that the holder has been told to drop already.
    """
    search = ProxySearch(reference, leaving)
    return proxies_found(search, search.found[1], lambda: _advice(search, reference.overrides, leaving))


def proxies_found(search: ProxySearch, problems: Sequence[Problem], advise: Callable[[], tuple[str, str]]) -> Check:
    """The search's result as a check. `advise` gives the remedy for the summary, and the one with config lines."""
    proxies, searched, reference = search.found[0], search.variables.num_rows, search.reference
    scored = [proxy for proxy in proxies if proxy.route is not Route.LEVELS]
    best = max(scored, key=lambda proxy: proxy.score, default=None)
    notes = [describe(proxy) for proxy in proxies if proxy.route is Route.LEVELS and not proxy.defeats_masking]
    sentences = [problem.sentence for problem in problems]
    advice = ""
    if problems and reference.limits.allow_proxies:
        status, summary, notes = Status.NOT_APPLICABLE, WAIVED, [*sentences, *notes]
    elif problems:
        as_typed, advice = advise()
        status, summary = Status.FAILED, " ".join([*sentences, as_typed])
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
            *[f"A random sample of {searched:,} rows was searched"] * (search.rows > searched),
        ),
        notes=tuple(notes),
        columns=plain_names(
            [*(name for problem in problems for name in problem.given), *(problem.variable for problem in problems)],
            search.marking,
        ),
        advice=advice,
    )


def _advice(search: ProxySearch, overrides: Overrides, leaving: Collection[str]) -> tuple[str, str]:
    """The remedy for the summary, with flags or keywords, and the one with config lines."""
    marking, accept = search.marking, f"or accept it with {overrides.line('allow_proxies', True)}."
    for problem in search.found[1]:
        if problem.given and set(problem.given) <= set(marking.spec.given):
            mend = f"Mark or drop {quoted(problem.given)}"
            return (
                f"The release itself would show that. {mend} in place of giving it.",
                f"{mend}, and take it out of marking.given.",
            )
    remedy = search.remedy()
    if remedy is None:
        return (
            f"Choose another marking, {accept}",
            "Choose another marking, since no few columns could be marked or dropped to mend this one.",
        )
    steps = [f"mask them together with {overrides.line('marked', [*marking.marked, *remedy.marked])}"] * bool(
        remedy.marked
    )
    if remedy.dropped or not steps:
        steps.append(f"leave out what gives it back with {overrides.dropping([*leaving, *remedy.dropped])}")
    advice = " and ".join(steps)
    hints = _if_not_asked(search)
    return (
        " ".join([f"{advice[0].upper()}{advice[1:]}, {accept}", *hints]),
        " ".join([_in_a_config(search.marking, remedy, overrides, leaving), *hints]),
    )


def _in_a_config(marking: Marking, remedy: Remedy, overrides: Overrides, leaving: Collection[str]) -> str:
    steps = []
    if remedy.marked:
        line = config_line(marking=marking_also(marking, remedy.marked))
        steps.append(f"mark {quoted(remedy.marked)} too with {line}, which keeps the relations inside that group")
    dropped = [name for name in (*leaving, *remedy.dropped) if name in marking.free and name != marking.weight]
    if dropped and (remedy.dropped or not steps):
        steps.append(f"drop {quoted(dropped)} with {config_line(data=overrides.data(dropping=dropped))}")
    advice = ", and ".join(steps)
    return advice and f"{advice[0].upper()}{advice[1:]}."


def _if_not_asked(search: ProxySearch) -> list[str]:
    """A sentence for a variable whose 0 or "none" follows a rule, and so may be no answer."""
    exposed = {problem.variable for problem in search.found[1]}
    names = [skip.variable for skip in search.marking.skips if could_be_an_answer(skip.code)]
    return [
        f"If '{name}' merely does not apply to some rows, state their condition under marking.skips."
        for name in dict.fromkeys(names)
        if name in exposed and search.marking.spec.skips == "keep"
    ]
