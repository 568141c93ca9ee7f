"""Opening a database, and copying the one table or query that a source names."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, TypeVar

from popmask.core.errors import InputError
from popmask.core.sections import validated
from popmask.tables.database.copying import Copy
from popmask.tables.database.duckdb import DuckDB
from popmask.tables.database.postgresql import PostgreSQL
from popmask.tables.database.snapshot import Snapshot
from popmask.tables.database.spec import Database, Selection
from popmask.tables.database.sqlite import SQLite
from popmask.tables.files import database_kind
from popmask.tables.reading import Reading

_Reading = TypeVar("_Reading", bound=Reading)
_KINDS: dict[str, type[Snapshot]] = {"postgresql": PostgreSQL, "sqlite": SQLite, "duckdb": DuckDB}


def require_database(database: Database) -> None:
    """What can be checked without connecting."""
    if not (find_spec("adbc_driver_manager") and find_spec(_KINDS[database.kind].driver)):
        raise InputError("A database needs popmask's database extra. In a checkout, run: pip install '.[database]'")
    database.require_file()


@contextmanager
def snapshot_of(database: Database, password: str | None = None) -> Iterator[Snapshot]:
    """The database as it is now, until the block ends. `password` is that of its block, which only a task can load."""
    require_database(database)
    with ExitStack() as cleanup:
        yield _KINDS[database.kind](database, password, cleanup)


def copy_selection(source: Selection, file: IO[bytes], password: str | None = None) -> Copy:
    with snapshot_of(source, password) as snapshot:
        return snapshot.copy(file, table=source.table, query=source.query)


def selection_digest(source: Selection, password: str | None = None) -> str:
    """Tells whether the rows have changed. It reads them all."""
    with Path(os.devnull).open("wb") as nowhere:
        return copy_selection(source, nowhere, password).digest


def with_kinds_of(copy: Copy, reading: _Reading) -> _Reading:
    return reading.model_copy(update={"types": copy.kinds | reading.types})


@contextmanager
def as_file(location: str, table: str | None, query: str | None, reading: Reading) -> Iterator[tuple[str, Reading]]:
    """A file and how to read it. For a database's address, that is a copy which lasts for the block."""
    if database_kind(location) is None and table is None and query is None:
        yield location, reading
        return
    source = validated(Selection, {"database": location, "table": table, "query": query})
    with tempfile.TemporaryDirectory(prefix="popmask-") as folder:
        with (path := Path(folder) / source.title).open("wb") as file:
            copy = copy_selection(source, file)
        yield str(path), with_kinds_of(copy, reading)
