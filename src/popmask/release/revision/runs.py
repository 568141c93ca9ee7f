"""A run's part in revisions: keeping its pairing, finding the version to revise, and making the corrected rows."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, note, quoted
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
from popmask.release.revision.pairings import (
    Pairing,
    deals_of,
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
    source, (rows, whole) = run.rows_to_protect(), fingerprints_of(run)[0]
    names = [name for name in run.config().data.identifiers if column_key(name) in whole.columns]
    # One is enough, and a name or an address beside it may itself be corrected.
    choices = [*([name] for name in names), *[names] * (len(names) > 1)]
    key_columns = next((choice for choice in choices if _tell_apart(whole, choice)), [])
    is_new = run.batch()
    keys = _keys(whole, key_columns)[slice(None) if is_new is None else is_new]
    inputs = formula_fingerprints(source, marking, keys, run.store.ledger.key)
    deals = deals_of(source, marking, origins, len(whole) - len(rows))
    save_pairing(Pairing(key_columns, keys, inputs, origins.takers, deals), run.scratch(label) / PAIRING)


def revised_by(run: Run) -> list[Entry]:
    """The entries whose pairing the run keeps: none, unless it revises a swap."""
    if (version := plan_of(run).replaces) is None:
        return []
    with run.store.ledger_locked():
        entries = settled_entries(run.store)
    revised = next(entry for entry in entries if (entry.name, entry.version) == (run.name, version))
    return masked_batches(revised, entries) if keeps_pairing(revised) else []


def correct(run: Run, reference: Reference, batches: list[Entry]) -> None:
    """Put the run's source into the pairing of the version that holds these batches."""
    try:
        _correct(run, reference, batches)
    except InputError as error:
        raise InputError(f"Version {plan_of(run).replaces} cannot be revised: {str(error).rstrip('.')}.") from None


def _correct(run: Run, reference: Reference, batches: list[Entry]) -> None:
    store, marking, whole = run.store, reference.require_marking(), fingerprints_of(run)[0][1]
    pairings = [_pairing_of(run, entry) for entry in batches]
    layouts = {(*each.key_columns, *((*deal.donors, deal.by_unit) for deal in each.deals)) for each in pairings}
    if len(layouts) > 1:
        raise InputError("its batches differ in their identifiers or marked columns, so its rows cannot be matched")
    pairing, source = joined(pairings), run.source()
    if lacking := [name for name in pairing.key_columns if column_key(name) not in whole.columns]:
        raise InputError(f"its rows are matched by {quoted(lacking)}, which the source lacks")
    keys = _keys(whole, pairing.key_columns)
    inputs = formula_fingerprints(source, marking, keys, store.ledger.key)
    correction = Correction(_published(run, batches), pairing, marking.blanked(source.table()), keys, inputs, marking)
    fewest, rng = max(FEWEST_IN_A_BATCH, reference.limits.min_stratum), run.streams().generator("correction")
    corrected = correction.apply(fewest, rng, must_shuffle=len(batches) > 1)
    run.put_table(CORRECTED, corrected.rows)
    for label in run.config().candidates:
        save_pairing(corrected.pairing, run.scratch(label) / PAIRING)
    note(corrected.summary)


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
