"""Recovery: infer the marking from the two samples, then mask a model of the source with it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, RefusedError, note, quoted
from popmask.core.progress import Meter
from popmask.core.randomness import shuffled
from popmask.marking.build import build_marking
from popmask.marking.spec import MarkingSpec
from popmask.methods.base import Sampler
from popmask.methods.estimation.base import Estimator, Outcome, Problem, for_each_source
from popmask.methods.models.cart import MIN_LEAF
from popmask.methods.models.population import fit_population
from popmask.tables.rare import for_comparing, pooled_like

if TYPE_CHECKING:
    from popmask.marking.inference.search import Finding


class Recovery(Estimator):
    name = "recovery"
    summary = "The rows are synthetic: the groups were inferred from a masked sample, and each was drawn on its own."

    def fit_each(self, problems: Sequence[Problem]) -> list[Outcome]:
        from popmask.marking.inference.search import Search

        def searcher(source: pa.Table, rng: np.random.Generator) -> tuple[pa.Table, Search]:
            compared = for_comparing(source)
            return compared, Search(compared, rng)

        meter, findings = Meter("Inferring the marking", len(problems)), []
        outcomes: list[Outcome] = []
        searches, fitters = for_each_source(problems, searcher, draws_rows=False), for_each_source(problems, _fitter)
        for problem, (compared, search), fit in zip(problems, searches, fitters, strict=True):
            target = pooled_like(problem.target, compared)
            finding = search(target)
            if finding and finding.fits:
                findings.append(finding)
                outcomes.append(_blended(finding, fit))
            else:
                outcomes.append(_refusal(problem, differs=bool(finding) or search.differs(target)))
            meter.advance()
        if findings:
            _report(findings, len(problems))
        return outcomes


def _fitter(source: pa.Table, rng: np.random.Generator) -> Callable[[MarkingSpec], Sampler]:
    """Fits the source's masked population under a marking, once for each."""
    models: dict[str, Sampler] = {}

    def fit(spec: MarkingSpec) -> Sampler:
        if (key := spec.model_dump_json()) not in models:
            models[key] = fit_population(source, build_marking(source, spec, finds_skips=False), MIN_LEAF, rng)
        return models[key]

    return fit


def _blended(finding: "Finding", fit: Callable[[MarkingSpec], Sampler]) -> Outcome:
    """No one marking cuts the links of two formulas, so each plausible one masks its share of the rows."""
    try:
        models, chances = [fit(spec) for _, spec in finding.blend], np.array([chance for chance, _ in finding.blend])
    except InputError:
        return RefusedError("recovery declined: the marking that it found is undefined for some source rows.")

    def sample(rows: int, rng: np.random.Generator) -> pa.Table:
        counts = rng.multinomial(rows, chances / chances.sum())
        parts = [model(int(count), rng) for model, count in zip(models, counts, strict=True) if count]
        return shuffled(pa.concat_tables(parts), rng)

    return sample


def _refusal(problem: Problem, *, differs: bool) -> RefusedError:
    """Its words reach Prefect, so they say nothing of what was found."""
    if differs:
        return RefusedError(
            "recovery declined: the target differs from the source, but not as any marking that it knows would make "
            "it differ. Check that both come from one population and are coded alike, or give the marking."
        )
    return RefusedError(
        f"recovery declined: {problem.target.num_rows:,} target rows cannot be told from the source. "
        "It needs more rows, and they must be masked."
    )


def _report(findings: list["Finding"], fits: int) -> None:
    alike = defaultdict(list)
    for finding in findings:
        alike[finding.marking.spec.model_dump_json(exclude={"angle", "matrix"})].append(finding)
    usual, *others = sorted(alike.values(), key=len, reverse=True)
    sentences = [
        f"recovery found the marking{f' in {len(usual)} of {fits} fits' * (fits > 1)}: {usual[0].description}.",
        min(usual, key=lambda finding: finding.probability).certainty,
        *(f"In {len(same)} it found {same[0].description}." for same in others),
    ]
    if doubtful := dict.fromkeys(name for finding in findings for name in finding.doubtful):
        sentences.append(f"The target leaves the place of {quoted(doubtful)} in doubt, so those links were cut too.")
    note(" ".join([*sentences, "Anyone who has both samples could learn the same."]))
