"""The reviewers' accounts: a name and a password hash for each, in an owner-only file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError
from werkzeug.security import generate_password_hash

from popmask.core.errors import InputError
from popmask.core.storage.locations import write_text
from popmask.core.storage.locks import locked
from popmask.release.review import is_same_person

LONGEST_NAME, SHORTEST_PASSWORD = 64, 12


class Account(BaseModel, frozen=True):
    name: str
    password_hash: str


class _File(BaseModel):
    format_version: Literal[1] = 1
    accounts: list[Account] = []


@dataclass(frozen=True)
class Accounts:
    """The accounts of the service with this home. Each call reads the file, so a change needs no restart."""

    home: Path

    @property
    def file(self) -> Path:
        return self.home / "reviewers.json"

    def all(self) -> list[Account]:
        try:
            return _File.model_validate_json(self.file.read_bytes()).accounts
        except FileNotFoundError:
            return []
        except ValidationError:
            raise InputError(
                f"{self.file} is damaged, or is from a newer popmask. Delete it and add the accounts again."
            ) from None

    def find(self, name: str) -> Account | None:
        return next((account for account in self.all() if is_same_person(account.name, name)), None)

    def set_password(self, name: str, password: str) -> Account:
        """Add the account, or change its password."""
        name = " ".join(name.split())
        if not re.fullmatch(r"\w[\w .@'-]*", name) or len(name) > LONGEST_NAME:
            raise InputError(f"A name has up to {LONGEST_NAME} letters, digits, spaces and the signs . @ ' - _")
        if len(password) < SHORTEST_PASSWORD:
            raise InputError(f"A password needs at least {SHORTEST_PASSWORD} characters.")
        with self._editing() as accounts:
            earlier = self.find(name)
            account = Account(name=earlier.name if earlier else name, password_hash=generate_password_hash(password))
            accounts[account.name] = account
        return account

    def remove(self, name: str) -> Account:
        with self._editing() as accounts:
            account = self.find(name)
            if account is None:
                raise InputError(f"There is no account '{name}' in {self.file}.")
            return accounts.pop(account.name)

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Account]]:
        with locked(self.file.with_suffix(".lock"), "another change to the accounts"):
            accounts = {account.name: account for account in self.all()}
            yield accounts
            write_text(self.file, _File(accounts=list(accounts.values())).model_dump_json(indent=2))
