"""Work pools and deployments, made through the client: Prefect's own commands would fetch metadata from the web."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound

from popmask.flows import served
from popmask.release.catalogue import Catalogue
from popmask.release.config import Config
from popmask.release.operation import Schedule
from popmask.tasks.paging import read_all

CPU_POOL, GPU_POOL = "cpu", "gpu"
APPROVAL_POOL = "approvals"
"""Apart, since releases that wait for a lock or a GPU can fill the cpu worker."""
_TAG = "popmask"
# With no variables, a form cannot set a run's command or environment.
_JOB_TEMPLATE = {
    "job_configuration": {"stream_output": True},
    "variables": {"type": "object", "properties": {}},
}
_APPROVAL = {"none": ".", "required": " once someone approves it.", "independent": " once someone else approves it."}
# A fixed start, so that a restart does not move an interval's beat. It is a Monday.
_ANCHOR = datetime(2024, 1, 1)


def ensure_pool(client: SyncPrefectClient, name: str) -> None:
    with suppress(ObjectAlreadyExists):
        client.create_work_pool(WorkPoolCreate(name=name, type="process", base_job_template=_JOB_TEMPLATE))


def deploy_estimation(client: SyncPrefectClient, pool: str) -> None:
    ensure_pool(client, pool)
    _deploy(client, served.estimate, pool, pool, _form(served.estimate))


def deploy_releases(client: SyncPrefectClient, catalogue: Catalogue) -> None:
    """Make the server's deployments match the configs."""
    configs = catalogue.configs
    for pool in CPU_POOL, APPROVAL_POOL:
        ensure_pool(client, pool)
    for pool in {GPU_POOL, *(config.gpu.pool for config in configs.values() if config.gpu.pool)}:
        deploy_estimation(client, pool)
    _deploy(client, served.approve, "held-run", APPROVAL_POOL, _form(served.approve))
    for deployment in release_deployments(client):
        # A file that does not load may be any deployment's, and one that is missing or misnamed may come back.
        if deployment.name in configs or catalogue.problems or _is_held_back(deployment):
            _drop_missed_runs(client, deployment.id)
        else:
            client.delete_deployment(deployment.id)
    for name, config in configs.items():
        description = f"Tries {', '.join(config.candidates)}, and publishes the best that passes the gate"
        description += _APPROVAL[config.publish.approval]
        _deploy(client, served.release, name, CPU_POOL, _release_form(config), config.schedule, description)


def release_deployments(client: SyncPrefectClient) -> list[DeploymentResponse]:
    ours = filters.DeploymentFilter(tags=filters.DeploymentFilterTags(all_=[_TAG]))
    releases = filters.FlowFilter(name=filters.FlowFilterName(any_=[served.release.name]))
    return read_all(client.read_deployments, flow_filter=releases, deployment_filter=ours)


def _is_held_back(deployment: DeploymentResponse) -> bool:
    return deployment.paused or not all(schedule.active for schedule in deployment.schedules)


def _deploy(
    client: SyncPrefectClient,
    flow: Flow[..., Any],
    name: str,
    pool: str,
    form: dict[str, Any],
    schedule: Schedule | None = None,
    description: str | None = None,
) -> None:
    """What someone has set in the UI stays as it is. Prefect's client would reset whatever it is not given."""
    kept: dict[str, Any] = {"tags": [_TAG]}
    kept_of_schedule: dict[str, Any] = {}
    with suppress(ObjectNotFound):
        existing = client.read_deployment_by_name(f"{flow.name}/{name}")
        limit = existing.global_concurrency_limit
        kept = {
            "tags": sorted({_TAG, *existing.tags}),
            "parameters": _still_offered(existing.parameters, form),
            "concurrency_limit": limit.limit if limit else None,
            "concurrency_options": existing.concurrency_options,
        }
        kept_of_schedule = {
            "active": all(earlier.active for earlier in existing.schedules),
            "parameters": _still_offered(existing.schedules[0].parameters, form) if existing.schedules else {},
        }
    client.create_deployment(
        flow_id=client.create_flow(flow),
        name=name,
        entrypoint=f"{served.__name__}.{flow.name}",
        work_pool_name=pool,
        description=description or flow.description,
        schedules=[DeploymentScheduleCreate(schedule=_prefect_schedule(schedule), **kept_of_schedule)]
        if schedule
        else [],
        parameter_openapi_schema=form,
        enforce_parameter_schema=True,
        pull_steps=[],
        **kept,
    )


def _still_offered(parameters: dict[str, Any], form: dict[str, Any]) -> dict[str, Any]:
    """Without the methods that the config has dropped, for which Prefect would refuse the deployment."""
    if not parameters.get("methods"):
        return parameters
    offered = form["properties"]["methods"]["items"]["enum"]
    return parameters | {"methods": [method for method in parameters["methods"] if method in offered]}


def _form(flow: Flow[..., Any]) -> dict[str, Any]:
    form = flow.parameters.model_dump_for_openapi()
    for name, field in form["properties"].items():
        field["title"] = name.replace("_", " ").capitalize()
    return form | {"additionalProperties": False}


def _release_form(config: Config) -> dict[str, Any]:
    form = _form(served.release)
    methods, rows = (form["properties"][name] for name in ("methods", "rows"))
    for field in methods, rows:
        del field["anyOf"], field["default"]  # which the UI would show as tabs
    methods |= {"type": "array", "items": {"type": "string", "enum": list(config.candidates)}}
    rows |= {"type": "integer", "minimum": 1}
    return form


def _prefect_schedule(schedule: Schedule) -> CronSchedule | IntervalSchedule:
    if schedule.interval is None:
        return CronSchedule(cron=str(schedule.cron), timezone=schedule.timezone)
    anchor = _ANCHOR.replace(tzinfo=ZoneInfo(schedule.timezone))
    return IntervalSchedule(
        interval=timedelta(seconds=schedule.interval), anchor_date=anchor, timezone=schedule.timezone
    )


def _drop_missed_runs(client: SyncPrefectClient, deployment: UUID) -> None:
    """After downtime, one run catches up as well as a hundred would."""
    overdue = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[deployment]),
        state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=[StateType.SCHEDULED])),
        expected_start_time=filters.FlowRunFilterExpectedStartTime(before_=datetime.now(UTC)),
    )
    runs = read_all(client.read_flow_runs, flow_run_filter=overdue, sort=FlowRunSort.EXPECTED_START_TIME_DESC)
    for run in [run for run in runs if run.auto_scheduled][1:]:
        client.delete_flow_run(run.id)
