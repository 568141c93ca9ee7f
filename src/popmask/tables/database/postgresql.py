"""PostgreSQL."""

import os
import re
from contextlib import ExitStack
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import pyarrow as pa

from popmask.core.errors import InputError, PopmaskError, TransientError
from popmask.tables.database.copying import ANY_NUMBER, LOCAL_TIME, ZONED_TIME, Column, decimal_types
from popmask.tables.database.snapshot import ForeignKey, Keys, Snapshot, no_table, not_read
from popmask.tables.database.sql import SEVERAL, quoted_name, table_name

# With these, a server that has vanished is given up after about two minutes.
_OPTIONS = {
    "connect_timeout": "20", "keepalives_idle": "60", "keepalives_interval": "10", "keepalives_count": "6",
    "application_name": "popmask", "client_encoding": "UTF8",
}  # fmt: skip
_NATIVE = {"bool", "int2", "int4", "int8", "float4", "float8", "bytea", "_int2", "_int4", "_int8", "_float4", "_float8"}
# As text, since the driver turns `infinity` into some real date.
_TIMES = {"date": pa.date32(), "timestamp": LOCAL_TIME, "timestamptz": ZONED_TIME}
_TYPE = """
WITH RECURSIVE chain(oid) AS (
    SELECT $1::bigint::oid UNION ALL SELECT typbasetype FROM pg_type JOIN chain USING (oid) WHERE typtype = 'd'
)
SELECT typname::text, typcategory::text,
    ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = chain.oid ORDER BY enumsortorder)
FROM chain JOIN pg_type USING (oid) WHERE typtype <> 'd'
"""
_KEYS = """
SELECT contype::text, nspname::text, relname::text,
    ARRAY(SELECT attname::text FROM unnest(conkey) WITH ORDINALITY AS k(n, place)
          JOIN pg_attribute ON attrelid = conrelid AND attnum = n ORDER BY place),
    ARRAY(SELECT attname::text FROM unnest(confkey) WITH ORDINALITY AS k(n, place)
          JOIN pg_attribute ON attrelid = confrelid AND attnum = n ORDER BY place)
FROM pg_constraint AS own
LEFT JOIN pg_class AS other ON other.oid = confrelid LEFT JOIN pg_namespace AS space ON space.oid = relnamespace
WHERE conrelid = $1::text::regclass AND contype IN ('p', 'f')
    -- A key to a partitioned table is listed again for each partition.
    AND NOT EXISTS (SELECT FROM pg_constraint WHERE oid = own.conparentid AND conrelid = own.conrelid)
ORDER BY conname
"""
# The driver gives no SQLSTATE for an error among the rows.
_STATES = {"read-only transaction": "25006", "conflict with recovery": "40001", "canceling statement": "57014"}
_REASONS = {
    "42501": "the user lacks a privilege",
    "42601": "a syntax error",
    "42703": "a column does not exist",
    "42883": "a function or operator does not exist for those types",
    "57014": "it was cancelled, or passed statement_timeout",
    "22": "a value does not fit an operation or a type",
    "53": "the server ran out of memory or disk space",
}


