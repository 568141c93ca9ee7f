"""The privacy budget that each run has spent, in the ledger's folder .spending. A charge is never taken back."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from popmask.core.storage.locations import Location, names_in
from popmask.release.ledger.entries import Ledger, read_record
from popmask.release.ledger.views import View, save_views


class Charge(BaseModel):
    format_version: Literal[1] = 1
    name: str
    """The config's, which its tiers share."""
    release: str
    run: str
    epsilon: float
    delta: float
    max_rows: int = Field(1, exclude_if=lambda rows: rows == 1)
    """Epsilon and delta are for a person, of whom at most so many rows were used."""
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    key_check: str
    spellings: int = 0
    """How many sets of fingerprints it has."""

    @property
    def title(self) -> str:
        return f"{self.release}, run {self.run}"


@dataclass(frozen=True)
class Spending:
    ledger: Ledger

    def charges(self) -> list[Charge]:
        names = [name for name in names_in(self.folder) if name.endswith(".json") and not name.startswith(".")]
        return sorted((read_record(Charge, self.folder / name) for name in names), key=lambda charge: charge.at)

    def enter(self, charge: Charge, spellings: list[list[View]]) -> None:
        for number, views in enumerate(spellings):
            save_views(views, self._views_file(charge, number))
        charge.spellings = len(spellings)
        self.ledger.write_record(charge, self.charge_file(charge))

    def views(self, charge: Charge) -> list[list[View]]:
        files = [self._views_file(charge, number) for number in range(charge.spellings)]
        return [self.ledger.checked_views(file, charge.key_check, charge.title) for file in files]

    def charge_file(self, charge: Charge) -> Location:
        return self.folder / f"{charge.run}.json"

    def implied(self, runs: list[str]) -> list[Location]:
        """The files of those runs' charges, and of any whose fingerprints are here."""
        others = [name.split(".")[0] for name in names_in(self.folder) if name.endswith(".fingerprints.parquet")]
        return [self.folder / f"{run}.json" for run in [*runs, *others] if run]

    @property
    def folder(self) -> Location:
        return self.ledger.folder / ".spending"

    def _views_file(self, charge: Charge, number: int) -> Location:
        return self.folder / f"{charge.run}.{number}.fingerprints.parquet"
