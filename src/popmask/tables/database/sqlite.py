"""SQLite, where any column can hold any kind of value, and a declared type is only a wish."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from popmask.core.errors import InputError, PopmaskError, TransientError
from popmask.tables.database.copying import LOCAL_TIME, ZONED_TIME, Column, decimal_types
from popmask.tables.database.snapshot import ForeignKey, Keys, Snapshot, no_table, not_read
from popmask.tables.database.sql import quoted_name, table_name

_EXAMPLES = {"INTEGER": "0", "REAL": "0.0", "TEXT": "''", "BLOB": "x''"}
_REASONS = {
    "no such column": "a column does not exist",
    "no such function": "a function does not exist",
    "syntax error": "a syntax error",
}


class SQLite(Snapshot):
    driver = "adbc_driver_sqlite"

    def _connect(self, password: str | None, cleanup: ExitStack) -> Any:
        from adbc_driver_sqlite import dbapi

        file = Path(str(self._database.file)).expanduser().resolve()
        return dbapi.connect(f"{file.as_uri()}?mode=ro", autocommit=True)

    def _begin(self) -> None:
        # It is the first read that fixes the snapshot.
        for statement in "PRAGMA busy_timeout = 5000", "BEGIN", "SELECT count(*) FROM sqlite_master":
            self._run(statement)

    def _cursor(self) -> Any:
        return self._connection.cursor(adbc_stmt_kwargs={"adbc.sqlite.query.batch_rows": "8192"})

    def _declared(self, select: str) -> dict[str, str]:
        """Each column's declared type, which for a query only a view shows. The view is not in the file."""
        self._run("DROP VIEW IF EXISTS temp.popmask_view")
        self._run(f"CREATE TEMP VIEW popmask_view AS {select}")
        return dict(self._run("SELECT name, upper(type) FROM pragma_table_info('popmask_view', 'temp') ORDER BY cid"))

    def _names(self, select: str) -> list[str]:
        names = list(self._declared(select))  # in which a second id is id:1
        return [stem if (stem := re.sub(r":\d+$", "", name)) in names else name for name in names]

    def _columns(self, rows: str) -> list[Column]:
        declared = self._declared(f"SELECT * FROM {rows}")
        census = ", ".join(f"coalesce(group_concat(DISTINCT typeof({quoted_name(name)})), '')" for name in declared)
        (held,) = self._run(f"SELECT {census} FROM {rows}")
        return [
            _column(name, declared[name], {*classes.split(",")} - {"null", ""})
            for name, classes in zip(declared, held, strict=True)
        ]

    def _batches(self, rows: str, columns: list[Column], order: list[Column]) -> Iterator[pa.RecordBatch]:
        """The driver takes the types from its first batch, so a made-up row with no NULL goes before the others."""
        examples = ", ".join(_EXAMPLES[column.sql.rpartition(" AS ")[2][:-1]] for column in columns)
        places = {column.name: place for place, column in enumerate(columns, 2)}
        batches = self._stream(
            f"SELECT 0, {examples} UNION ALL SELECT 1, {', '.join(column.sql for column in columns)} FROM {rows}"
            f" ORDER BY 1, {', '.join(f'{places[column.name]} COLLATE BINARY' for column in order)}"
        )
        for number, batch in enumerate(batches):
            yield batch.remove_column(0)[0 if number else 1 :]

    def _keys(self, table: list[str]) -> Keys:
        def primary(name: str) -> tuple[str, ...]:
            return tuple(
                key for (key,) in self._run("SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk", name)
            )

        listed = (
            """SELECT id, "table", "from", coalesce("to", '') FROM pragma_foreign_key_list(?) ORDER BY id DESC, seq"""
        )
        foreign = []
        for (_, other), pairs in groupby(self._run(listed, table[-1]), lambda row: row[:2]):
            own, theirs = zip(*(pair[2:] for pair in pairs), strict=True)
            foreign.append(ForeignKey(own, table_name(other), theirs if all(theirs) else primary(other)))
        return Keys(primary(table[-1]), tuple(foreign))

    def _problem(self, message: str, title: str) -> PopmaskError:
        file = Path(str(self._database.file)).name
        if "no such table" in message:
            return no_table(title)
        if "is locked" in message:
            return TransientError(f"{file} is locked by a program that writes to it. Run again when that is done.")
        if title == "the database" or "disk image is malformed" in message:
            return InputError(f"{file} is not a whole SQLite database, or may not be read.")
        return not_read(title, next((reason for words, reason in _REASONS.items() if words in message), "an error"))


def _column(name: str, declared: str, classes: set[str]) -> Column:
    """`classes` are the kinds of value that it holds."""
    own = quoted_name(name)

    def stored(kind: str, *types: pa.DataType) -> Column:
        return Column(name, f"CAST({own} AS {kind})", types)

    if "blob" in classes:
        return stored("BLOB")
    if "BOOL" in declared:
        return stored("TEXT", pa.bool_())
    if re.match("DATE|TIMESTAMP", declared) and ("text" in classes or not classes):  # numbers have no known epoch
        return stored("TEXT", *[pa.date32()] * (declared == "DATE"), LOCAL_TIME, ZONED_TIME)
    if size := re.match(r"(?:DECIMAL|NUMERIC) *\( *(\d+) *(?:, *(\d+) *)?\)", declared):
        return stored("TEXT", *decimal_types(int(size[1]), int(size[2] or 0)), pa.float64())
    if "text" in classes:
        is_numeric = len(classes) > 1 or re.search(r"INT\b|INTEGER|REAL|FLOA|DOUB", declared)
        # Among numbers, a word is a stray or a code for no answer, as in a file.
        return stored("TEXT", pa.float64() if "real" in classes else pa.int64()) if is_numeric else stored("TEXT")
    if "real" in classes or re.search("REAL|FLOA|DOUB", declared):
        return stored("REAL")
    return stored("INTEGER" if classes or "INT" in declared else "TEXT")
