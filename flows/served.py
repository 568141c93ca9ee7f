"""The flows that are deployed. The config and the store come from the worker's environment, never from a form.

Each imports its work only when it runs, so that deploying them is quick.
"""

import os
from pathlib import Path
from typing import Annotated, cast

from prefect import flow, runtime
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from pydantic import Field

from popmask.core.errors import InputError
from popmask.core.storage.heartbeat import beating
from popmask.core.storage.locations import location_of
from popmask.flows.endings import with_named_ending
from popmask.release.catalogue import CONFIGS, OUT, STARTED_BY, find_config
from popmask.release.config import Config
from popmask.release.store import Run, Store
from popmask.tasks.remote import heartbeat_file, require_under_way

Methods = Annotated[
    list[str] | None, Field(description="Try only these of the config's methods. Choose none to try all.")
]
Rows = Annotated[int | None, Field(ge=1, description="How many rows to draw, for methods that can. swap ignores it.")]
DryRun = Annotated[bool, Field(description="Run the methods and the gate, and publish nothing.")]


@flow(name="release", persist_result=False, log_prints=False)
@with_named_ending
def release(methods: Methods = None, rows: Rows = None, dry_run: DryRun = False) -> Run:
    """Publish the release that this deployment is named after."""
    from popmask.flows.release import run_release

    config = find_config(Path(_setting(CONFIGS)), str(runtime.deployment.name)).overridden(methods or [], rows)
    return run_release(config, Store.at(_setting(OUT)), dry_run, _starter(config, dry_run))


@flow(name="approve", persist_result=False, log_prints=False)
@with_named_ending
def approve(
    # No field is required or constrained: once the UI has found a fault in a form, it ignores the next Submit.
    run: Annotated[str, Field(description="Needed: the held run's id, from its artifact.")] = "",
    approver: Annotated[str, Field(description="Needed: your name, for the private record.")] = "",
    reject: Annotated[bool, Field(description="Discard the candidate, and publish nothing.")] = False,
    reason: Annotated[str, Field(description="Why. Prefect keeps this too, so quote no data.")] = "",
) -> Run:
    """Publish a release that is held for review, exactly as it was reviewed."""
    from popmask.tasks.review import review

    return review(Store.at(_setting(OUT)), run, approver, reason, reject)


@flow(name="estimate", persist_result=False, log_prints=False)
def estimate(run: str, label: str) -> None:
    """One neural method of a release. The release starts this itself."""
    under_way = Run(location_of(run))
    require_under_way(under_way, label)
    with beating(heartbeat_file(under_way, label)):  # before the imports, which are slow on a busy host
        from popmask.tasks.branches import train

        train.with_options(name=label)(under_way, label)


def _starter(config: Config, dry_run: bool) -> str | None:
    """Who logged in to the review site to start this run. Prefect has one password for all, so its form cannot say."""
    flow_run = cast(FlowRun, cast(FlowRunContext, FlowRunContext.get()).flow_run)
    name = flow_run.labels.get(STARTED_BY)
    if config.publish.approval == "independent" and not (name or dry_run or flow_run.auto_scheduled):
        raise InputError("approval: independent needs to know who starts a run, so start it on the review site.")
    return str(name) if name else None


def _setting(variable: str) -> str:
    if not (value := os.environ.get(variable)):
        raise InputError(f"This worker has no {variable}. Start it with 'popmask serve', or set the variable.")
    return value
