import json
import os
import subprocess
import sys

import httpx
import prefect.context
import pytest
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings
from starlette.responses import Response
from starlette.testclient import TestClient
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from popmask import InputError
from popmask.flows import passwords, server
from popmask.flows.prefect_server import SameOrigin
from tests.service.running import dead_proxy

FOREIGN = "http://example.test"


def test_the_embedded_server_refuses_strangers_and_other_origins(prefect_server):
    settings = get_current_settings().api
    url, login = settings.url, tuple(settings.auth_string.get_secret_value().split(":"))
    with httpx.Client(base_url=url, auth=login, trust_env=False) as api:
        for origin in FOREIGN, "null":
            assert api.post("flows/", content='{"name": "planted"}', headers={"Origin": origin}).status_code == 403
        for headers in {}, {"Origin": FOREIGN, "Host": "example.test"}:
            assert api.post("flows/", json={"name": "planted"}, headers=headers, auth=None).status_code == 401
        assert api.get("flows/name/planted").status_code == 404
        assert api.post("flows/filter", headers={"Origin": url.removesuffix("/api")}).status_code == 200
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws{url[4:]}/events/out", origin=FOREIGN, subprotocols=["prefect"], proxy=None)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "localhost:9", "Origin": "http://localhost:8"}, 403),
        ({"Host": "localhost", "Origin": "https://trusted.test"}, 200),
        ({"Host": "service:4200"}, 200),
        ({"Host": "service:4200", "Origin": FOREIGN}, 403),
        ({"Host": "service:4200", "Origin": "https://front.test", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "service:4200", "Origin": "https://front.test", "X-Forwarded-Host": "front.test"}, 200),
    ],
)
def test_tunnels_proxies_and_trusted_pages_still_reach_the_api(headers, status):
    app = SameOrigin(Response(), ["https://trusted.test"])
    assert TestClient(app).post("/", headers=headers).status_code == status


PROGRAM = """
import json, os, httpx
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from popmask.flows.server import public_flow

@public_flow
def address():
    return get_current_settings().api.url

url = address()
with temporary_settings({PREFECT_API_URL: url}):
    assert address() == url
print(json.dumps([httpx.post(f"{url}/flows/filter", auth=login).status_code for login in (None, ("staff", "word"))]))
"""


@pytest.mark.drill
def test_a_flow_runs_behind_a_proxy_with_only_the_password_of_the_server(prefect_server):
    with dead_proxy() as proxy:
        environment = os.environ | proxy | {"PREFECT_SERVER_API_AUTH_STRING": "staff:word"}
        result = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert json.loads(result.stdout or "null") == [401, 200], result.stderr


USER_FLOWS = """
import json, httpx
from prefect import flow, get_client
from popmask.flows.server import embedded_server, public_flow

def look():
    url = get_client(sync_client=True).api_url
    return str(url).rstrip("/"), httpx.post(url.join("flows/filter")).status_code

ours = public_flow(look)

@flow
def parent():
    return ours()

print(json.dumps([ours.with_options(name="renamed")() == (embedded_server()[1], 401), parent()[1]]))
"""

LATE_IMPORT = """
from prefect import flow

@flow
def parent():
    from popmask.flows.server import public_flow
    public_flow(lambda: print("It ran."))()

parent()
"""


def run_program(text, **environment):
    environment = os.environ | {"PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180"} | environment
    return subprocess.run([sys.executable, "-c", text], env=environment, capture_output=True, text=True)


@pytest.mark.drill
def test_a_flow_with_other_options_and_a_parent_flow_get_a_password(prefect_server):
    result = run_program(USER_FLOWS)
    assert json.loads(result.stdout or "null") == [True, 401], result.stderr


@pytest.mark.drill
def test_a_parent_flow_whose_server_is_open_already_is_stopped(prefect_server):
    assert "Import popmask's flow before any flow starts" in run_program(LATE_IMPORT).stderr
    both = dict.fromkeys(["PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING"], "staff:word")
    assert run_program(LATE_IMPORT, **both).stdout == "It ran.\n"


def test_other_options_keep_the_server_and_prefects_own_gets_a_password(prefect_server):
    def password():
        return get_current_settings().api.auth_string.get_secret_value()

    flow, shared = server.public_flow(password).with_options(name="renamed"), password()
    with temporary_settings({PREFECT_API_AUTH_STRING: None}):
        assert flow() == shared
    root = prefect.context.GLOBAL_SETTINGS_CONTEXT.settings.to_environment_variables(exclude_unset=True)
    assert root["PREFECT_SERVER_API_AUTH_STRING"] == root["PREFECT_API_AUTH_STRING"] == passwords.PROCESS_PASSWORD


def test_a_password_is_made_once_and_kept_for_its_owner(tmp_path):
    first = passwords.stored_password(file := tmp_path / "password")
    file.chmod(0o644)
    assert (passwords.stored_password(file), file.stat().st_mode & 0o777) == (first, 0o600)
    assert passwords.stored_password(tmp_path / "other") != first
    file.write_text("\n")
    with pytest.raises(InputError, match="Delete it"):
        passwords.stored_password(file)


def test_a_password_goes_only_to_its_own_server_while_that_runs(monkeypatch):
    sent = []
    monkeypatch.setattr(server, "_require_answer", lambda _: sent.append(PREFECT_API_AUTH_STRING.value()))

    def sent_to(address, given=passwords.PROCESS_PASSWORD):
        settings = {PREFECT_API_URL: f"http://{address}/api", PREFECT_API_AUTH_STRING: given}
        with temporary_settings(settings), server.configured_api():
            return sent[-1]

    with passwords.shared_with_commands("http://127.0.0.1:9/api", "made:word"):
        assert sent_to("127.0.0.1:9") == sent_to("localhost:9") == "made:word"
        assert sent_to("127.0.0.1:9", "given:word") == "given:word"
        assert sent_to("127.0.0.1:8") is sent_to("example.test:9") is None
    assert sent_to("127.0.0.1:9") is None


def test_a_proxy_in_the_way_of_another_host_is_named(cli, monkeypatch):
    monkeypatch.setattr(server, "is_loopback", lambda _: False)
    with dead_proxy() as proxy, temporary_settings({PREFECT_API_URL: f"{proxy['http_proxy']}/api"}):
        for name, value in proxy.items():
            monkeypatch.setenv(name, value)
        result = cli("worker")
    assert (result.exit_code, "add 127.0.0.1 to no_proxy" in result.stderr) == (2, True)
