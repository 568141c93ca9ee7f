"""A real PostgreSQL on loopback, and a way to fill a database of any kind."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pytest

USER, PASSWORD = "holder", "c0rrect h@rse/&#%+'é"


def pg_ctl():
    """Debian keeps it off the path."""
    found = shutil.which("pg_ctl") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), default=None)
    return found and Path(found).resolve()


@dataclass
class Server:
    port: int

    def url(self, database="postgres"):
        return f"postgresql://{USER}@127.0.0.1:{self.port}/{database}"


@contextmanager
def running_postgres(password=PASSWORD):
    if not pg_ctl():
        pytest.skip("PostgreSQL is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL will not run as root
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(password, encoding="utf-8")
        for path in (folder, f"{folder}/password") if user else ():
            shutil.chown(path, user)

        def control(*arguments):
            command = [pg_ctl(), "-D", f"{folder}/data", "-l", f"{folder}/log", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        control("initdb", "-o", f"-U {USER} -A scram-sha-256 --pwfile=password -E UTF8 --no-locale --no-sync")
        # Its own spelling of dates and times must not matter.
        control("start", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F -c TimeZone=Asia/Kolkata -c DateStyle=German")
        try:
            yield Server(port)
        finally:
            control("stop", "-m", "immediate")


@contextmanager
def writing(url):
    """A cursor of the database's owner."""
    kind, _, file = url.partition(":///")
    if kind == "sqlite":
        from adbc_driver_sqlite import dbapi
    elif kind == "duckdb":
        from adbc_driver_duckdb import dbapi
    else:
        from adbc_driver_postgresql import dbapi
    address = file or f"{url}?password={quote(PASSWORD, safe='')}"
    with dbapi.connect(address, autocommit=True) as connection, connection.cursor() as cursor:
        yield cursor


def execute(url, *statements):
    with writing(url) as cursor:
        for statement in statements:
            cursor.execute(statement)


def load(url, name, rows, mode="create"):
    with writing(url) as cursor:
        cursor.adbc_ingest(name, rows, mode)


@contextmanager
def breaking_off(server, after_bytes):
    """The server behind a relay, which drops a connection once the server has sent so much."""

    def pass_on(origin, destination, limit):
        with suppress(OSError):
            while limit > 0 and (block := origin.recv(min(limit, 65_536))):
                destination.sendall(block)
                limit -= len(block)
        for end in origin, destination:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def relay():
        with suppress(OSError):
            while True:
                client, behind = listener.accept()[0], socket.create_connection(("127.0.0.1", server.port))
                for direction in (client, behind, 2**40), (behind, client, after_bytes):
                    threading.Thread(target=pass_on, args=direction, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        yield Server(listener.getsockname()[1])
        listener.shutdown(socket.SHUT_RDWR)
