"""The tasks of a study."""

from popmask.core.errors import InputError
from popmask.core.progress import progress
from popmask.core.storage.locations import write_text
from popmask.release.store import Store
from popmask.study.cases import collect, require_runnable, run_case
from popmask.study.design import Study
from popmask.study.report import study_report
from popmask.study.results import Results
from popmask.tasks.guard import guarded_task


@guarded_task
def plan(study: Study, store: Store) -> Results:
    progress.info("Checking the populations and markings")
    require_runnable(study)
    return Results.start(store, study)


@guarded_task
def try_case(results: Results, number: int, only: tuple[str, ...] = ()) -> None:
    try:
        study = results.study()
    except FileNotFoundError:
        raise InputError(f"A Dask worker cannot see {results.folder}. Every worker must share the store.") from None
    run_case(study, study.cases[number], results, only)


@guarded_task
def conclude(results: Results) -> Results:
    progress.info("Writing the report")
    study = results.study()
    write_text(results.report, study_report(study, collect(study, results).to_pandas()))
    return results
