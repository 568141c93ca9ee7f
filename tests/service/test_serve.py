import base64
import signal
import socket
import subprocess
import sys

import httpx
import pytest
from prefect.server.api.server import custom_internal_exception_handler
from prefect.settings import PREFECT_API_URL, temporary_settings
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route
from starlette.testclient import TestClient

from popmask.flows.prefect_server import Patient
from popmask.release.catalogue import read_catalogue
from tests.browser import browsing, needs_chromium
from tests.service.running import dead_proxy, is_running, serving, until, user_environment, write_config
from tests.service.ui import download_zip, log_in, open_artifact, open_form, submit

COMMAND = "from popmask.flows.server import prefect_api\nwith prefect_api(): pass"


@needs_chromium
def test_from_the_form_to_a_verified_download(tmp_path, survey, cli):
    marker = "MARKER-51c2"
    write_config(tmp_path, "job", survey[:600].replace({"male": marker}), methods=["swap", "resample"])
    write_config(tmp_path, "yearly", survey, schedule={"cron": "0 3 29 2 *", "timezone": "Asia/Tokyo"})
    write_config(tmp_path, "broken", survey, schedule="every day")
    with (
        dead_proxy() as proxy,
        serving(tmp_path, "--no-gpu-worker", **proxy) as service,
        browsing() as (page, requests),
    ):
        form = service.deployment("release/job")
        assert service.addresses["deployments"] == ["release/job", "release/yearly"]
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
        write_config(tmp_path, "yearly", survey)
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
    assert (b"gate-resample" in stored, marker.encode() in stored) == (True, False)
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
        closed.bind(("127.0.0.1", 0))
        assert "does not answer" in refusal(api=f"http://127.0.0.1:{closed.getsockname()[1]}/api")
    assert "Cannot write to" in refusal("--out", tmp_path / "job.csv")
    assert "is not a folder" in refusal(configs=tmp_path / "absent")
    assert "holds no valid config" in refusal(configs=tmp_path)

    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened without a password"))
    assert "Set POPMASK_DOWNLOAD_AUTH" in refusal("--download-host", "0.0.0.0")
    monkeypatch.setenv("POPMASK_DOWNLOAD_AUTH", "reader:")
    assert "USER:PASSWORD" in refusal("--host", "0.0.0.0")
    monkeypatch.setenv("POPMASK_DOWNLOAD_AUTH", "reader:word")
    assert "Set PREFECT_SERVER_API_AUTH_STRING" in refusal("--host", "0.0.0.0")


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
