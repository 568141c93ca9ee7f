import json
import os
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import httpx
import pandas as pd
import pytest
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.settings import get_current_settings
from prefect.workers.process import ProcessWorker

from popmask.release.store import Store
from tests.browser import browsing, needs_chromium
from tests.database.servers import USER, running_postgres
from tests.service.running import dead_proxy, is_running, serving, until, user_environment, write_config
from tests.service.ui import download_zip, log_in, open_artifact, open_form, submit

pytestmark = [pytest.mark.drill, pytest.mark.xdist_group("drills")]
REHEARSED = {"target": {"rehearse": 100}}


def gan(steps):
    return {"methods": ["swap", {"method": "gan", "steps": steps}]}


@pytest.fixture
def postgres():
    with running_postgres(password := "plain") as server:
        yield f"postgresql+asyncpg://{USER}:{password}@127.0.0.1:{server.port}/postgres"


def test_a_schedule_on_postgresql_with_passwords(tmp_path, survey, postgres, cli):
    config = {"schedule": {"interval": "30s"}, "refresh": "append"}
    write_config(tmp_path, "job", survey[:600], **config)
    passwords = {"PREFECT_SERVER_API_AUTH_STRING": "staff:one", "POPMASK_DOWNLOAD_AUTH": "reader:two"}
    with serving(tmp_path, PREFECT_SERVER_DATABASE_CONNECTION_URL=postgres, **passwords) as service:

        def endings():
            return [run["state_name"] for run in service.runs_of("release/job") if run["state_type"] == "COMPLETED"]

        until(lambda: "Unchanged" in endings())
        assert len(service.versions("job")) == 1
        write_config(tmp_path, "job", survey, **config)
        until(lambda: endings().count("Published") == 2)
        assert [len(pd.read_csv(version / "data.csv")) for version in service.versions("job")] == [600, 1500]
        assert all(run["auto_scheduled"] for run in service.runs_of("release/job"))

        latest = f"{service.addresses['downloads']}/job/latest/data.csv"
        assert httpx.get(latest, auth=("reader", "two"), follow_redirects=True).text.count("\n") == 1501
        assert httpx.get(latest, auth=("staff", "one")).status_code == 401
        assert httpx.post(f"{service.addresses['api']}/flows/filter", auth=("reader", "two")).status_code == 401
        assert not [*tmp_path.rglob("prefect.db"), *tmp_path.rglob("password"), *tmp_path.rglob("popmask-servers")]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    write_config(folder, "idle", pd.DataFrame({"id": [1]}))
    with serving(folder) as running:
        yield running


def training(service, name, rows, **config):
    """Start a release, and wait until its gan has trained for a while."""
    write_config(service.folder, name, rows.assign(id=rows.id + name), REHEARSED, **config)
    until(lambda: "id" in service.deployment(f"release/{name}"))
    flow_run = service.start(f"release/{name}")
    (child,) = until(lambda: service.children(flow_run))
    until(lambda: service.ask("artifacts/filter", flow_runs={"id": {"any_": [child["id"]]}}))
    return flow_run, child["id"], service.worker("gpu").children()


@pytest.mark.parametrize("with_its_worker", [False, True])
def test_training_is_killed(service, survey, cli, with_its_worker):
    name = f"killed-{with_its_worker}".lower()
    rows = survey.assign(weight=survey.weight + 0.01 * with_its_worker)[750 * with_its_worker :][:750]
    flow_run, child, processes = training(service, name, rows, **gan(4000))
    for process in [service.worker("gpu")] * with_its_worker + processes:
        process.kill()
    ending = service.ending(flow_run)
    assert (ending["type"], "did not finish" in ending["message"]) == ("FAILED", True), ending
    assert (service.ending(child)["type"], service.versions(name)) == ("CRASHED", [])
    assert service.ending(service.start(f"release/{name}"))["name"] == "Published"
    (metrics,) = service.folder.glob(f"out/private/{name}/*/metrics.json")
    assert "gate-swap" in json.loads(metrics.read_text())["reused"]
    assert cli("verify", *service.versions(name)).exit_code == 0


@needs_chromium
def test_training_on_the_gpu_pool_and_approval_in_the_ui(service, survey, cli, tmp_path):
    write_config(
        service.folder, "held", survey, REHEARSED, **gan(5), publish={"approval": "required", "allow_repeats": True}
    )
    until(lambda: "id" in service.deployment("release/held"))
    with browsing() as (page, _):
        log_in(page, service)
        open_form(page, service, "release/held")
        flow_run = submit(page)
        assert service.ending(flow_run)["name"] == "Held"
        (child,) = service.children(flow_run)
        assert (child["name"], child["work_pool_name"], child["state_type"]) == ("held-gan", "gpu", "COMPLETED")
        (held,) = service.folder.glob("out/private/held/2*")
        open_form(page, service, "approve/held-run")
        assert "your name under Approver" in service.ending(submit(page))["message"]
        open_form(page, service, "approve/held-run")
        page.get_by_role("textbox", name="Run (Optional)").fill(held.name)
        page.get_by_role("textbox", name="Approver").fill("the reviewer")
        approval = submit(page)
        assert service.ending(approval)["name"] == "Published"
        open_artifact(page, service, approval, "release-held")
        assert cli("verify", download_zip(page, tmp_path)).exit_code == 0
    assert "approved by the reviewer" in cli("releases", "held", "--out", service.folder / "out").stdout


