"""The config's keys for a database. They are stored and shown, so none of them may hold a password."""

import re
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import ConfigDict, Field, field_validator, model_validator

from popmask.core.errors import InputError
from popmask.core.sections import Section
from popmask.tables.database.sql import parts_of, single_select
from popmask.tables.files import absolute, database_kind, require_file

_OPTIONS = (
    "host", "port", "user", "sslmode", "sslrootcert", "sslcert", "sslkey", "channel_binding", "connect_timeout",
    "target_session_attrs",
)  # fmt: skip
_FORMS = "write postgresql://USER@HOST:PORT/DATABASE, sqlite:///FILE or duckdb:///FILE."
_NO_PASSWORD = "a config is stored, so it may not hold a password. Use PGPASSWORD, password_env or password_block."


class Database(Section):
    """A database, and how to log in to it."""

    model_config = ConfigDict(hide_input_in_errors=True)

    database: str = Field(
        description="`postgresql://USER@HOST:PORT/DATABASE`, `sqlite:///FILE` or `duckdb:///FILE`, with no password."
    )
    password_env: str | None = Field(
        None,
        description="The environment variable that holds the password. Its name must include `PASSWORD`. By default "
        "`PGPASSWORD`, or else `~/.pgpass`.",
    )
    password_block: str | None = Field(None, description="The name of the Prefect secret block that holds it.")

    @model_validator(mode="before")
    @classmethod
    def _has_no_stray_password(cls, content: Any) -> Any:
        """Inside YAML's braces, what follows a comma in a password becomes a key, which a message would quote."""
        if isinstance(content, dict) and any(key == "password" or not str(key).isidentifier() for key in content):
            raise InputError(f"{_NO_PASSWORD} Inside braces, put quotes around a query.")
        return content

    @field_validator("database")
    @classmethod
    def _is_an_address(cls, url: str) -> str:
        kind, rest = database_kind(url), url.partition("://")[2]
        if kind is None:
            raise InputError(_FORMS)
        if kind != "postgresql":
            if not re.fullmatch(r"/[^?]+", rest):
                raise InputError(f"write {kind}:///FILE, with no options. An absolute path makes four slashes.")
            return f"{kind}://{rest}"
        options = [key for key, _ in parse_qsl(rest.partition("?")[2], keep_blank_values=True)]
        # Not by urlsplit, which misses a password that holds / ? or #.
        if re.search(r"(?s):.*@", rest) or re.search(r"(?i)(password|pwd)\s*=", rest):
            raise InputError(_NO_PASSWORD)
        if not set(options) <= set(_OPTIONS):
            raise InputError(f"the address takes only these options: {', '.join(_OPTIONS)}.")
        try:
            _ = urlsplit(url).port
        except ValueError:
            raise InputError(_FORMS) from None
        return f"{kind}://{rest}"

    @field_validator("password_env")
    @classmethod
    def _names_a_password(cls, name: str | None) -> str | None:
        """So that a config cannot send another secret, such as a store's key, to its host."""
        if name is not None and not re.fullmatch(r"[A-Z0-9_]*PASSWORD[A-Z0-9_]*", name):
            raise InputError("name a variable in capitals that has PASSWORD in its name, such as SURVEY_PASSWORD.")
        return name

    @field_validator("password_block")
    @classmethod
    def _names_a_block(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"(secret/)?[a-z0-9-]+", name):
            raise InputError("name a secret block, in small letters, digits and dashes.")
        return name and name.removeprefix("secret/")

    @model_validator(mode="after")
    def _has_one_password(self) -> Self:
        if self.password_env and self.password_block:
            raise InputError("give either password_env or password_block.")
        if self.file and (self.password_env or self.password_block):
            raise InputError("only PostgreSQL takes a password.")
        return self

    @property
    def kind(self) -> str:
        return self.database.partition(":")[0]

    @property
    def file(self) -> str | None:
        return file_of(self.database)

    def require_file(self) -> None:
        if self.file:
            require_file(Path(self.file).expanduser())


class Selection(Database):
    """A table or a query of a database."""

    table: str | None = Field(None, description="A table or view, as `NAME` or `SCHEMA.NAME`.")
    query: str | None = Field(None, description="In place of `table`: one `SELECT` statement.")

    @model_validator(mode="after")
    def _selects_one_thing(self) -> Self:
        if (self.table is None) == (self.query is None):
            raise InputError("give either a table or a query.")
        _ = single_select(self.query) if self.query is not None else parts_of(str(self.table))
        return self

    @property
    def title(self) -> str:
        """For messages, and as the name of its copy. Never the query itself, which may quote a cell."""
        return re.sub(r"[^\w -]", "_", parts_of(self.table)[-1])[:60] if self.table else "the query"

    @property
    def location(self) -> str:
        """For the private record."""
        return f"{self.database.partition('?')[0]}/{self.title}"


def file_of(url: str) -> str | None:
    """The path in the address of a database that is a file."""
    return url.partition(":///")[2] or None if database_kind(url) in ("sqlite", "duckdb") else None


def absolute_url(url: str, folder: Path) -> str:
    file = file_of(url)
    return f"{database_kind(url)}:///{absolute(file, folder)}" if file else url
