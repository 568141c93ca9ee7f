import base64
import signal
import socket
import subprocess
import sys

import httpx
import numpy as np
import pytest
from prefect.server.api.server import custom_internal_exception_handler
from prefect.settings import PREFECT_API_URL, temporary_settings
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from starlette.testclient import TestClient
from typer.testing import CliRunner

from benchmarks import planted
from popmask.cli import app
from popmask.cli.service import addresses
from popmask.core.errors import InputError
from popmask.flows.prefect_server import Patient
from popmask.release.catalogue import read_catalogue
from tests.browser import browsing, needs_chromium
from tests.service.running import another_origin, dead_proxy, is_running, serving, until, user_environment, write_config
from tests.service.ui import (
    PASSWORD,
    download_zip,
    log_in,
    log_in_to_review,
    open_artifact,
    open_form,
    start_on_site,
    submit,
)

COMMAND = "from popmask.flows.server import prefect_api\nwith prefect_api(): pass"
MARKER = "MARKER-51c2"
FOREIGN_PAGE = """
<iframe src="{run}report.html"></iframe><iframe src="{run}"></iframe><img src="{run}release/data.csv">
<script src="{run}release/data.csv"></script><a href="{run}">the run</a>
<form method="post" action="{run}approve"><input name="csrf_token" value="{token}"><button>Go</button></form>
"""
READ = "url => fetch(url, {credentials: 'include'}).then(answer => answer.text(), () => 'nothing')"


@pytest.fixture(scope="module")
def rows():
    people = planted.people(np.random.default_rng(0), 1500)[["sex", "age", "weight"]]
    return people.assign(id=[f"p{number}" for number in range(1500)])


@pytest.fixture(scope="module")
def service(tmp_path_factory, rows):
    """One for both tests in the browser. The second stops it."""
    folder = tmp_path_factory.mktemp("service")
    write_config(folder, "job", rows[:600].replace({"male": MARKER}), methods=["swap", "resample"])
    write_config(folder, "yearly", rows, schedule={"cron": "0 3 29 2 *", "timezone": "Asia/Tokyo"})
    write_config(folder, "broken", rows, schedule="every day")
    write_config(folder, "mended", rows[600:1000], {"identifiers": []}, publish={"approval": "required"})
    write_config(folder, "second", rows[1000:1400], publish={"approval": "independent"})
    with dead_proxy() as proxy, serving(folder, "--no-gpu-worker", **proxy) as running:
        yield running


@needs_chromium
def test_runs_are_started_and_decided_on_the_review_site(service, rows, tmp_path, cli):
    site, out = service.addresses["review"], service.folder / "out"
    for name in "operator", "reviewer":
        CliRunner().invoke(app, ["reviewers", "--add", name, "--out", str(out)], input=PASSWORD)
    with browsing() as (page, requests):
        state, main = page.locator("h1 .state"), page.locator("main")
        page.goto(site)
        log_in_to_review(page, "operator")
        second = start_on_site(page, service, "second")
        start_on_site(page, service, "mended")
        state.filter(has_text="refused").wait_for()
        assert "'id'" in page.locator("h2:text('What would mend it') + ul").inner_text()
        write_config(service.folder, "mended", rows[600:1000], publish={"approval": "required"})
        mended = start_on_site(page, service, "mended")

        page.goto(second)
        state.filter(has_text="held").wait_for()
        run = page.url
        assert run in service.ask("artifacts/filter", artifacts={"key": {"any_": ["review-second"]}})[0]["data"]
        assert "second.csv, with SHA-256" in main.inner_text()
        assert "You started this run" in main.inner_text()
        assert page.get_by_role("button", name="Approve").count() == 0
        page.get_by_role("button", name="Log out").click()
        page.goto(run)
        log_in_to_review(page, "reviewer")
        assert (page.url, "by operator" in main.inner_text()) == (run, True)
        with page.expect_download() as download:
            page.get_by_role("link", name="data.csv").click()
        reviewed = download.value.path().read_bytes()

        token = page.locator("[name=csrf_token]").first.input_value()  # which a foreign page could not even know
        with another_origin(tmp_path / "foreign", FOREIGN_PAGE.format(run=run, token=token)) as foreign:
            page.goto(foreign)
            assert [frame.url for frame in page.frames if frame.url.startswith(site)] == []
            assert {page.evaluate(READ, run + file) for file in ("", "report.html", "release/data.csv")} == {"nothing"}
            with page.expect_response("**/approve") as answer:
                page.get_by_role("button", name="Go").click()
            assert (answer.value.status, service.versions("second")) == (403, [])
            page.wait_for_url("**/approve")
            assert page.goto(run.replace(site, service.addresses["downloads"]) + "report.html").status == 404
            page.goto(foreign)
            page.get_by_role("link", name="the run").click()

        page.get_by_label("Reason for the approval").fill("read the report")
        page.get_by_role("button", name="Approve and publish").click()
        state.filter(has_text="published").wait_for()
        assert (service.versions("second")[0] / "data.csv").read_bytes() == reviewed
        page.get_by_role("link", name="Private report").click()
        page.get_by_text("Approved by reviewer").wait_for()

        page.goto(mended)
        page.get_by_label("Reason for the rejection").fill("wrong year")
        page.get_by_role("button", name="Reject").click()
        state.filter(has_text="rejected").wait_for()
        page.get_by_role("link", name="Versions").click()
        version = page.get_by_role("listitem").filter(has=page.locator("[action^='/versions/second/']"))
        version.get_by_text("Withdraw this version").click()
        version.get_by_label("Reason").fill("wrong units")
        version.get_by_role("button", name="Withdraw").click()
        page.get_by_text("Withdrew second").wait_for()
        assert {httpx.URL(url).host for url in requests if url.startswith("http")} == {"127.0.0.1"}
    history = cli("releases", "--out", out).stdout
    assert (service.versions("second"), service.versions("mended")) == ([], [])
    assert all(f"{verb} by reviewer" in history for verb in ("approved", "rejected", "withdrawn"))


