"""Choosing a candidate, and turning it into a release."""

import shutil
import tempfile
from datetime import UTC, datetime
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from popmask.config import Config
from popmask.errors import PopmaskError
from popmask.gate.verdict import Status, Verdict
from popmask.methods.contract import Method
from popmask.models.storage import MODEL
from popmask.release.manifest import write_manifest
from popmask.release.record import CandidateRecord, RunRecord
from popmask.release.reports import public_report
from popmask.release.store import Run, free_versions, move_into_place, sha256_of
from popmask.tables.write import write_csv, write_parquet

_SIMILAR_LEAK = 0.1


def may_publish(method: Method, verdict: Verdict) -> bool:
    return verdict.passed or (verdict.status is Status.INCONCLUSIVE and method.independent_by_construction)


def select(candidates: list[CandidateRecord], named: str | None, *, leak_first: bool) -> CandidateRecord | None:
    """The publishable candidate with the least error, or the named one if it is publishable.

    Where the leak is only an estimate it comes first, since keeping some dependence can lower the error.
    """
    eligible = [c for c in candidates if c.publishable and named in (None, c.label)]
    if leak_first and eligible:
        least = min(max(c.leak or 0, 0) for c in eligible)
        eligible = [c for c in eligible if (c.leak or 0) <= least + _SIMILAR_LEAK]
    return min(eligible, key=lambda c: float("inf") if c.error is None else c.error, default=None)


def publish(run: Run, label: str) -> str:
    """Publish exactly the rows that the gate judged, and return the new version."""
    config, record = run.config(), run.record()
    candidate, file = record.candidate(label), run.candidate_file(label)
    model = run.model_file(label) if candidate.model_sha256 else None
    is_unchanged = sha256_of(file) == candidate.sha256 and (model and sha256_of(model)) == candidate.model_sha256
    if not candidate.publishable or not is_unchanged:
        raise PopmaskError(f"{file} is not a candidate that the gate let through, so it was not published.")
    table = pq.read_table(file)
    if config.data.unit in config.data.identifiers:
        table, file = table.drop_columns(config.data.unit), run.work / "without-unit.parquet"
        write_parquet([table], file)
    copied = ({"data.parquet": file} if "parquet" in config.publish.formats else {}) | ({MODEL: model} if model else {})
    facts, now = _public_facts(config, record, candidate), datetime.now(UTC)
    versions = free_versions(run.releases, now)
    while True:
        version = next(versions)
        header = {"name": config.name.lower(), "title": config.name, "version": version}
        staged = Path(tempfile.mkdtemp(dir=run.work))
        for name, path in copied.items():
            shutil.copyfile(path, staged / name)
        if "csv" in config.publish.formats:
            write_csv([table], staged / "data.csv")
        _describe(staged, table, {**header, "created": now.isoformat(timespec="seconds")}, facts)
        if move_into_place(staged, run.releases / version):
            return version


def _describe(folder: Path, table: pa.Table, header: dict[str, str], facts: dict[str, Any]) -> None:
    files = {path.name: sha256_of(path) for path in sorted(folder.iterdir())}
    (folder / "report.html").write_text(public_report(table, header, facts, files), encoding="utf-8")
    write_manifest(folder, table, header, facts)


def _public_facts(config: Config, record: RunRecord, candidate: CandidateRecord) -> dict[str, Any]:
    """All that recipients learn beyond the rows. Effects and summaries describe the source, so they stay out."""
    method = config.candidates[candidate.label]
    verdicts = [verdict for verdict in (record.screening, candidate.verdict) if verdict is not None]
    combined = Verdict(checks=tuple(check for verdict in verdicts for check in verdict.checks))
    notes = []
    if method.publishes_real_records:
        notes.append("The values are real ones, paired anew. Masking is not anonymisation: handle the rows with care.")
    if not combined.passed:
        notes.append("The rows were too few for some checks to conclude. The method is independent by construction.")
    if config.gate.allow_proxies:
        notes.append("The publisher allowed free variables that may determine marked ones.")
    if config.marking and config.marking.within:
        notes.append("Masking was done within strata. The marked variables' link to the strata remains, and is real.")
    if config.data.unit:
        notes.append("Units such as households are whole, and renumbered. Analyse a unit's own variables by unit.")
    facts = {
        "software_version": installed_version("popmask"),
        "method": method.name,
        "options": candidate.options,
        "description": method.summary,
        "masked": "independence" in [check.name for check in combined.checks],
        "source_rows": record.source_rows,
        "weight": config.data.weight,
        "verdict": combined.status,
        "verdicts": {check.name: check.status for check in combined.checks},
        "notes": notes,
    }
    if config.publish.disclose_marking and config.marking:
        facts["marking"] = config.marking.model_dump(exclude_defaults=True)
        notes += [note for check in combined.checks if check.name == "strata" for note in check.notes]
    return facts
