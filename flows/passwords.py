"""The passwords of the Prefect servers that popmask starts, and how the same user's other commands find them."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import prefect.context
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_SERVER_API_AUTH_STRING, get_current_settings
from pydantic import SecretStr

from popmask.core.errors import InputError
from popmask.core.storage.access import close_to_others
from popmask.core.storage.locations import create, make_folder, write_text


def _new_password() -> str:
    return f"popmask:{secrets.token_hex(24)}"


PROCESS_PASSWORD = _new_password()
"""For a server that ends with this process."""


def stored_password(file: Path) -> str:
    """USER:PASSWORD from a file that is made on first use."""
    create(file, f"{_new_password()}\n")
    file.chmod(0o600)
    password = file.read_text(encoding="utf-8", errors="replace").strip()
    if not (password.isascii() and all(password.partition(":"))):
        raise InputError(f"{file} must hold USER:PASSWORD in ASCII. Delete it to have a new one made.")
    return password


def given_password(setting: SecretStr | None) -> str | None:
    """The value of one of Prefect's two settings, if the user set it."""
    password = setting.get_secret_value() if setting else None
    return None if password in ("", PROCESS_PASSWORD) else password


@contextmanager
def shared_with_commands(url: str, password: str) -> Iterator[None]:
    """Only while the server runs, so that whatever takes its port later is not sent the password."""
    file = _runtime_file(url)
    try:
        make_folder(file.parent)
        close_to_others(file.parent, "Set PREFECT_HOME to a folder on another file system")
        write_text(file, password)
    except OSError as error:
        raise InputError(f"Cannot write to {file.parent}: {error.strerror}. Set PREFECT_HOME.") from None
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def shared_password(url: str) -> str | None:
    """That of the server which this user is running at a loopback address."""
    file = _runtime_file(url)
    return file.read_text(encoding="utf-8") if file.is_file() else None


def _runtime_file(url: str) -> Path:
    address = httpx.URL(url)
    host = "127.0.0.1" if address.host == "localhost" else address.host
    return get_current_settings().home / "popmask-servers" / f"{host}-{address.port}"


def guard_temporary_server() -> None:
    """Give a password to the server that Prefect starts for a user's own flow, where nothing else is configured."""
    root = prefect.context.GLOBAL_SETTINGS_CONTEXT
    api = root.settings.api
    if not (api.url or api.key or api.auth_string or root.settings.server.api.auth_string):
        settings = root.settings.copy_with_update(
            {PREFECT_API_AUTH_STRING: PROCESS_PASSWORD, PREFECT_SERVER_API_AUTH_STRING: PROCESS_PASSWORD}
        )
        prefect.context.GLOBAL_SETTINGS_CONTEXT = root.model_copy(update={"settings": settings})