@needs_chromium
def test_from_the_form_to_a_verified_download(service, rows, cli):
    tmp_path = service.folder
    with browsing() as (page, requests):
        form = service.deployment("release/job")
        assert service.addresses["deployments"] == [f"release/{name}" for name in ("job", "mended", "second", "yearly")]
        assert "Not deployed: broken.yaml: schedule.cron" in service.notices
        assert list(form["parameter_openapi_schema"]["properties"]) == ["methods", "rows", "dry_run"]
        for parameters in {"seed": 1}, {"config": "other.yaml"}, {"methods": ["cart"]}:
            with pytest.raises(httpx.HTTPStatusError):
                service.start("release/job", **parameters)
        foreign = {"Origin": "http://example.test", "Access-Control-Request-Method": "POST"}
        assert service.api.options("flow_runs/filter", headers=foreign).is_client_error
        assert service.api.post("flows/", content='{"name": "planted"}', headers=foreign).status_code == 403

        home = tmp_path / "out/private/.service"
        assert service.addresses["password_file"] == str(home / "password")
        assert service.api.post("flows/filter", auth=None).status_code == 401
        assert httpx.get(service.addresses["downloads"], headers={"Host": "example.test"}).status_code == 403
        another_terminal = user_environment(tmp_path) | {"PREFECT_API_URL": service.addresses["api"]}
        subprocess.run([sys.executable, "-c", COMMAND], env=another_terminal, check=True)

        log_in(page, service)
        open_form(page, service, "release/job")
        page.get_by_role("button", name="Select Methods").click()
        page.get_by_role("option", name="resample").click()
        page.keyboard.press("Escape")
        page.get_by_role("spinbutton", name="Rows").fill("700")
        flow_run = submit(page)
        assert service.ending(flow_run)["name"] == "Published"
        open_artifact(page, service, flow_run, "picture-job")
        picture = page.locator("img[src^='data:image/svg']")
        assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") > 300
        assert b"independence" in base64.b64decode(picture.get_attribute("src").split(",")[1])
        open_artifact(page, service, flow_run, "release-job")
        assert "700 rows" in cli("verify", download_zip(page, tmp_path)).stdout
        assert {httpx.URL(url).host for url in requests if url.startswith("http")} == {"127.0.0.1"}

        (schedule,) = service.deployment("release/yearly")["schedules"]
        assert schedule["schedule"]["timezone"] == "Asia/Tokyo"
        write_config(tmp_path, "yearly", rows)
        for name in "job", "broken":
            (tmp_path / f"configs/{name}.yaml").unlink()
        until(lambda: not service.deployment("release/yearly")["schedules"])
        until(lambda: "id" not in service.deployment("release/job"))

        processes = service.processes()
        listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"]
        assert set(listening) == {"127.0.0.1"}
        secret = service.password.partition(":")[2]
        assert not [process for process in processes if secret in " ".join(process.cmdline())]
        service.process.send_signal(signal.SIGINT)
        assert (service.process.wait(), [process for process in processes if is_running(process)]) == (0, [])
    stored = b"".join(path.read_bytes() for path in home.glob("*.*"))
    assert (b"gate-resample" in stored, MARKER.encode() in stored) == (True, False)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if secret.encode() in path.read_bytes()] == [home / "password"]


