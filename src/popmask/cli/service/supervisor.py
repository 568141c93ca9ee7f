"""Starting the service's parts in order, watching them, and stopping them."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import uvicorn
from a2wsgi import WSGIMiddleware
from prefect import get_client
from prefect.exceptions import PrefectException
from prefect.settings import get_current_settings

from popmask.cli.service.addresses import DOWNLOAD_AUTH, Address, ReviewAddress
from popmask.cli.service.deployments import APPROVAL_POOL, CPU_POOL, GPU_POOL, deploy_releases
from popmask.cli.service.downloads import download_app
from popmask.cli.service.review.accounts import Accounts
from popmask.cli.service.review.launcher import Launcher
from popmask.cli.service.review.logins import Logins
from popmask.cli.service.review.site import review_app
from popmask.cli.service.worker import close_runs_of, worker_name
from popmask.core.errors import InputError, PopmaskError
from popmask.core.progress import progress
from popmask.flows.parts import Part
from popmask.flows.passwords import given_password, shared_with_commands, stored_password
from popmask.flows.server import PREFECT_AUTH, answers, configured_api, own_api, start_server
from popmask.release.catalogue import CONFIGS, OUT, Catalogue, config_files, read_catalogue
from popmask.release.links import DOWNLOAD_URL, REVIEW_URL
from popmask.release.store import Store
from popmask.tasks import remote

_START_SECONDS = 300
_WATCH_SECONDS = 2
_RUNS_AT_ONCE = {CPU_POOL: 4, APPROVAL_POOL: 4, GPU_POOL: 1}


@dataclass(frozen=True)
class Settings:
    configs: Path
    store: Store
    prefect: Address
    downloads: Address
    download_url: str | None
    review: ReviewAddress
    has_gpu_worker: bool


def service_home(store: Store) -> Path:
    """The owner-only folder on this machine for the logs, passwords and accounts of that store's service."""
    return (store.private if isinstance(store.private, Path) else get_current_settings().home) / ".service"


