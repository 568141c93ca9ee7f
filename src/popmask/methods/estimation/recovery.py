"""Recovery: infer the marking from the two samples, then mask a model of the source with it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, RefusedError, note, quoted
from popmask.core.progress import Meter
from popmask.core.randomness import shuffled
from popmask.marking.inference import LEARNED
from popmask.marking.spec import MarkingSpec
from popmask.methods.base import Sampler
from popmask.methods.estimation.base import Estimator, Masking, Outcome, Problem, for_each_source
from popmask.methods.models.cart import MIN_LEAF
from popmask.methods.models.population import fit_population
from popmask.tables.rare import for_comparing, pooled_like

if TYPE_CHECKING:
    from popmask.marking.inference.finding import Finding

Grouping = Callable[[Sequence[tuple["Finding", pa.Table, np.random.Generator]]], list[np.ndarray]]
"""From findings, each with its target, to another opinion on the groups of their variables."""


class Recovery(Estimator):
    name = "recovery"
    summary = "The rows are synthetic: the groups were inferred from a masked sample, and each was drawn on its own."

    def fit_each(self, problems: Sequence[Problem]) -> list[Outcome]:
        return recovered(self.name, problems)


def recovered(name: str, problems: Sequence[Problem], grouping: Grouping | None = None) -> list[Outcome]:
    """Each source's masked population under the marking that its target shows, with every doubtful link cut."""
    from popmask.marking.inference.search import Search
    from popmask.methods.estimation.learned import is_worth_learning, learned_proposals

    weight = problems[0].weight

    def searcher(source: pa.Table, rng: np.random.Generator) -> tuple[pa.Table, Search]:
        compared = for_comparing(source)
        return compared, Search(compared, rng, weight)

    sources, searches = zip(*for_each_source(problems, searcher, draws_rows=False), strict=True)
    targets = [pooled_like(problem.target, source) for problem, source in zip(problems, sources, strict=True)]
    meter, found = Meter("Inferring the marking", len(problems)), []
    for search, target in zip(searches, targets, strict=True):
        found.append(search(target))
        meter.advance()
    curved = [at for at, finding in enumerate(found) if is_worth_learning(searches[at], targets[at], finding)]
    offers = learned_proposals([(searches[at], targets[at]) for at in curved], problems[0].rng)
    for at, proposal in zip(curved, offers, strict=True):
        found[at] = searches[at](targets[at], [proposal]) if proposal else found[at]
    findings = {at: finding for at, finding in enumerate(found) if finding and finding.fits}
    # Two variables can be split in one way only.
    choices = [at for at in findings if grouping and len(findings[at].split.labels) > 2]
    if grouping and choices:
        opinions = grouping([(findings[at], targets[at], problems[at].rng) for at in choices])
        findings |= {at: findings[at].also_cutting(labels) for at, labels in zip(choices, opinions, strict=True)}
    if findings:
        _report(name, list(findings.values()), len(problems))
    fitters = for_each_source(problems, lambda source, rng: _fitter(source, weight, rng))
    return [
        _blended(name, findings[at], fitters[at])
        if at in findings
        else _refusal(name, problem, differs=bool(found[at]) or searches[at].differs(targets[at]))
        for at, problem in enumerate(problems)
    ]


def _fitter(source: pa.Table, weight: str | None, rng: np.random.Generator) -> Callable[[MarkingSpec], Sampler]:
    """Fits the source's masked population under a marking, once for each."""
    from popmask.marking.inference.search import weighted

    models: dict[str, Sampler] = {}

    def fit(spec: MarkingSpec) -> Sampler:
        if (key := spec.model_dump_json()) not in models:
            models[key] = fit_population(*weighted(source, spec, weight, rng), MIN_LEAF, rng)
        return models[key]

    return fit


def _blended(name: str, finding: "Finding", fit: Callable[[MarkingSpec], Sampler]) -> Outcome:
    """No one marking cuts the links of two formulas, so each plausible one masks its share of the rows."""
    try:
        models, chances = [fit(spec) for _, spec in finding.blend], np.array([chance for chance, _ in finding.blend])
    except InputError:
        return RefusedError(f"{name} declined: the marking that it found is undefined for some source rows.")

    def sample(rows: int, rng: np.random.Generator) -> pa.Table:
        counts = rng.multinomial(rows, chances / chances.sum())
        parts = [model(int(count), rng) for model, count in zip(models, counts, strict=True) if count]
        return shuffled(pa.concat_tables(parts), rng)

    return Masking(sample, finding.split.proposal if finding.family == LEARNED else None)


def _refusal(name: str, problem: Problem, *, differs: bool) -> RefusedError:
    """Its words reach Prefect, so they say nothing of what was found."""
    if differs:
        return RefusedError(
            f"{name} declined: the target differs from the source, but not as any marking that it knows would make "
            "it differ. Check that both come from one population and are coded alike, name any survey weight, or "
            "give the marking."
        )
    return RefusedError(
        f"{name} declined: {problem.target.num_rows:,} target rows cannot be told from the source. "
        "Either they were not masked, or more are needed."
    )


def _report(name: str, findings: list["Finding"], fits: int) -> None:
    alike = defaultdict(list)
    for finding in findings:
        alike[finding.marking.spec.model_dump_json(exclude={"angle", "matrix", "options"})].append(finding)
    usual, *others = sorted(alike.values(), key=len, reverse=True)
    sentences = [
        f"{name} found the marking{f' in {len(usual)} of {fits} fits' * (fits > 1)}: {usual[0].description}.",
        min(usual, key=lambda finding: finding.probability).certainty,
        *(f"In {len(same)} it found {same[0].description}." for same in others),
    ]
    if doubtful := dict.fromkeys(variable for finding in findings for variable in finding.doubtful):
        sentences.append(f"The target leaves the place of {quoted(doubtful)} in doubt, so those links were cut too.")
    note(" ".join([*sentences, "Anyone who has both samples could learn the same."]))
