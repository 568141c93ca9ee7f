"""The study flow: every case of a sweep, then one table and one report."""

from pathlib import Path
from typing import Any, cast

from popmask.core.progress import Meter
from popmask.flows.server import public_flow
from popmask.release.cluster import CONNECT_SECONDS, local_cluster, require_workers
from popmask.release.operation import Cluster
from popmask.release.store import Store
from popmask.study.design import Study, load_study
from popmask.study.results import SOURCE, TARGET, Results
from popmask.tasks.guard import guarded
from popmask.tasks.studies import conclude, plan, try_case


@public_flow
def study(config: str, out: str = "out") -> Results:
    """Compare estimators where the truth is known. Finished work under `out` is not done again."""
    return _study(load_study(Path(config)), Store.at(out))


@guarded
def _study(design: Study, store: Store) -> Results:
    store.require_writable()
    with store.name_locked(f"_study-{design.name}"):
        results = plan(design, store)
        if design.dask:
            _spread(design, design.dask, results)
        else:
            for number in range(len(design.cases)):
                try_case.with_options(task_run_name=f"case-{number + 1}")(results, number)
        return conclude(results)


def _spread(design: Study, cluster: Cluster, results: Results) -> None:
    """A task for each method in each case. Each stores a part of its own, so they need not wait for each other."""
    from prefect_dask.task_runners import DaskTaskRunner

    jobs = [
        (number, labels)
        for number, case in enumerate(design.cases)
        for labels in [*((label,) for label in case.methods), (TARGET, SOURCE)]
    ]
    runner = DaskTaskRunner(
        address=cluster.address,
        cluster_class=None if cluster.address else cast(Any, local_cluster),
        cluster_kwargs=None if cluster.address else {"workers": cluster.workers},
        client_kwargs={"timeout": CONNECT_SECONDS},
    )
    with runner:
        require_workers(runner.client)
        futures = [
            runner.submit(
                try_case.with_options(task_run_name=f"case-{number + 1}-{labels[0]}"),
                {"results": results, "number": number, "only": labels},
            )
            for number, labels in jobs
        ]
        meter = Meter("Running on Dask", len(futures))
        for future in futures:
            future.result()
            meter.advance()
