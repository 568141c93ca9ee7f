"""Recovery: infer the marking from the two samples, then mask a model of the source with it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from popmask.errors import PopmaskError, RefusedError, quoted, warn
from popmask.marking.build import build_marking
from popmask.methods.estimator import Estimator, Outcome, Problem, for_each_source
from popmask.models.cart import MIN_LEAF
from popmask.models.population import fit_population
from popmask.progress import Meter

if TYPE_CHECKING:
    from popmask.recovery.finding import Finding


class Recovery(Estimator):
    name = "recovery"
    summary = "The rows are synthetic: the groups were inferred from a masked sample, and each was drawn on its own."

    def fit_each(self, problems: Sequence[Problem]) -> list[Outcome]:
        from popmask.recovery.search import Search

        meter, findings = Meter("Inferring the marking", len(problems)), []
        outcomes: list[Outcome] = []
        models: dict[tuple[int, str], Outcome] = {}
        for problem, search in zip(problems, for_each_source(problems, Search), strict=True):
            finding = search(problem.target)
            if finding and finding.fits:
                findings.append(finding)
                key = id(problem.source), finding.cautious.model_dump_json()
                models[key] = models.get(key) or _masked_model(problem, finding)
                outcomes.append(models[key])
            else:
                outcomes.append(_refusal(problem, differs=bool(finding) or search.differs(problem.target)))
            meter.advance()
        _report(findings, len(problems))
        return outcomes


def _masked_model(problem: Problem, finding: "Finding") -> Outcome:
    try:
        return fit_population(problem.source, build_marking(problem.source, finding.cautious), MIN_LEAF, problem.rng)
    except PopmaskError:
        return RefusedError("recovery declined: the marking that it found cannot be applied to every source row.")


def _refusal(problem: Problem, *, differs: bool) -> RefusedError:
    """Its words reach Prefect, so they say nothing of what was found."""
    if differs:
        return RefusedError(
            "recovery declined: the target differs from the source, but not as any marking that it knows would make "
            "it differ. Check that both come from one population, or try transport."
        )
    return RefusedError(
        f"recovery declined: {problem.target.num_rows:,} target rows cannot be told from the source. "
        "It needs more rows, and they must be masked."
    )


def _report(findings: list["Finding"], fits: int) -> None:
    alike = defaultdict(list)
    for finding in findings:
        spec = finding.marking.spec
        alike[spec.model_dump_json(exclude={"angle", "matrix"})].append(finding)
    for same in sorted(alike.values(), key=len, reverse=True):
        doubtful = dict.fromkeys(name for finding in same for name in finding.doubtful)
        warn(
            f"recovery found the marking{f' in {len(same)} of {fits} fits' * (fits > 1)}: {same[0].description}. "
            + min(same, key=lambda finding: finding.probability).certainty
            + f" The target leaves the place of {quoted(doubtful)} in doubt, so those links were cut too." * bool(doubtful)
            + " Anyone who has both samples could learn the same."
        )
