"""DuckDB, shut off from every other file, from extensions and from the network."""

import json
import re
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa

from popmask.core.errors import InputError, PopmaskError, TransientError
from popmask.tables.database.copying import ANY_NUMBER, LOCAL_TIME, ZONED_TIME, Column
from popmask.tables.database.snapshot import ForeignKey, Keys, Snapshot, no_table, not_read
from popmask.tables.database.sql import SEVERAL, quoted_name, table_name

_SETTINGS = {
    "access_mode": "READ_ONLY",
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
    "memory_limit": "1GB",  # beyond which it sorts on the disk
    "threads": "2",  # each of which needs a share of that
}
_NUMBER = r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE"
_NATIVE = rf"BOOLEAN|BLOB|DECIMAL\([\d, ]+\)|({_NUMBER})(\[\d*])*"
# As text, since Arrow would get `infinity` as some real date.
_CAST = {
    "DATE": [pa.date32()],
    "TIMESTAMP WITH TIME ZONE": [ZONED_TIME],
    "TIMESTAMP_NS": [pa.timestamp("ns")],
    **{name: [LOCAL_TIME] for name in ("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS")},
    **dict.fromkeys(("HUGEINT", "UHUGEINT", "BIGNUM", "VARINT"), ANY_NUMBER),
}
_KEYS = """
SELECT constraint_type, constraint_column_names, schema_name, referenced_table, referenced_column_names
FROM duckdb_constraints()
WHERE database_name = current_database() AND lower(schema_name) = lower(?) AND lower(table_name) = lower(?)
ORDER BY constraint_index
"""
_REASONS = {
    "Permission Error": "it reaches outside the database's own file, which popmask does not allow",
    "extension": "it needs an extension, which popmask does not load",
    "read-only": "it writes, and popmask only reads",
    "Parser Error": "a syntax error",
    "Binder Error": "a column does not exist, or has the wrong type",
    "Conversion Error": "a value does not fit a type",
    "Out of Memory": "it needs more than 1 GB of memory",
}


class DuckDB(Snapshot):
    driver = "adbc_driver_duckdb"

    def _connect(self, password: str | None, cleanup: ExitStack) -> Any:
        from adbc_driver_duckdb import driver_path
        from adbc_driver_manager import dbapi

        # By default it would spill rows into a folder beside the file.
        spill = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="popmask-"))
        file = Path(str(self._database.file)).expanduser().resolve()
        settings = {"path": str(file), "temp_directory": spill, **_SETTINGS}
        return dbapi.connect(driver_path(), entrypoint="duckdb_adbc_init", db_kwargs=settings, autocommit=True)

    def _begin(self) -> None:
        # Not among the first settings, where it would bar the choice of a temp_directory.
        for statement in "SET enable_external_access = false", "SET TimeZone = 'UTC'", "BEGIN TRANSACTION READ ONLY":
            self._run(statement)

    def _names(self, select: str) -> list[str]:
        # The driver runs every statement in a text, so DuckDB's own parser must first find just one SELECT in it.
        parsed = json.loads(self._run("SELECT json_serialize_sql(?::VARCHAR)", select)[0][0])
        if parsed["error"]:
            raise not_read("the query", "a syntax error, or a statement that is no SELECT")
        if len(parsed["statements"]) != 1:
            raise InputError(f"The database refused it: {SEVERAL}")
        return [name for name, *_ in self._run(f"DESCRIBE {select}")]

    def _columns(self, rows: str) -> list[Column]:
        return [self._column(name, kind, rows) for name, kind, *_ in self._run(f"DESCRIBE SELECT * FROM {rows}")]

    def _column(self, name: str, kind: str, rows: str) -> Column:
        own = quoted_name(name)
        text = f"{own}::VARCHAR"
        as_bytes = f"encode({text})"  # to sort by, since under a collation different texts can tie
        if re.fullmatch(_NATIVE, kind):
            return Column(name, own)
        if kind in _CAST:
            return Column(name, text, _CAST[kind], own)
        if re.fullmatch(r"(?s)JSON|VARIANT|(STRUCT|MAP|UNION)\(.*|.*]", kind):
            return Column(name, as_bytes)  # which are refused if they are used, as a file's nested columns are
        levels = []
        if kind.startswith("ENUM("):
            ((levels,),) = self._run(f"SELECT enum_range(any_value({own})) FROM (SELECT * FROM {rows} LIMIT 0)")
        return Column(name, text, order=as_bytes, levels=levels)

    def _keys(self, table: list[str]) -> Keys:
        found = self._run(_KEYS, *["main", *table][-2:])
        return Keys(
            next((tuple(own) for kind, own, *_ in found if kind == "PRIMARY KEY"), ()),
            tuple(
                ForeignKey(tuple(own), table_name(schema, other), tuple(theirs))
                for kind, own, schema, other, theirs in found
                if kind == "FOREIGN KEY"
            ),
        )

    def _problem(self, message: str, title: str) -> PopmaskError:
        file = Path(str(self._database.file)).name
        if title == "the database":
            if re.search("Could not set lock|different configuration|already attached", message):
                return TransientError(f"{file} is open in another program. Close it there, and run again.")
            return InputError(f"{file} is not a whole DuckDB database, is from a newer DuckDB, or may not be read.")
        first = message.partition("\n")[0]  # the others repeat the query
        if "Catalog Error: Table with name" in first:
            return no_table(title)
        return not_read(title, next((reason for words, reason in _REASONS.items() if words in first), "an error"))