class PostgreSQL(Snapshot):
    driver = "adbc_driver_postgresql"

    def _connect(self, password: str | None, cleanup: ExitStack) -> Any:
        from adbc_driver_postgresql import dbapi

        variable = self._database.password_env
        if variable and not (password := os.environ.get(variable)):
            raise InputError(f"The environment has no {variable}, which is to hold the database's password.")
        address, _, given = self._database.database.partition("?")
        options = _OPTIONS | dict(parse_qsl(given)) | ({"password": password} if password else {})
        return dbapi.connect(f"{address}?{urlencode(options, quote_via=quote)}", autocommit=True)

    def _begin(self) -> None:
        with self._cursor() as cursor:
            cursor.executescript("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        # The first query fixes the snapshot. The settings fix the spelling of values, whatever the server's are.
        self._run(
            "SELECT set_config('TimeZone', 'UTC', true), set_config('DateStyle', 'ISO', true),"
            " set_config('IntervalStyle', 'iso_8601', true), set_config('extra_float_digits', '3', true)"
        )

    def _schema(self, select: str) -> pa.Schema:
        with self._cursor() as cursor:
            return cursor.adbc_execute_schema(select)

    def _names(self, select: str) -> list[str]:
        return list(self._schema(select).names)

    def _columns(self, rows: str) -> list[Column]:
        schema = self._schema(f"SELECT * FROM {rows}")
        listed = ", ".join(f"pg_typeof({quoted_name(name)})::oid::bigint" for name in schema.names)
        nulls = f"(SELECT) AS one_row LEFT JOIN (SELECT * FROM {rows} LIMIT 0) AS no_rows ON true"
        ((types,),) = self._run(f"SELECT ARRAY[{listed}]::bigint[] FROM {nulls}")
        described = {oid: self._run(_TYPE, oid)[0] for oid in set(types)}
        return [_column(field, *described[oid]) for field, oid in zip(schema, types, strict=True)]

    def _keys(self, table: list[str]) -> Keys:
        found = self._run(_KEYS, quoted_name(*table))
        return Keys(
            next((tuple(own) for kind, _, _, own, _ in found if kind == "p"), ()),
            tuple(
                ForeignKey(tuple(own), table_name(schema, other), tuple(theirs))
                for kind, schema, other, own, theirs in found
                if kind == "f"
            ),
        )

    def _problem(self, message: str, title: str) -> PopmaskError:
        if "Failed to connect" in message.partition("\n")[0] and title == "the database":
            return self._refusal(message)
        state = (re.findall(r"SQLSTATE: (\w{5})", message) or [""])[-1]
        state = state or next((code for words, code in _STATES.items() if words in message), "")
        if state in ("42P01", "3F000"):
            return no_table(title)
        if state == "25006":
            return InputError(f"Reading {title} would write to the database, and popmask only reads.")
        if "multiple commands" in message and state == "42601":
            return InputError(f"The database refused it: {SEVERAL}")
        if state.startswith(("08", "57P")) or (not state and not self._is_connected()):
            return TransientError(f"The connection to the database was lost while {title} was read. Run again.")
        if state.startswith("40"):
            return TransientError(f"The database gave up reading {title} for another transaction. Run again.")
        reason = _REASONS.get(state) or _REASONS.get(state[:2], "an error")
        return not_read(title, reason + f" (SQLSTATE {state})" * bool(state))

    def _is_connected(self) -> bool:
        from adbc_driver_manager import Error

        try:
            self._run("SELECT 1")
        except Error as error:
            return bool(error.sqlstate == "25P02")  # the transaction has failed, and the server says so
        return True

    def _refusal(self, message: str) -> PopmaskError:
        """A failed login has no SQLSTATE."""
        database = self._database
        place = database.database.partition("?")[0]
        held_in = database.password_env or "PGPASSWORD or ~/.pgpass"
        held_in = f"the block '{database.password_block}'" if database.password_block else held_in
        if "no password supplied" in message:
            return InputError(
                f"{place} needs a password. Set PGPASSWORD, or in a config password_env or password_block."
            )
        if re.search(r"authentication failed|role .* does not exist", message):
            return InputError(f"{place} refused the user or the password. Check the address, and {held_in}.")
        if re.search(r"database .* does not exist", message):
            return InputError(f"The server of {place} has no such database. Check the address.")
        if re.search(r"(?i)pg_hba|permission denied|not permitted|certificate|support SSL|invalid", message):
            return InputError(f"{place} does not admit this login. Check the address's options and the user's rights.")
        return TransientError(f"{place} cannot be reached, or refused the login. Check the address and the server.")


def _column(field: pa.Field, type_name: str, category: str, levels: list[str]) -> Column:
    name, own = field.name, quoted_name(field.name)
    text = f'{own}::text COLLATE "C"'  # under which only equal texts tie, on any server
    if type_name in _NATIVE:
        return Column(name, own)
    if type_name in _TIMES:
        return Column(name, text, [_TIMES[type_name]])
    if type_name in ("numeric", "money"):
        modifier = int((field.metadata or {}).get(b"POSTGRESQL:typmod", -1)) - 4
        types = decimal_types(modifier >> 16, modifier & 0xFFFF) if modifier > 0 else ANY_NUMBER
        return Column(name, f"trim_scale(nullif({own}::numeric, 'NaN'))::text", types, f"{own}::numeric")
    if type_name in ("json", "jsonb", "xml", "hstore", "record") or category in "AC":
        # As bytes they are refused if they are used, as a file's nested columns are.
        return Column(name, text, [pa.binary()])
    return Column(name, text, levels=levels)
