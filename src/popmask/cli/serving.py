"""The commands that keep running: serve and worker."""

import signal
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from popmask.cli.output import Output
from popmask.cli.service.addresses import Address
from popmask.cli.service.deployments import GPU_POOL
from popmask.cli.service.supervisor import Service, Settings, StoppedWhileStartingError
from popmask.cli.service.worker import device_notice, joined, work
from popmask.core.errors import InputError
from popmask.release.store import Store


def serve(
    configs: Path, out: str, prefect: Address, downloads: Address, url: str | None, gpu_worker: bool, output: Output
) -> None:
    if url and not url.startswith(("http://", "https://")):
        raise InputError("--download-url must start with http:// or https://.")
    settings = Settings(configs, Store.at(out), prefect, downloads, url and url.rstrip("/"), gpu_worker)
    stop = threading.Event()
    with ExitStack() as stack, suppress(StoppedWhileStartingError):
        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, number, signal.signal(number, lambda *_: stop.set()))
        service = Service(settings, stack, output.notice)
        output.flush_warnings()
        service.start(stop)
        notices = [device_notice(GPU_POOL)] if gpu_worker else []
        service.wait_for_workers(stop)
        _announce(service, notices, output)
        service.watch(stop)
        output.progress("Stopping")
    output.say("Stopped.")


def _announce(service: Service, notices: list[str], output: Output) -> None:
    configs, ui = service.catalogue.configs, service.api_url.removesuffix("/api")
    output.say(
        *(f"Deployed release/{name}" + f" ({each.schedule})" * bool(each.schedule) for name, each in configs.items()),
        *notices,
        "",
        f"Prefect UI:  {ui}",
        *[f"Password:    in {service.password_file} (log in with the whole line)"] * bool(service.password_file),
        f"Prefect API: {service.api_url}",
        f"Downloads:   {service.download_url}",
        f"Logs:        {service.home}",
        "Ready. Ctrl-C stops it all.",
    )
    deployments = [f"release/{name}" for name in configs]
    addresses = {"ui": ui, "api": service.api_url, "downloads": service.download_url}
    password_file = service.password_file and str(service.password_file)
    output.announce({**addresses, "deployments": deployments, "password_file": password_file})


def run_worker(pool: str, limit: int, output: Output) -> None:
    with joined(pool):
        output.say(device_notice(pool), "Ready. Ctrl-C stops it.")
        output.announce({"pool": pool})
        work(pool, limit)
