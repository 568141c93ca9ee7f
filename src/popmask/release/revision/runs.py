"""A run's part in revisions: keeping its pairing, finding the version to revise, and making the corrected rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.core.errors import InputError, note, quoted, warn
from popmask.core.storage.locations import read_parquet, sha256_of
from popmask.gate.reference import Reference
from popmask.marking.marking import Marking
from popmask.marking.pairing import Origins
from popmask.release.batches import in_types_of, stacked
from popmask.release.ledger.entries import Entry, masked_batches
from popmask.release.ledger.fingerprints import column_key
from popmask.release.ledger.rows import Fingerprints
from popmask.release.provenance import provenance_in
from popmask.release.publication import settled_entries
from popmask.release.repeats import fingerprints_of, keeps_pairing, plan_of
from popmask.release.revision.correction import Correction
from popmask.release.revision.differencing import FEWEST_IN_A_BATCH
from popmask.release.revision.former_values import require_no_proxy
from popmask.release.revision.pairings import (
    Pairing,
    deals_of,
    formula_columns,
    formula_fingerprints,
    joined,
    load_pairing,
    save_pairing,
)
from popmask.release.store import PAIRING, Run
from popmask.tables.kinds import replace_column

CORRECTED = "corrected"
"""The run's table of the revised rows, which take the place of the method's own."""


def keep_pairing(run: Run, marking: Marking, origins: Origins, label: str) -> None:
    source, whole = run.rows_to_protect(), fingerprints_of(run)[0][1]
    names = [name for name in run.config().data.identifiers if column_key(name) in whole.columns]
    # One is enough, and a name or an address beside it may itself be corrected.
    choices = [*([name] for name in names), *[names] * (len(names) > 1)]
    key_columns = next((choice for choice in choices if _tell_apart(whole, choice)), [])
    is_new = run.batch()
    keys = _keys(whole, key_columns)[slice(None) if is_new is None else is_new]
    inputs = formula_fingerprints(source, marking, keys, run.store.ledger.key)
    deals = deals_of(source, marking, origins, "" if is_new is None else str(plan_of(run).extends))
    save_pairing(Pairing(key_columns, keys, inputs, origins.takers, deals), run.scratch(label) / PAIRING)


def revised_by(run: Run) -> list[list[Entry]]:
    """If the run revises a swap: that version's batches, then those of the one that it replaced, and so on."""
    if run.config().revision is None:
        return []
    version = plan_of(run).replaces
    with run.store.ledger_locked():
        entries = settled_entries(run.store)
    by_version, lines = {entry.version: entry for entry in entries if entry.name == run.name}, []
    while (revised := by_version.get(version or "")) and keeps_pairing(revised):
        lines.append(masked_batches(revised, entries))
        version = lines[-1][0].replaces
    return lines


def correct(run: Run, reference: Reference, lines: list[list[Entry]]) -> None:
    """Put the run's source into the pairing of the version that it revises. `lines` are from `revised_by`."""
    try:
        _correct(run, reference, lines)
    except InputError as error:
        raise InputError(f"Version {plan_of(run).replaces} cannot be revised: {str(error).rstrip('.')}.") from None


def _correct(run: Run, reference: Reference, lines: list[list[Entry]]) -> None:
    store, marking, whole = run.store, reference.require_marking(), fingerprints_of(run)[0][1]
    batches, source = lines[0], run.source()
    pairing = _joined_pairing(run, batches, whole)
    keys = _keys(whole, pairing.key_columns)
    inputs = formula_fingerprints(source, marking, keys, store.ledger.key)
    correction = Correction(_published(run, batches), pairing, marking.blanked(source.table()), keys, inputs, marking)
    fewest, rng = max(FEWEST_IN_A_BATCH, reference.limits.min_stratum), run.streams().generator("correction")
    corrected = correction.apply(fewest, rng, must_shuffle=len(batches) > 1)
    if not reference.limits.allow_proxies:
        require_no_proxy(correction.source, [_free_values(run, line, whole, marking) for line in lines], reference)
    run.put_table(CORRECTED, corrected.rows)
    for label in run.config().candidates:
        save_pairing(corrected.pairing, run.scratch(label) / PAIRING)
    note(corrected.summary)
    if erased := len(pairing.keys) - len(keys):
        versions = ", ".join(line[0].version for line in lines)
        warn(f"{erased:,} records are erased. They stay public until you withdraw {versions}, with what adds to that.")


def _joined_pairing(run: Run, batches: list[Entry], whole: Fingerprints) -> Pairing:
    pairings = [_pairing_of(run, entry) for entry in batches]
    layouts = {(*each.key_columns, *((*deal.donors, deal.by_unit) for deal in each.deals)) for each in pairings}
    if len(layouts) > 1:
        raise InputError("its batches differ in their identifiers or marked columns, so its rows cannot be matched")
    if lacking := [name for name in pairings[0].key_columns if column_key(name) not in whole.columns]:
        raise InputError(f"its rows are matched by {quoted(lacking)}, which the source lacks")
    return joined(pairings)


def _free_values(run: Run, batches: list[Entry], whole: Fingerprints, marking: Marking) -> tuple[np.ndarray, pa.Table]:
    """The source's rows that an earlier version has, and its free values for them."""
    pairing, rows = _joined_pairing(run, batches, whole), _published(run, batches)
    people = pd.Index(_keys(whole, pairing.key_columns)).get_indexer(pd.Index(pairing.keys[pairing.takers]))
    apart = {*(name for deal in pairing.deals for name in deal.donors), *formula_columns(marking), marking.unit}
    return people[people >= 0], rows.select([n for n in rows.column_names if n not in apart]).filter(people >= 0)


def _pairing_of(run: Run, entry: Entry) -> Pairing:
    folder = run.store.ledger.provenance_folder(entry)
    provenance = provenance_in(folder)
    if not (provenance and provenance.pairing_sha256 and entry.batch_sha256 and entry.key_check):
        why = "was not kept"
    elif not (folder / PAIRING).exists() or sha256_of(folder / PAIRING) != provenance.pairing_sha256:
        why = f"is gone, or damaged ({folder / PAIRING})"
    else:
        return load_pairing(folder / PAIRING)
    raise InputError(
        f"its pairing {why}. Without it every row would be masked anew. To accept that risk, withdraw the version, and "
        "run with publish: {allow_repeats: true} and no --revise"
    )


def _published(run: Run, batches: list[Entry]) -> pa.Table:
    """The batches' rows one after another, with their units told apart."""
    stored, unit = [read_parquet(run.store.ledger.checked_batch(entry)) for entry in batches], run.config().data.unit
    rows, units = stacked([in_types_of(stored[-1].schema, *pair) for pair in zip(stored, batches, strict=True)], unit)
    return replace_column(rows, unit, pa.array(units)) if unit and len(stored) > 1 else rows


def _tell_apart(rows: Fingerprints, names: list[str]) -> bool:
    (keys := _keys(rows, names)).sort()
    return bool((keys[1:] != keys[:-1]).all())


def _keys(rows: Fingerprints, names: Sequence[str]) -> np.ndarray:
    return rows.over(map(column_key, names)) if names else np.arange(len(rows), dtype=np.uint64)
