"""Writing a release's files, in private."""

import shutil
from datetime import UTC, datetime
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any

import pyarrow as pa

from popmask.config import Config
from popmask.errors import PopmaskError
from popmask.gate.verdict import Verdict
from popmask.ledger.entries import Entry
from popmask.models.storage import MODEL
from popmask.release.batches import with_earlier_batches
from popmask.release.manifest import write_manifest
from popmask.release.record import CandidateRecord, RunRecord
from popmask.release.reports import public_report
from popmask.release.store import Run
from popmask.storage.places import owner_only_folder, read_parquet, sha256_of
from popmask.tables.write import write_csv, write_parquet


def stage(run: Run, label: str, version: str, earlier: list[Entry]) -> tuple[dict[str, str], int]:
    """Stage exactly the rows that the gate judged. Gives each file's SHA-256, and the number of rows."""
    config, record = run.config(), run.record()
    candidate, file = record.candidate(label), run.candidate_file(label)
    model = run.model_file(label) if candidate.model_sha256 else None
    is_unchanged = sha256_of(file) == candidate.sha256 and (model and sha256_of(model)) == candidate.model_sha256
    if not candidate.publishable or not is_unchanged:
        raise PopmaskError(f"{file} is not a candidate that the gate let through, so it was not published.")
    table = with_earlier_batches(run, label, earlier) if earlier else read_parquet(file)
    if drops_unit := config.data.unit in config.data.identifiers:
        table = table.drop_columns(config.data.unit)
    copied = {MODEL: model} if model else {}
    with owner_only_folder(run.staged, drafted_in=run.work) as folder:
        if "parquet" in config.publish.formats and (earlier or drops_unit):
            write_parquet([table], folder / "data.parquet")
        elif "parquet" in config.publish.formats:
            copied["data.parquet"] = file
        for name, place in copied.items():
            with place.open("rb") as reading, (folder / name).open("wb") as writing:
                shutil.copyfileobj(reading, writing)
        if "csv" in config.publish.formats:
            write_csv([table], folder / "data.csv")
        created = datetime.now(UTC).isoformat(timespec="seconds")
        header = {"name": config.name.lower(), "title": config.name, "version": version, "created": created}
        _describe(folder, table, header, _public_facts(config, record, candidate, len(earlier) + 1))
        return {path.name: sha256_of(path) for path in sorted(folder.iterdir())}, table.num_rows


def _describe(folder: Path, table: pa.Table, header: dict[str, str], facts: dict[str, Any]) -> None:
    files = {path.name: sha256_of(path) for path in sorted(folder.iterdir())}
    (folder / "report.html").write_text(public_report(table, header, facts, files), encoding="utf-8")
    write_manifest(folder, table, header, facts)


def _public_facts(config: Config, record: RunRecord, candidate: CandidateRecord, batches: int) -> dict[str, Any]:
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
    if batches > 1:
        notes.append(
            f"The table grew, and was masked in {batches} batches. Each earlier version's rows are in this one, so "
            "do not pool versions. The marked variables' link to the batch remains, and is real."
        )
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