def test_each_obstacle_is_named_before_anything_starts(tmp_path, survey, cli, monkeypatch):
    def refusal(*options, api=None, configs=tmp_path / "configs"):
        with temporary_settings({PREFECT_API_URL: api}):
            result = cli("serve", configs, "--out", tmp_path / "out", "--port=0", "--download-port=0", *options)
        assert (result.exit_code, (tmp_path / "out").exists()) == (2, False)
        return result.stderr

    write_config(tmp_path, "job", survey)
    with socket.create_server(("127.0.0.1", 0)) as taken, socket.socket() as closed:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use. Stop what holds it, or choose another --port." in refusal("--port", port)
        assert "another --download-port" in refusal("--download-port", port)
        assert "another --review-port" in refusal("--review-port", port)
        closed.bind(("127.0.0.1", 0))
        assert "does not answer" in refusal(api=f"http://127.0.0.1:{closed.getsockname()[1]}/api")
    assert "Cannot write to" in refusal("--out", tmp_path / "job.csv")
    assert "is not a folder" in refusal(configs=tmp_path / "absent")
    assert "holds no valid config" in refusal(configs=tmp_path)

    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened without a password"))
    assert "needs TLS" in refusal("--review-host", "0.0.0.0")
    assert "must start with https://" in refusal("--review-url", "http://review.test")
    for url in "https://review.test/popmask", "review.test", "https://review.test:99999":
        assert "with no path" in refusal("--review-url", url)
    assert "Set POPMASK_DOWNLOAD_AUTH" in refusal("--download-host", "0.0.0.0")
    monkeypatch.setenv("POPMASK_DOWNLOAD_AUTH", "reader:")
    assert "USER:PASSWORD" in refusal("--host", "0.0.0.0")
    monkeypatch.setenv("POPMASK_DOWNLOAD_AUTH", "reader:word")
    assert "Set PREFECT_SERVER_API_AUTH_STRING" in refusal("--host", "0.0.0.0")


def test_the_review_site_takes_its_usual_port_only_where_that_harms_no_other_service(monkeypatch):
    def port(has_usual_ports, url=None):
        with addresses.ReviewAddress("127.0.0.1", None, url, has_usual_ports).claim() as listener:
            return listener.getsockname()[1]

    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(addresses, "REVIEW_PORT", usual := taken.getsockname()[1])
        assert port(True) != usual
        with pytest.raises(InputError, match="in use"):
            port(True, "https://review.test")
    assert (port(True), port(False, "https://review.test"), port(False) == usual) == (usual, usual, False)


def test_a_busy_database_is_asked_again():
    bodies = []

    async def busy_twice(request):
        bodies.append(body := await request.body())
        if len(bodies) < 3:
            raise TimeoutError
        return Response(body, 201)

    routes = [Route("/", busy_twice, methods=["POST"])]
    app = Starlette(routes=routes, exception_handlers={Exception: custom_internal_exception_handler})
    answer = TestClient(Patient(app)).post("/", content=b"form")
    assert (answer.status_code, answer.content, bodies) == (201, b"form", [b"form"] * 3)


def test_two_configs_of_one_name_are_both_left_out(tmp_path, survey):
    for file in "a", "b", "c":
        path = write_config(tmp_path, file, survey[:5])
        path.write_text(path.read_text() + "name: same\n" * (file != "c"))
    catalogue = read_catalogue(tmp_path / "configs")
    assert (list(catalogue.configs), list(catalogue.problems)) == (["c"], ["a.yaml", "b.yaml"])
