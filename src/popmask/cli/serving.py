"""The service's commands: serve, worker and reviewers."""

import shlex
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import typer

from popmask.cli.output import Output
from popmask.cli.service.addresses import Address, ReviewAddress
from popmask.cli.service.deployments import GPU_POOL
from popmask.cli.service.review.accounts import Accounts
from popmask.cli.service.supervisor import Service, Settings, StoppedWhileStartingError, service_home
from popmask.cli.service.worker import device_notice, joined, work
from popmask.core.errors import InputError
from popmask.release.store import Store


def serve(
    configs: Path,
    out: str,
    prefect: Address,
    downloads: Address,
    url: str | None,
    review: ReviewAddress,
    gpu_worker: bool,
    output: Output,
) -> None:
    if url and not url.startswith(("http://", "https://")):
        raise InputError("--download-url must start with http:// or https://.")
    settings = Settings(configs, Store.at(out), prefect, downloads, url and url.rstrip("/"), review, gpu_worker)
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
        _announce(service, settings.store, notices, output)
        service.watch(stop)
        output.progress("Stopping")
    output.say("Stopped.")


def _announce(service: Service, store: Store, notices: list[str], output: Output) -> None:
    configs, ui = service.catalogue.configs, service.api_url.removesuffix("/api")
    add_account = (
        None if service.has_reviewers else f"popmask reviewers --add NAME --out {shlex.quote(str(store.root))}"
    )
    output.say(
        *(f"Deployed release/{name}" + f" ({each.schedule})" * bool(each.schedule) for name, each in configs.items()),
        *notices,
        "",
        f"Prefect UI:  {ui}",
        *[f"Password:    in {service.password_file} (log in with the whole line)"] * bool(service.password_file),
        f"Prefect API: {service.api_url}",
        f"Review site: {service.review_url}",
        *[f"             It has no account yet. In another terminal: {add_account}"] * bool(add_account),
        f"Downloads:   {service.download_url}",
        f"Logs:        {service.home}",
        "Ready. Ctrl-C stops it all.",
    )
    deployments = [f"release/{name}" for name in configs]
    addresses = {"ui": ui, "api": service.api_url, "downloads": service.download_url, "review": service.review_url}
    password_file = service.password_file and str(service.password_file)
    output.announce({**addresses, "deployments": deployments, "password_file": password_file})


def run_worker(pool: str, limit: int, output: Output) -> None:
    with joined(pool):
        output.say(device_notice(pool), "Ready. Ctrl-C stops it.")
        output.announce({"pool": pool})
        work(pool, limit)


def manage_reviewers(out: str, add: str | None, remove: str | None, output: Output) -> None:
    if add is not None and remove is not None:
        raise InputError("Give only one of --add and --remove.")
    store = Store.at(out)
    accounts = Accounts(service_home(store))
    if add is not None:
        store.require_writable()
        verb = "Changed the password of" if accounts.find(add) else "Added"
        output.say(f"{verb} {accounts.set_password(add, _new_password()).name}.")
    elif remove is not None:
        output.say(f"Removed {accounts.remove(remove).name}.")
    names = [account.name for account in accounts.all()]
    output.facts |= {"reviewers": names, "file": accounts.file}
    output.say(f"Accounts in {accounts.file}: {', '.join(names) or 'none'}.")


def _new_password() -> str:
    """Never an argument, which other users of the machine could see."""
    if not sys.stdin.isatty():
        return sys.stdin.readline().rstrip("\r\n")
    try:
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    except typer.Abort:
        raise KeyboardInterrupt from None
