"""The study flow: every case of a sweep, then one table and one report."""

from prefect import flow

from popmask.study.results import Results
from popmask.tasks.studies import conclude, plan, try_case


@flow(name="study", persist_result=False, log_prints=False)
def study(config: str, out: str = "out") -> Results:
    """Compare estimators where the truth is known. Finished work under `out` is not done again."""
    results, cases = plan(config, out)
    for number in range(cases):
        try_case.with_options(task_run_name=f"case-{number + 1}")(results, number)
    return conclude(results)
