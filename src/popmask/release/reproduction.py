"""Making a version again from its source and its provenance, to see that the rows are the same."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

from popmask.core.errors import InputError, RefusedError, listening, quoted
from popmask.core.sections import validated
from popmask.core.storage.locations import Location, copy, owner_only, remove, sha256_of
from popmask.release import candidates, preparation
from popmask.release.attempts import Attempt, attempt_of, save_attempt
from popmask.release.ingest import ingest
from popmask.release.ledger.entries import Entry, masked_batches
from popmask.release.manifest import PARQUET, read_manifest
from popmask.release.provenance import NOT_KEPT, Provenance, key_check, provenance_in, this_software
from popmask.release.publication import settled_entries
from popmask.release.record import RunRecord
from popmask.release.repeats import Plan, batch_config, fingerprints_of, labels_of, new_rows, save_plan
from popmask.release.revision.correction import differ
from popmask.release.revision.runs import revised_by
from popmask.release.staging import released_rows
from popmask.release.store import SEED, Run, Store, parts_of
from popmask.release.tiers import RunConfig
from popmask.tables.database.spec import Selection
from popmask.tables.files import file_digest, file_name
from popmask.tables.parts import Parts
from popmask.tables.write import write_parquet


@dataclass(frozen=True)
class Reproduction:
    entry: Entry
    provenance: Provenance
    file: Location
    """The rows as they were made again."""
    differences: list[str]
    software_changes: list[str]


def reproduce(folder: Location, out: Store, source: str | None = None) -> Reproduction:
    """`source` is where the source is now, if it has moved. Nothing is published, and no ledger is written to."""
    store, entry, entries = _entered(folder, out)
    batches = masked_batches(entry, entries)
    if (provenance := provenance_in(store.ledger.provenance_folder(batches[-1]))) is None:
        raise InputError(f"{entry.title} cannot be reproduced: {NOT_KEPT}.")
    if provenance.key_check != key_check(store):
        raise InputError(f"{entry.title} was made with another {store.key_file}. Restore that key to reproduce it.")
    if batches[-1].is_private and not provenance.is_seeded:
        raise InputError(f"{entry.title} cannot be reproduced: its privacy noise had no seed, so no one can redraw it.")
    config = _config_of(provenance, source)
    out.require_writable()
    file, label = out.private / ".reproduced" / entry.name / f"{entry.version}.parquet", str(provenance.candidate)
    with _scratch_run(store, batches[-1], config, provenance) as run, listening():
        _require_same_rows(ingest(run), provenance)
        _make_again(run, batches, label)
        rows = released_rows(run, label, batches[:-1])
        with owner_only(file) as draft:
            write_parquet(rows, draft)
        found = [f"{name} is not the file that was published." for name in _altered(folder, entry)]
        if PARQUET in entry.files and PARQUET not in _altered(folder, entry):
            found += _differences(parts_of(folder / PARQUET), parts_of(file))
        elif sha256_of(run.candidate_file(label)) != provenance.candidate_sha256:
            found.append("The rows do not have the SHA-256 of those that the gate judged.")
    return Reproduction(entry, provenance, file, found, this_software().changes_since(provenance.software))


def _entered(folder: Location, out: Store) -> tuple[Store, Entry, list[Entry]]:
    """The store that published it: the one that the folder lies in or, for a download, `out`."""
    manifest = read_manifest(folder)
    for store in *(Store(parent) for parent in folder.parents[2:4]), out:  # a withdrawn one lies a level deeper
        if store.ledger.key_file.exists():
            with store.ledger_locked():
                entries = settled_entries(store)
            for entry in entries:
                if (entry.name.lower(), entry.version) == (manifest.name, manifest.version) and entry.is_released:
                    return store, entry, entries
    raise InputError(f"{folder} is not in the store that published it. Give its folder there, or that store as --out.")


def _config_of(provenance: Provenance, source: str | None) -> dict[str, object]:
    """Once each input is seen to be the one that was read."""
    if source and provenance.source is None:
        raise InputError("The version's source was generated, so leave --source out.")
    data = provenance.config["data"]
    is_database = provenance.source is not None and isinstance(data["source"], dict)
    for file in provenance.inputs[1:] if is_database else provenance.inputs:
        location = source if source and file.role == "source" else file.location
        remedy = "Give that file with --source" if file.role == "source" else f"Put that file back at {file.location}"
        was = f"The version was made from a {file_name(file.location)} with SHA-256 {file.sha256}. {remedy}."
        try:
            is_same = file_digest(location) == file.sha256
        except InputError as error:
            raise InputError(f"{error} {was}") from None
        if not is_same:
            raise InputError(f"The {file.role} {location} has changed since. {was}")
    if is_database:
        return provenance.config | {"data": data | {"source": _database_at(source, data["source"])}}
    return provenance.config | ({"data": data | {"source": source}} if source else {})


def _database_at(address: str | None, keys: dict[str, Any]) -> Selection:
    """A password is not sent to another host than its own, and a block's is out of reach without Prefect."""
    moved = {"database": address, "password_env": None} if address else {}
    return validated(Selection, keys | moved | {"password_block": None}, "--source")


