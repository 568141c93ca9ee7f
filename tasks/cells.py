"""The tasks that run once for each method of tables or maps: tabulate, and gate the cells."""

from popmask.core.errors import PopmaskError
from popmask.core.progress import progress
from popmask.core.storage.locations import owner_only, sha256_of
from popmask.gate.checks import checks_promised, named
from popmask.gate.expectations import run_gate
from popmask.methods.tabulation.base import Tabulator
from popmask.release.tabulating import cells_beside_source, tabulation_of
from popmask.tables.write import write_parquet
from popmask.tasks.loading import keeping_warnings
from popmask.tasks.stages import Candidate, stage


@stage
def tabulate(candidate: Candidate) -> None:
    run, label = candidate.run, candidate.label
    progress.info("Running %s", label)
    with keeping_warnings(run, f"method-{label}"):
        rows = _method_of(candidate).tabulate(tabulation_of(run), run.streams().generator("method", label))
    with owner_only(run.candidate_file(label)) as path:
        write_parquet([rows], path)


@stage
def gate_cells(candidate: Candidate) -> None:
    run, label, method = candidate.run, candidate.label, _method_of(candidate)
    progress.info("Checking %s", label)
    digest, comparison = sha256_of(run.candidate_file(label)), cells_beside_source(run, label, method)
    verdict = run_gate(comparison, named(*checks_promised(method.promised)))
    error, findings = method.loss(tabulation_of(run), comparison.rows)
    with run.editing() as record:
        made = record.candidate(label)
        made.rows, made.error, made.findings, made.sha256 = comparison.rows.num_rows, error, findings, digest
        made.verdict, made.publishable = verdict, verdict.passed


def _method_of(candidate: Candidate) -> Tabulator:
    if not isinstance(method := candidate.run.config().candidates[candidate.label], Tabulator):
        raise PopmaskError(f"{candidate.label} makes no tables.")
    return method
