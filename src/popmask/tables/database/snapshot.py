"""A database as it stood at one moment: what every kind offers, and what each must supply."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import IO, Any, ClassVar

import pyarrow as pa

from popmask.core.errors import InputError, PopmaskError
from popmask.tables.database.copying import Column, Copy, write_copy
from popmask.tables.database.spec import Database
from popmask.tables.database.sql import parts_of, quoted_name, single_select
from popmask.tables.names import require_distinct


@dataclass(frozen=True)
class ForeignKey:
    columns: tuple[str, ...]
    table: str
    """The table that it refers to, as `Snapshot.copy` takes it."""
    references: tuple[str, ...]


@dataclass(frozen=True)
class Keys:
    primary: tuple[str, ...] = ()
    foreign: tuple[ForeignKey, ...] = ()


class Snapshot(ABC):
    """One read-only transaction, so that all the tables that are read from it agree with each other."""

    driver: ClassVar[str]
    """The module that the kind needs."""

    def __init__(self, database: Database, password: str | None, cleanup: ExitStack) -> None:
        self._database = database
        with self._explained("the database"):
            self._connection = cleanup.enter_context(self._connect(password, cleanup))
            self._begin()

    def keys(self, table: str) -> Keys:
        """The keys that a table declares. A view has none."""
        with self._explained(table):
            self._run(f"SELECT 1 FROM {quoted_name(*parts_of(table))} LIMIT 0")
            return self._keys(parts_of(table))

    def copy(self, file: IO[bytes], *, table: str | None = None, query: str | None = None) -> Copy:
        """Write a table, or a query's result, as Parquet.

        A database keeps rows in no fixed order, so they are sorted by the primary key and then by every column.
        """
        title = table or "the query"
        select = f"SELECT * FROM {quoted_name(*parts_of(table))}" if table else single_select(str(query))
        primary = self.keys(table).primary if table else ()
        with self._explained(title):
            require_distinct(self._names(select), title)
            # Whatever the query is, it runs only as a subquery, where no statement that writes can stand.
            columns = self._columns(rows := f"(\n{select}\n) AS popmask_rows")
        order = sorted(columns, key=lambda column: (*primary, column.name).index(column.name))
        return write_copy(self._guarded_batches(rows, columns, order, title), columns, file, title)

    def _guarded_batches(
        self, rows: str, columns: list[Column], order: list[Column], title: str
    ) -> Iterator[pa.RecordBatch]:
        """A generator, so that a full disk is not blamed on the database."""
        with self._explained(title):
            yield from self._batches(rows, columns, order)
            self._run("SELECT 1")  # a stream that broke off must not pass for the whole table

    def _batches(self, rows: str, columns: list[Column], order: list[Column]) -> Iterator[pa.RecordBatch]:
        values = ", ".join(f"{column.sql} AS popmask_{at}" for at, column in enumerate(columns))
        return self._stream(f"SELECT {values} FROM {rows} ORDER BY {', '.join(c.order or c.sql for c in order)}")

    def _stream(self, statement: str) -> Iterator[pa.RecordBatch]:
        with self._cursor() as cursor:
            cursor.execute(statement)
            yield from cursor.fetch_record_batch()

    def _cursor(self) -> Any:
        return self._connection.cursor()

    def _run(self, statement: str, *values: object) -> list[tuple[Any, ...]]:
        with self._cursor() as cursor:
            cursor.execute(statement, values or None)
            return list(cursor.fetchall())

    @contextmanager
    def _explained(self, title: str) -> Iterator[None]:
        """A driver's message may quote a cell, the query or the password, so only its kind is told."""
        from adbc_driver_manager import Error

        try:
            yield
        except MemoryError:
            raise
        except (Error, pa.ArrowException, OSError, UnicodeError) as error:
            raise self._problem(str(error), title) from None

    @abstractmethod
    def _connect(self, password: str | None, cleanup: ExitStack) -> Any:
        """A DB-API connection in autocommit mode."""

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _names(self, select: str) -> Sequence[str]:
        """The statement's column names, with any repeats. The database checks here that it is one whole query."""

    @abstractmethod
    def _columns(self, rows: str) -> list[Column]:
        """How to fetch each column of a FROM clause."""

    @abstractmethod
    def _keys(self, table: list[str]) -> Keys: ...

    @abstractmethod
    def _problem(self, message: str, title: str) -> PopmaskError:
        """The error to raise for a driver's message."""


def no_table(title: str) -> InputError:
    named = "a table that the query names" if title == "the query" else f"the table '{title}'"
    return InputError(f"The database does not have {named}. Check its spelling, letter case and schema.")


def not_read(title: str, reason: str) -> InputError:
    return InputError(
        f"The database could not read {title}: {reason}. Its own message may quote a cell, so try it in its own client."
    )