@contextmanager
def _scratch_run(store: Store, entry: Entry, config: dict[str, object], provenance: Provenance) -> Iterator[Run]:
    """In the version's own store, whose keys it needs, but under a name that no listing takes for a run."""
    with store.name_locked(entry.name):
        remove((run := Run(store.private / entry.name / ".reproduction")).folder)  # one that was killed left it
        try:
            copy(store.ledger.provenance_folder(entry) / SEED, run.folder / SEED)
            run.save_config(RunConfig.model_validate(config | {"seed": run.seed if provenance.is_seeded else None}))
            run.save(RunRecord(name=entry.name, run=run.id, started=datetime.now(UTC)))
            save_attempt(run, Attempt(digest="", is_dry=False, flow_run=None))
            yield run
        finally:
            candidates.workspace_of.cache_clear()
            remove(run.folder)


def _require_same_rows(run: Run, provenance: Provenance) -> None:
    """A database has no digest until it is read."""
    source, attempt = run.given_config().data.source, attempt_of(run)
    if isinstance(source, Selection) and attempt and attempt.files[0] != provenance.inputs[0].sha256:
        raise InputError(
            f"The rows of {source.title} have changed since the version was made. Restore a backup of that time, and "
            "give its address with --source."
        )


def _make_again(run: Run, batches: list[Entry], label: str) -> None:
    *earlier, entry = batches
    assert entry.request  # which every entry with a provenance has
    save_plan(run, Plan(request=entry.request, replaces=entry.replaces))
    if earlier:
        is_new = new_rows(run, entry.request, earlier, fingerprints_of(run)[0][1])
        run.narrow(batch_config(run.config(), earlier[-1], int(is_new.sum())), is_new)
    elif revised_by(run):
        run.narrow(run.config().overridden(labels_of(run.config(), entry), None))
    if refusal := preparation.mark(run, run.record()).refusal:
        raise RefusedError(f"The rows were not made again, since this popmask refuses them: {refusal}.")
    candidates.generate(run, label)


def _altered(folder: Location, entry: Entry) -> list[str]:
    return [
        name for name, sha in entry.files.items() if not (folder / name).is_file() or sha256_of(folder / name) != sha
    ]


def _differences(published: Parts, again: Parts) -> list[str]:
    if published.schema.names != again.schema.names or published.num_rows != again.num_rows:
        shapes = [f"{rows.num_rows:,} rows of {quoted(rows.schema.names)}" for rows in (published, again)]
        return ["The version has {}, and made again it has {}.".format(*shapes)]
    found = []
    for name in published.schema.names:
        before, now = (pa.chunked_array([c for part in rows for c in part[name].chunks]) for rows in (published, again))
        if count := int(differ(before, now).sum()):
            found.append(f"'{name}' differs in {count:,} of {published.num_rows:,} rows.")
    return found