def test_cancellation_reaches_the_gpu_worker(service, survey):
    flow_run, child, processes = training(service, "cancelled", survey, **gan(10**6), publish={"allow_repeats": True})
    service.ask(f"flow_runs/{flow_run}/set_state", state={"type": "CANCELLING"})
    assert [service.ending(run)["type"] for run in (flow_run, child)] == ["CANCELLED", "CANCELLED"]
    until(lambda: not any(map(is_running, processes)))
    assert service.versions("cancelled") == []


def test_a_time_out_stops_the_training(service, survey):
    config = {**gan(10**6), "gpu": {"timeout": 40}, "publish": {"allow_repeats": True}}
    flow_run, child, processes = training(service, "slow", survey, **config)
    assert "took over 40 s" in service.ending(flow_run)["message"]
    assert service.ending(child)["type"] == "CANCELLED"
    until(lambda: not any(map(is_running, processes)))


def test_waiting_runs_do_not_hold_up_an_approval(service, survey):
    write_config(service.folder, "queue", survey, publish={"approval": "required", "allow_repeats": True})
    until(lambda: "id" in service.deployment("release/queue"))
    assert service.ending(service.start("release/queue"))["name"] == "Held"
    (held,) = service.folder.glob("out/private/queue/2*")
    with Store.at(service.folder / "out").name_locked("queue"):
        waiting = [service.start("release/queue") for _ in range(4)]
        until(lambda: all(service.state(run)["type"] == "RUNNING" for run in waiting))
        assert service.ending(service.start("approve/held-run", run=held.name, approver="me"))["name"] == "Published"
    assert {service.ending(run)["name"] for run in waiting} == {"Unchanged"}


def test_job_variables_change_nothing(service, survey):
    write_config(service.folder, "fixed", survey, publish={"allow_repeats": True})
    until(lambda: "id" in service.deployment("release/fixed"))
    variables = {"command": "false", "env": {"POPMASK_OUT": str(service.folder / "elsewhere")}}
    path = f"deployments/{service.deployment('release/fixed')['id']}/create_flow_run"
    assert service.ending(service.ask(path, job_variables=variables)["id"])["name"] == "Published"
    assert (len(service.versions("fixed")), (service.folder / "elsewhere").exists()) == (1, False)


@pytest.fixture
def proxy():
    with dead_proxy() as environment:
        yield environment


def test_a_separate_worker_serves_a_run_from_the_command_line(service, survey, tmp_path, proxy):
    environment = user_environment(service.folder) | proxy | {"PREFECT_API_URL": service.addresses["api"]}
    popmask = [sys.executable, "-m", "popmask"]
    config = write_config(tmp_path, "job", survey, REHEARSED, **gan(5), gpu={"pool": "cards"})
    run = [*popmask, "run", config, "--out", tmp_path / "out"]
    assert "No worker is alive" in subprocess.run(run, env=environment, capture_output=True, text=True).stderr
    with subprocess.Popen([*popmask, "worker", "--pool", "cards"], env=environment, stdout=subprocess.PIPE) as worker:
        try:
            until(lambda: service.api.get("work_pools/cards").json().get("status") == "READY")
            assert subprocess.run(run, env=environment).returncode == 0
        finally:
            worker.terminate()
    assert (worker.returncode, [r["state_type"] for r in service.runs_of("estimate/cards")]) == (0, ["COMPLETED"])


def test_a_run_that_is_stopped_with_the_service_is_marked_crashed(tmp_path, survey):
    write_config(tmp_path, "job", survey)
    with serving(tmp_path) as service:
        flow_run = service.start("release/job")
        until(lambda: service.state(flow_run)["type"] == "RUNNING")
    database = sqlite3.connect(tmp_path / "out/private/.service/prefect.db")
    assert (service.process.returncode, database.execute("select state_type from flow_run").fetchall()) == (
        0,
        [("CRASHED",)],
    )


def test_nothing_outlives_a_killed_service(tmp_path, survey):
    write_config(tmp_path, "job", survey)
    with serving(tmp_path) as service:
        processes = service.processes()
        service.process.send_signal(signal.SIGKILL)
        until(lambda: not any(map(is_running, processes)))
    assert len(processes) >= 3


def test_prefect_yaml_on_a_stock_worker(tmp_path, survey, prefect_server):
    write_config(tmp_path, "body-measures", survey)
    settings = {"POPMASK_CONFIGS": str(tmp_path / "configs"), "POPMASK_OUT": str(tmp_path / "out")}
    api = get_current_settings().api
    settings |= {"PREFECT_API_URL": api.url, "PREFECT_API_AUTH_STRING": api.auth_string.get_secret_value()}
    environment = os.environ | settings

    def prefect(*arguments):
        subprocess.run(
            [sys.executable, "-m", "prefect", "--no-prompt", *arguments], cwd=tmp_path, env=environment, check=True
        )

    with get_client(sync_client=True) as client:
        template = ProcessWorker.get_default_base_job_template()
        for pool in "cpu", "gpu":
            client.create_work_pool(WorkPoolCreate(name=pool, type="process", base_job_template=template))
    prefect("deploy", "--all", "--prefect-file", Path(__file__).parents[2] / "deploy/prefect.yaml")
    prefect("deployment", "run", "release/body-measures")
    prefect("worker", "start", "--pool", "cpu", "--type", "process", "--install-policy", "never", "--run-once")
    assert len(list(tmp_path.glob("out/public/body-measures/*/data.csv"))) == 1
