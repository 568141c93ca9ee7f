"""What the site asks of Prefect: the configs that are deployed, their flow runs, and starting one."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.settings import (
    PREFECT_API_AUTH_STRING,
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    get_current_settings,
    temporary_settings,
)

from popmask.cli.service.deployments import release_deployments
from popmask.core.errors import InputError, PopmaskError
from popmask.release.catalogue import STARTED_BY


class Launcher:
    """Uses the API that is current when it is made, since a request's thread does not inherit Prefect's settings."""

    def __init__(self) -> None:
        self._api = get_current_settings().api

    def deployments(self) -> list[DeploymentResponse]:
        with self._client() as client:
            return release_deployments(client)

    def recent(self, deployments: list[DeploymentResponse], limit: int) -> list[FlowRun]:
        """Their newest flow runs, without those that a schedule has planned for later."""
        due = filters.FlowRunFilter(
            deployment_id=filters.FlowRunFilterDeploymentId(any_=[each.id for each in deployments]),
            expected_start_time=filters.FlowRunFilterExpectedStartTime(
                before_=datetime.now(UTC) + timedelta(seconds=5)
            ),
        )
        with self._client() as client:
            newest_first = FlowRunSort.EXPECTED_START_TIME_DESC
            return client.read_flow_runs(flow_run_filter=due, sort=newest_first, limit=limit) if deployments else []

    def flow_run(self, identifier: UUID) -> FlowRun | None:
        """None for one that another server ran, as it does for `popmask run`."""
        with self._client() as client:
            try:
                return client.read_flow_run(identifier)
            except ObjectNotFound:
                return None

    def start(self, name: str, by: str, *, dry_run: bool) -> UUID:
        with self._client() as client:
            deployment = next((each for each in release_deployments(client) if each.name == name), None)
            if deployment is None:
                raise InputError(f"No config named '{name}' is deployed.")
            parameters = {"dry_run": dry_run}
            return client.create_flow_run_from_deployment(
                deployment.id, parameters=parameters, labels={STARTED_BY: by}
            ).id

    @contextmanager
    def _client(self) -> Iterator[SyncPrefectClient]:
        url, password = self._api.url, self._api.auth_string
        try:
            with (
                temporary_settings(
                    {PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password, PREFECT_CLIENT_MAX_RETRIES: 0}
                ),
                get_client(sync_client=True) as client,
            ):
                yield client
        except httpx.HTTPError:
            raise PopmaskError("Prefect does not answer, so runs cannot be started or followed for now.") from None
