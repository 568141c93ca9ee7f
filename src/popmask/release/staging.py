"""Writing a release's files, in private, in each format that was asked for."""

import shutil
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from popmask.core.errors import PopmaskError
from popmask.core.storage.locations import Location, owner_only_folder, sha256_of
from popmask.methods.models.storage import MODEL
from popmask.methods.settings import Format
from popmask.release.batches import with_earlier_batches
from popmask.release.candidates import require_fit, workspace_of
from popmask.release.facts import public_facts
from popmask.release.ledger.entries import Entry
from popmask.release.manifest import MANIFEST, Contents, write_manifest
from popmask.release.reports import public_cells_report, public_report
from popmask.release.store import Run
from popmask.tables.formats import excel, statistical_writer
from popmask.tables.labels import Labels
from popmask.tables.parts import Parts
from popmask.tables.write import neutralised, write_csv, write_parquet


def stage(run: Run, label: str, version: str, earlier: list[Entry]) -> tuple[dict[str, str], int]:
    """Stage exactly the rows that the gate judged. Gives each file's SHA-256, and the number of rows."""
    config, record = run.config(), run.record()
    candidate, file = record.candidate(label), run.candidate_file(label)
    model = run.model_file(label) if candidate.model_sha256 else None
    if not candidate.publishable or (model and sha256_of(model)) != candidate.model_sha256:
        raise _not_judged(file)
    rows = Parts.of(with_earlier_batches(run, label, earlier)) if earlier else run.candidate(label)
    method = config.candidates[label]
    disclosure = method.disclosure(workspace_of(run).candidate(candidate))
    facts = public_facts(config, record, candidate, disclosure, run.source(), rows, len(earlier) + 1)
    drops_unit = config.data.unit in config.data.identifiers and not config.makes_cells
    if drops_unit:
        rows = rows.then(lambda part: part.drop_columns(config.data.unit))
    require_fit(config.publish.formats, rows.num_rows, rows)
    # Which of a file's labels apply depends on its rows.
    labels = {} if config.cost or config.makes_cells else _public_labels(run.labels(), rows)
    copied, schemas = {MODEL: model} if model else {}, {}
    with owner_only_folder(run.staged, drafted_in=run.work) as folder:
        for form in dict.fromkeys(config.publish.formats):
            name = f"data.{form}"
            if form == "parquet" and not (earlier or drops_unit):
                copied[name], schemas[name] = file, rows.schema
            else:
                schemas[name] = write_data(form, rows, labels, folder / name)
        for name, place in copied.items():
            with place.open("rb") as reading, (folder / name).open("wb") as writing:
                shutil.copyfileobj(reading, writing, 1 << 20)
        files = {path.name: sha256_of(path) for path in sorted(folder.iterdir())}
        if (files["data.parquet"] if "data.parquet" in copied else sha256_of(file)) != candidate.sha256:
            raise _not_judged(file)
        created = datetime.now(UTC).isoformat(timespec="seconds")
        header = {"name": config.name.lower(), "title": config.name, "version": version, "created": created}
        titles = [labels[name].title if name in labels else "" for name in rows.schema.names]
        if value_labels := {name: lab.pairs for name, lab in labels.items() if lab.pairs}:
            facts["value_labels"] = value_labels
        if config.makes_cells:
            report = public_cells_report(rows.num_rows, disclosure.exhibits, header, facts, files)
        else:
            report = public_report(rows, titles, header, facts, files, is_drawn=method.generates)
        (folder / "report.html").write_text(report, encoding="utf-8")
        files["report.html"] = sha256_of(folder / "report.html")
        write_manifest(folder, files, Contents(rows.num_rows, schemas, titles), header, facts)
        return dict(sorted((files | {MANIFEST: sha256_of(folder / MANIFEST)}).items())), rows.num_rows


def _not_judged(file: Location) -> PopmaskError:
    return PopmaskError(f"{file} is not a candidate that the gate let through, so it was not published.")


def _public_labels(labels: dict[str, Labels], rows: Parts) -> dict[str, Labels]:
    """Only those of the released columns, and of values that they hold."""
    table = rows.table() if labels else None
    return {name: lab.occurring_in(table[name]) for name, lab in labels.items() if table and name in table.column_names}


def write_data(form: Format, rows: Parts, labels: Mapping[str, Labels], path: Path) -> pa.Schema:
    """Gives the names and types that the file has."""
    if form == "parquet":
        write_parquet(rows, path)
        return rows.schema
    if form == "csv":
        write_csv(rows, path)
        names = neutralised(pa.array(rows.schema.names)).to_pylist()
        return pa.schema(zip(names, rows.schema.types, strict=True))
    if form == "xlsx":
        return excel.write_workbook(rows.table(), path)
    return statistical_writer.write_statistical(rows.table(), labels, path, form)
