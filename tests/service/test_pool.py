"""A release that trains on a work pool, with a real worker, on the CPU."""

import json
import os
import subprocess
import sys

import pytest
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter, WorkPoolFilter
from prefect.settings import get_current_settings

from tests.service.running import until

pytestmark = pytest.mark.xdist_group("work pools")
POOL = "test-cards"


@pytest.fixture
def client(prefect_server):
    with get_client(sync_client=True) as client:
        yield client


@pytest.fixture
def worker(client):
    command = [sys.executable, "-m", "popmask", "worker", "--pool", POOL, "--json"]
    environment = os.environ | {"PREFECT_API_URL": get_current_settings().api.url, "CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as process:
        try:
            assert json.loads(process.stdout.readline())["pool"] == POOL
            until(lambda: client.read_workers_for_work_pool(POOL))
            yield
        finally:
            process.terminate()
            process.communicate()
    assert process.returncode == 0


def test_a_neural_method_is_trained_by_the_worker_of_its_pool(worker, client, run_flow, survey):
    config = {"marking": {"marked": ["weight"]}, "methods": ["swap", {"method": "gan", "steps": 5}]}
    data = {"identifiers": ["id"], "target": {"rehearse": 100}}
    outcome = run_flow(survey[:600], data, ["--json"], gpu={"pool": POOL}, **config)
    answer = json.loads(outcome.text)
    assert (outcome.status, answer.get("outcome")) == (0, "published"), answer
    assert {own["label"]: (own["failure"], own["rows"]) for own in answer["candidates"]} == {
        "swap": (None, 600),
        "gan": (None, 600),
    }
    assert any("GPU worker has no CUDA" in text for text in answer["findings"])
    (remote,) = client.read_flow_runs(work_pool_filter=WorkPoolFilter(name={"any_": [POOL]}))
    assert (remote.name, remote.state.is_completed()) == ("test-gan", True)
    bars = ArtifactFilter(flow_run_id={"any_": [answer["flow_run"]]}, type={"any_": ["progress"]})
    assert [bar.data for bar in client.read_artifacts(artifact_filter=bars) if "gan" in bar.description] == [100]
