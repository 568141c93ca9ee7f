"""The tasks of a study."""

from pathlib import Path

from popmask.progress import progress
from popmask.release.store import owner_only
from popmask.study.design import load_study
from popmask.study.report import study_report
from popmask.study.results import Results
from popmask.study.trials import collect, require_runnable, run_case
from popmask.tasks.guard import guarded_task


@guarded_task
def plan(config: str, out: str) -> tuple[Results, int]:
    """Where the results go, and how many cases there are."""
    progress.info("Checking the populations and markings")
    study = load_study(Path(config))
    require_runnable(study)
    return Results.start(Path(out), study), len(study.cases)


@guarded_task
def try_case(results: Results, number: int) -> None:
    study = results.study()
    run_case(study, study.cases[number], results)


@guarded_task
def conclude(results: Results) -> Results:
    progress.info("Writing the report")
    study = results.study()
    page = study_report(study, collect(study, results).to_pandas())
    with owner_only(results.report) as path:
        path.write_text(page, encoding="utf-8")
    return results
