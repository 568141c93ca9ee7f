"""The probing attack alone, on altered records that any tool may have made."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from popmask.core.errors import InputError
from popmask.core.randomness import Streams
from popmask.core.sections import validated
from popmask.gate.comparison import Comparison
from popmask.gate.expectations import run_gate
from popmask.gate.overrides import Overrides
from popmask.gate.policy import GateConfig
from popmask.gate.reference import Reference
from popmask.gate.screening import check_identifiers, identifiers_in
from popmask.gate.verdict import Verdict
from popmask.methods.alteration.checks import HIDDEN_LABELS
from popmask.methods.alteration.labels import Labelling, labels_of
from popmask.methods.alteration.records import Alteration
from popmask.methods.alteration.windows import folded, records_of
from popmask.tables.arrays import without_arrays
from popmask.tables.parts import Parts


def audit_alteration(
    source: pa.Table,
    released: pa.Table,
    described: Mapping[str, Any],
    limits: GateConfig,
    overrides: Overrides,
    streams: Streams,
) -> Verdict:
    """For a release whose records are in the source's order."""
    labelling = validated(Labelling, described).spelt_as(source.column_names)
    labelling.require_among(source.column_names)
    labels_of(original := records_of(source, labelling), labelling)
    released = folded(released, original, labelling)
    if released.num_rows != original.num_rows:
        raise InputError("To be probed, the release must have one row for each of the source's, in the same order.")
    if not labelling.features_among(released.column_names):
        raise InputError("The release has nothing but labels.")
    alteration = Alteration(original, released, labelling, streams, may_be_misaligned=True)
    labels = original.select(list(labelling.roles))  # which stand for the batch, since a suite cannot hold arrays
    comparison = Comparison(Reference(labels, streams, limits=limits), labels, evidence=alteration)
    shown = [name for name in labelling.released_among(source.column_names) if name in released.column_names]
    identifiers = check_identifiers(identifiers_in(Parts.of(without_arrays(source.select(shown)))), overrides)
    return Verdict.of([*run_gate(comparison, HIDDEN_LABELS.checks).all_checks, identifiers])
