"""A run's candidates that alter rows. Which record came from which stays in the work folder."""

import json
import warnings
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter

from popmask.core.findings import Finding
from popmask.core.storage.locations import owner_only, read_bytes, write_text
from popmask.evaluation.anonymity import anonymity
from popmask.evaluation.figures import Figure
from popmask.evaluation.reidentification import loss_table, reidentification, risk_table
from popmask.evaluation.spec import EvaluationSpec
from popmask.gate.reference import Reference
from popmask.marking.households import renumbered
from popmask.methods.alteration.base import Alterer
from popmask.methods.alteration.labels import Labelling, labels_of
from popmask.methods.alteration.obfuscation.substitutes import with_substitutes
from popmask.methods.alteration.records import Alteration, comparable
from popmask.methods.alteration.sdc.base import Control
from popmask.methods.alteration.sdc.criterion import Criterion
from popmask.methods.alteration.sdc.linking import Loss
from popmask.methods.alteration.sdc.matching import Intruder
from popmask.methods.alteration.windows import channels_of, folded, records_of, rows_of
from popmask.methods.base import Inputs
from popmask.release.ingest import rare_in
from popmask.release.inputs import load_substitutes
from popmask.release.store import Run
from popmask.tables.arrays import is_array, without_arrays
from popmask.tables.encode import Encoder, units_of
from popmask.tables.kinds import replace_column
from popmask.tables.names import all_spelt_as
from popmask.tables.parts import Parts
from popmask.tables.rare import Rare
from popmask.tables.write import with_only_used_levels

_FINDINGS, _PLEDGES = TypeAdapter(list[Finding]), TypeAdapter(list[Criterion])


def labelling_of(run: Run) -> Labelling:
    return run.config().labelling.spelt_as(run.source().schema.names)


def shown(run: Run, rows: Parts) -> Parts:
    """The columns that source and release share, and that the gate's statistics can read."""
    if not (run.config().labelling.named or any(map(is_array, rows.schema.types))):
        return rows
    names = labelling_of(run).released_among(without_arrays(run.source().schema.empty_table()).column_names)
    return rows.then(lambda part: part.select([name for name in names if name in part.column_names]))


def take_in_substitutes(run: Run) -> None:
    config = run.config()
    for label, method in config.candidates.items():
        if isinstance(method, Alterer) and (file := method.substitutes_file):
            run.put_table(f"substitutes-{label}", load_substitutes(file, config.data, run.source().schema))


def require_records(run: Run) -> int:
    """That the labels and windows can be used. Gives the number of rows that a release will have."""
    labelling, source = labelling_of(run), run.source().table()
    labelling.require_among(source.column_names)
    labels_of(records := records_of(source, labelling), labelling)
    channels = channels_of(source.schema, labelling)
    return int(records.num_rows * (records[channels[0]].type.list_size if channels else 1))


def altered_rows(run: Run, label: str, method: Alterer, rng: np.random.Generator) -> pa.Table:
    """In random order, with any households together and renumbered."""
    labelling = labelling_of(run)
    file = run.table(f"substitutes-{label}") if run.has_table(f"substitutes-{label}") else None
    inputs = Inputs(records_of(run.source().table(), labelling), rare=rare_in(run) or Rare())
    altered = method.alter(with_substitutes(method, inputs, file, rng), rng)
    records, unit = altered.records, run.config().data.unit
    units = units_of(records, unit)
    order = np.argsort(places := rng.permutation(units.max() + 1)[units], kind="stable")
    records = renumbered(records.take(order), unit, places[order]) if unit else records.take(order)
    run.put_table(
        f"origins-{label}", pa.table({"origin": order if altered.origins is None else altered.origins[order]})
    )
    write_text(run.work / f"findings-{label}.json", _FINDINGS.dump_json(altered.findings).decode())
    write_text(run.work / f"pledges-{label}.json", _PLEDGES.dump_json(altered.pledges).decode())
    if any(altered.chosen):
        write_text(run.work / f"chosen-{label}.json", json.dumps(altered.chosen))
    if altered.model is not None:
        with owner_only(run.protector_file(label)) as path:
            path.write_bytes(altered.model)
    # A list of categories must not keep those that were suppressed or sampled away.
    return rows_of(with_only_used_levels(records) if isinstance(method, Control) else records, labelling)


def public_options_of(run: Run, label: str) -> dict[str, Any]:
    """With any that the method chose to suit the records."""
    method = run.config().candidates[label]
    return (method.with_chosen(_chosen(run, label)) if isinstance(method, Control) else method).public_options


def _chosen(run: Run, label: str) -> list[dict[str, Any]]:
    file = run.work / f"chosen-{label}.json"
    return json.loads(read_bytes(file)) if file.exists() else []