class Service:
    """Making one checks all that can be checked before anything starts. `stack` then stops it all."""

    def __init__(self, settings: Settings, stack: ExitStack, tell: Callable[[str], None]) -> None:
        self._settings, self._stack, self._tell = settings, stack, tell
        self._server: Part | None = None
        self._workers: dict[str, Part] = {}
        self._listener: socket.socket | None = None
        self._password = ""
        self.password_file: Path | None = None
        """Where the password of its own Prefect server is, unless the user gave one."""
        self._seen = self._config_state()
        self.catalogue = read_catalogue(settings.configs)
        self._report(self.catalogue)
        if not self.catalogue.configs:
            raise InputError(f"{settings.configs} holds no valid config. 'popmask init DATA' writes one.")

        configured, review_url = get_current_settings().api.url, settings.review.public_url()
        self._download_password = settings.downloads.credentials(DOWNLOAD_AUTH)
        if configured and configured.rstrip("/").replace("//localhost", "//127.0.0.1") != f"{settings.prefect.url}/api":
            stack.enter_context(configured_api())
            self.api_url = configured.rstrip("/")
        else:
            in_profile = given_password(get_current_settings().server.api.auth_string)
            self._password = settings.prefect.credentials(PREFECT_AUTH) or in_profile or ""
            self._listener = stack.enter_context(settings.prefect.claim("--port"))
            self.api_url = f"{settings.prefect.bound_to(self._listener).url}/api"
        self._download_listener = stack.enter_context(settings.downloads.claim("--download-port"))
        self.download_url = settings.download_url or settings.downloads.bound_to(self._download_listener).url
        self._review_listener = stack.enter_context(settings.review.claim())
        self.review_url = review_url or Address(settings.review.host, 0).bound_to(self._review_listener).url
        settings.store.require_writable()
        self.home = service_home(settings.store)
        self.home.mkdir(0o700, parents=True, exist_ok=True)
        self._accounts = Accounts(self.home)
        self.has_reviewers = bool(self._accounts.all())
        if self._listener:
            if not self._password:
                self.password_file = self.home / "password"
                self._password = stored_password(self.password_file)
                stack.enter_context(shared_with_commands(self.api_url, self._password))
            stack.enter_context(own_api(self.api_url, self._password))

    def start(self, stop: threading.Event) -> None:
        environment = self._environment()
        if self._listener:
            progress.info("Starting the Prefect server")
            log = self.home / "server.log"
            self._server = start_server(
                self._listener, self.api_url, self._password, environment, log, is_embedded=False
            )
            self._stack.callback(self._stop, [self._server])
            self._wait_until(lambda: answers(self.api_url), stop)
        progress.info("Deploying")
        with get_client(sync_client=True) as client:
            deploy_releases(client, self.catalogue)
        store = self._settings.store
        downloads = download_app(store.public, self._download_password, self.download_url)
        self._stack.enter_context(_serving(downloads, self._download_listener))
        site: Any = review_app(store, Logins(self._accounts), Launcher(), self.review_url, self.download_url)
        self._stack.enter_context(_serving(WSGIMiddleware(site), self._review_listener))
        progress.info("Starting the workers")
        self._stack.callback(self._stop_workers)
        for pool in [CPU_POOL, APPROVAL_POOL, *[GPU_POOL] * self._settings.has_gpu_worker]:
            arguments = ["popmask.cli.service.worker", pool, str(_RUNS_AT_ONCE[pool])]
            self._workers[pool] = Part(f"{pool} worker", arguments, environment, self.home / f"{pool}.log")

    def wait_for_workers(self, stop: threading.Event) -> None:
        def have_reported() -> bool:
            with get_client(sync_client=True) as client:
                return all(
                    worker_name(pool, part.id) in remote.live_workers(client, pool)
                    for pool, part in self._workers.items()
                )

        self._wait_until(have_reported, stop)

    def watch(self, stop: threading.Event) -> None:
        """Restart a worker that has died, and follow changes to the configs."""
        while not stop.wait(_WATCH_SECONDS):
            _require_alive(self._server)
            for pool, worker in [(pool, worker) for pool, worker in self._workers.items() if not worker.is_alive]:
                self._tell(f"The {worker.title} stopped, and is being started again. See {worker.log}.")
                worker.stop()
                close_runs_of(worker_name(pool, worker.id))
                worker.start()
            try:
                if (state := self._config_state()) != self._seen:
                    self._redeploy()
                    self._seen = state
            except (PopmaskError, OSError, PrefectException, httpx.HTTPError):
                continue  # a folder or server that is away for now is no reason to stop the runs

    def _redeploy(self) -> None:
        catalogue = read_catalogue(self._settings.configs)
        with get_client(sync_client=True) as client:
            deploy_releases(client, catalogue)
        self._report(catalogue)
        self._tell(f"The configs changed. Deployed: {', '.join(catalogue.configs) or 'none'}.")

    def _report(self, catalogue: Catalogue) -> None:
        for problem in catalogue.problems.values():
            self._tell(f"Not deployed: {problem}")
        for name, config in catalogue.configs.items():
            try:
                config.require_inputs()
            except InputError as error:
                self._tell(f"Runs of {name} will fail for now: {error}")

    def _config_state(self) -> list[tuple[Path, int]]:
        return [(file, file.stat().st_mtime_ns) for file in config_files(self._settings.configs) if file.exists()]

    def _environment(self) -> dict[str, str]:
        inherited = {key: value for key, value in os.environ.items() if key != "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"}
        defaults = {
            "PREFECT_HOME": str(self.home),
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.home / "ui"),
            "PREFECT_SERVER_UI_API_URL": "/api",
        }
        fixed = {
            "PREFECT_API_URL": self.api_url,
            CONFIGS: str(self._settings.configs.resolve()),
            OUT: str(self._settings.store.root),
            DOWNLOAD_URL: self.download_url,
            REVIEW_URL: self.review_url,
            remote.GPU_POOL: GPU_POOL,
        }
        if self._listener is None:
            del defaults["PREFECT_HOME"]  # the user's profile may hold that server's password
        if password := get_current_settings().api.auth_string:
            fixed["PREFECT_API_AUTH_STRING"] = password.get_secret_value()
        return defaults | inherited | fixed

    def _wait_until(self, is_ready: Callable[[], bool], stop: threading.Event) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            for part in self._server, *self._workers.values():
                _require_alive(part)
            if time.monotonic() > deadline:
                raise PopmaskError(f"The service did not start in {_START_SECONDS} s. See the logs in {self.home}.")
            if stop.wait(0.2):
                raise StoppedWhileStartingError

    def _stop_workers(self) -> None:
        self._stop(list(self._workers.values()))
        for pool, worker in self._workers.items():
            close_runs_of(worker_name(pool, worker.id))

    @staticmethod
    def _stop(parts: list[Part]) -> None:
        for part in parts:
            part.ask_to_stop()
        for part in parts:
            part.stop()


class StoppedWhileStartingError(Exception):
    pass


@contextmanager
def _serving(app: Any, listener: socket.socket) -> Iterator[None]:
    """Run an ASGI app in a thread."""
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=3, lifespan="off"))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _require_alive(part: Part | None) -> None:
    if part and not part.is_alive:
        hint = " Check that its database is reachable." * ("server" in part.title)
        raise PopmaskError(f"The {part.title} stopped.{hint} See {part.log}.")
