"""A study's folder, OUT/private/NAME/study: its finished parts, and the table that joins them."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from popmask.core.storage.locations import Location, owner_only, read_parquet
from popmask.gate.policy import LEAST_DEPENDENCE
from popmask.release.store import Store
from popmask.study.design import Case, Study
from popmask.study.replicate import DISTANCES

TARGET, SOURCE = "the target sample", "the unmasked source"
FORMAT_VERSION = 1

Row = dict[str, Any]

_SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in ("population", "marking")),
        *((name, pa.int64()) for name in ("dimensions", "source_rows", "target_rows")),
        ("method", pa.string()),
        ("seed", pa.int64()),
        *((name, pa.float64()) for name in ("error", "dependence", "leak", "seconds")),
        ("failure", pa.string()),
        ("declined", pa.bool_()),
        ("verdict", pa.string()),
        ("estimated_leak", pa.float64()),
        *((name + suffix, pa.float64()) for name in DISTANCES for suffix in ("", "_again")),
    ],
    {"popmask": json.dumps({"format_version": FORMAT_VERSION})},
)
CASE_KEYS = _SCHEMA.names[:5]


class Part:
    """The results of one method in one case, by seed."""

    def __init__(self, path: Location) -> None:
        self._path = path
        try:
            self.rows: list[Row] = read_parquet(path).to_pylist()
        except (OSError, pa.ArrowInvalid):  # absent or damaged, and either way to be made again
            self.rows = []

    @property
    def seeds(self) -> set[int]:
        """Those that are done. A failure that popmask cannot explain, such as lack of memory, may not recur."""
        return {row["seed"] for row in self.rows if not (row.get("failure") or "").startswith("Unexpected")}

    def add(self, rows: list[Row]) -> None:
        self.rows = [row for _, row in sorted({row["seed"]: row for row in self.rows + rows}.items())]
        _write(self.rows, self._path)


@dataclass(frozen=True)
class Results:
    """A reference to the folder."""

    folder: Location

    @classmethod
    def start(cls, store: Store, study: Study) -> "Results":
        folder = store.private / study.name / "study"
        with owner_only(folder / "study.json") as path:
            design = study.model_dump(mode="json", exclude_unset=True)
            path.write_text(json.dumps({"format_version": FORMAT_VERSION, "study": design}, indent=2))
        return cls(folder)

    def study(self) -> Study:
        """As it was when the run began, whatever has become of its config since."""
        return Study.model_validate(json.loads((self.folder / "study.json").read_bytes())["study"])

    @property
    def table(self) -> Location:
        return self.folder / "results.parquet"

    @property
    def report(self) -> Location:
        return self.folder / "report.html"

    def part(self, study: Study, case: Case, label: str, fingerprint: bytes) -> Part:
        """Named after everything that its results depend on, so that a changed study never reuses a stale one."""
        method = case.methods.get(label)
        inputs = [FORMAT_VERSION, _code_hash(), study.seed, study.draws, study.gate, study.distances]
        inputs += [case.population, fingerprint.hex() or case.data.model_dump_json(), case.marking]
        inputs += [case.spec.model_dump(), case.source_rows, case.target_rows, label, method and method.model_dump()]
        return Part(self.folder / "parts" / f"{hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:24]}.parquet")

    def save(self, rows: list[Row]) -> pa.Table:
        """Adds each row's leak, against the dependence of its own replicate's source."""

        def replicate(row: Row) -> tuple[Any, ...]:
            return tuple(row[key] for key in (*CASE_KEYS, "seed"))

        before = {replicate(row): row["dependence"] for row in rows if row["method"] == SOURCE}
        for row in rows:
            if row["dependence"] is not None and (before[replicate(row)] or 0) > LEAST_DEPENDENCE:
                row["leak"] = (max(row["dependence"], 0) / before[replicate(row)]) ** 0.5
        return _write(rows, self.table)


@cache
def _code_hash() -> str:
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()


def _write(rows: list[Row], path: Location) -> pa.Table:
    table = pa.Table.from_pylist(rows, _SCHEMA)
    with owner_only(path) as draft:
        pq.write_table(table, draft)
    return table