def findings_of(run: Run, label: str, alteration: Alteration) -> list[Finding]:
    method, found = (
        run.config().candidates[label],
        _FINDINGS.validate_json(read_bytes(run.work / f"findings-{label}.json")),
    )
    if not isinstance(method, Control):
        return found
    data, released = run.config().data, alteration.released
    keys = method.keys_among(released)
    found += [risk_table(run.source().table(), released, keys, data.weight, data.unit)] if keys else []
    return [*found, loss_table(alteration.original, released.drop_columns([data.unit] if data.unit else []))]


def alteration_of(run: Run, label: str) -> Alteration | None:
    """Read back from the candidate's file."""
    method, labelling = run.config().candidates[label], labelling_of(run)
    if not isinstance(method, Alterer):
        return None
    with warnings.catch_warnings(action="ignore"):  # validation has given them
        source, origins = records_of(run.source().table(), labelling), np.asarray(run.table(f"origins-{label}")[0])
    released = folded(run.candidate(label).table(), source.take(origins), labelling)
    pledges = _PLEDGES.validate_json(read_bytes(run.work / f"pledges-{label}.json"))
    probed, streams = run.record().candidate(label).probing, run.streams()
    alteration = Alteration(
        source.take(origins),
        released,
        labelling,
        streams,
        method.attacked_width,
        probed,
        pledges,
        keys=all_spelt_as([*run.config().data.keys, *run.config().evaluation.keys], source.column_names),
        device=method.attacker_device,
    )
    if not isinstance(method, Control):
        return alteration
    return with_controls(method, _chosen(run, label), alteration, source, origins)


def with_controls(
    method: Control, chosen: list[dict[str, Any]], alteration: Alteration, source: pa.Table, origins: np.ndarray
) -> Alteration:
    """Add what the checks on a classical method need. `origins` are the source rows that the release was made from."""
    original, units = alteration.original, method.units_among(source)
    if unit := method.unit_among(source):  # whose numbers are new
        original = replace_column(original, unit, alteration.released[unit])
    source, given = (table.select(alteration.released.column_names) for table in (source, original))
    as_run = method.with_chosen(chosen)
    with warnings.catch_warnings(action="ignore"):  # the method has given them
        recoded, concealments = as_run.recoded(given), as_run.concealments(given)
        known, perturbations = as_run.recoded(source), method.perturbations(given)
    geographies = [all_spelt_as(names, source.column_names) for names in method.geographies]
    keys = list(dict.fromkeys([*method.keys_among(source), *alteration.keys]))
    changed = [own for own in concealments if own.loss is Loss.CHANGED]
    categorical = [name for own in changed for name in (own.column, *own.linked)]
    return replace(
        alteration,
        original=original,
        geographies=[recoded.select(names) for names in geographies],
        recoded=recoded,
        keys=keys,
        concealments=concealments,
        intruder=Intruder(known, alteration.released, origins, units, categorical),
        known=list(dict.fromkeys(chain(keys or method.known_among(source), *geographies))),
        perturbations=perturbations,
        guards_keys=method.guards_keys,
        source_units=units[origins],
        unit_sizes=np.bincount(units),
    )


def aligned(reference: Reference, rows: Parts) -> tuple[Reference, Parts]:
    """Without the columns that were recoded into another kind, and with fractions wherever the release has them."""
    names = comparable(reference.source.schema, rows.schema)
    if described := [name for name in names if name in reference.described_columns]:
        fields = [reference.source.field(name) for name in names]
        schema = pa.schema(
            own.with_type(pa.float64()) if pa.types.is_float64(rows.schema.field(own.name).type) else own
            for own in fields
        )
    else:
        described, schema = rows.schema.names, pa.schema((name, pa.string()) for name in rows.schema.names)

    def fitted(part: pa.Table) -> pa.Table:
        return part.select(schema.names).cast(schema, safe=False)

    roles = {
        key: [own for own in getattr(reference.measures, key) if own in described] for key in ("keys", "sensitive")
    }
    whole, measures = reference.whole and reference.whole.then(fitted), reference.measures.model_copy(update=roles)
    return replace(reference, source=fitted(reference.source), whole=whole, measures=measures), rows.then(fitted)


def by_keys(run: Run, label: str, spec: EvaluationSpec) -> dict[str, Figure]:
    """From the release's own columns, some of which the other measures cannot compare with the source's."""
    data, released = run.config().data, run.candidate(label).table()
    table = released.select([*spec.keys, *spec.sensitive])
    figures = reidentification(run.source().table(), released, spec.keys, data.weight, data.unit)
    return figures | anonymity(Encoder(table).encode(table), spec.keys, spec.sensitive)
