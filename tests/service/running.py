"""A real `popmask serve` on loopback, and ways to ask it things."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import psutil
import yaml

FINAL = {"COMPLETED", "FAILED", "CRASHED", "CANCELLED"}


def until(found, seconds=300):
    """The first true answer. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (answer := found()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.3)
    return answer


def write_config(folder, name, rows, data=None, **config):
    (folder / "configs").mkdir(exist_ok=True)
    rows.to_csv(folder / "draft.csv", index=False)
    (folder / "draft.csv").replace(folder / f"{name}.csv")
    data = {"source": f"../{name}.csv", "identifiers": ["id"], **(data or {})}
    content, path = {"data": data, "marking": {"marked": "weight"}, **config}, folder / f"configs/{name}.yaml"
    if not path.exists() or yaml.safe_load(path.read_text()) != content:
        path.write_text(yaml.safe_dump(content))
    return path


@contextmanager
def dead_proxy():
    """An environment whose web proxy refuses every connection."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield {"http_proxy": url, "https_proxy": url, "no_proxy": ""}


@contextmanager
def another_origin(folder, html):
    """The address of that page, on another port of loopback."""
    folder.mkdir()
    (folder / "index.html").write_text(html)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Service:
    def __init__(self, folder, process, password):
        self.folder, self.process = folder, process
        self.addresses = json.loads(process.stdout.readline())
        assert "ui" in self.addresses, self.addresses
        self.password = password or Path(self.addresses["password_file"]).read_text().strip()
        self.api = httpx.Client(base_url=self.addresses["api"], auth=tuple(self.password.split(":")), timeout=60)

    @property
    def notices(self):
        return (self.folder / "notices.txt").read_text()

    def ask(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def deployment(self, name):
        return self.api.get(f"deployments/name/{name}").json()

    def start(self, name, **parameters):
        return self.ask(f"deployments/{self.deployment(name)['id']}/create_flow_run", parameters=parameters)["id"]

    def state(self, flow_run):
        return self.api.get(f"flow_runs/{flow_run}").json()["state"]

    def ending(self, flow_run):
        until(lambda: self.state(flow_run)["type"] in FINAL)
        return self.state(flow_run)

    def runs_of(self, name):
        return self.ask("flow_runs/filter", deployments={"id": {"any_": [self.deployment(name)["id"]]}})

    def children(self, flow_run):
        return self.ask("flow_runs/filter", flow_runs={"parent_flow_run_id": {"any_": [flow_run]}})

    def processes(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def worker(self, pool):
        return next((p for p in self.processes() if is_running(p) and p.cmdline()[3:4] == [pool]), None)

    def versions(self, name):
        return sorted((self.folder / "out/public" / name).glob("*"))


def user_environment(folder):
    """With the default Prefect home, of a user who lives in that folder."""
    return {key: value for key, value in os.environ.items() if key != "PREFECT_HOME"} | {"HOME": str(folder)}


@contextmanager
def serving(folder, *options, **environment):
    command = [sys.executable, "-m", "popmask", "serve", "configs", "--port=0", "--download-port=0", "--json", *options]
    environment = user_environment(folder) | environment
    with (
        (folder / "notices.txt").open("w") as notices,
        subprocess.Popen(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=notices, text=True
        ) as process,
    ):
        try:
            yield Service(folder, process, environment.get("PREFECT_SERVER_API_AUTH_STRING"))
        finally:
            process.send_signal(signal.SIGTERM)
            process.communicate()
