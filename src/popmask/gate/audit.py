"""The gate alone, on a release that any tool may have made."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from popmask.errors import InputError, quoted
from popmask.gate.checks import checks_for
from popmask.gate.comparison import Comparison
from popmask.gate.disclosure import identifiers_in
from popmask.gate.expectations import run_gate
from popmask.gate.reference import Reference
from popmask.gate.sampling import sampled
from popmask.gate.verdict import Verdict
from popmask.methods.contract import Promise
from popmask.tables.conform import conform
from popmask.tables.parts import Parts


def audit(reference: Reference, released: pa.Table) -> Verdict:
    marking = reference.marking
    identifiers = [name for name in identifiers_in(Parts.of(reference.source)) if not marking or name != marking.unit]
    if marking:
        # A release is right to have dropped its identifiers.
        dropped = [name for name in identifiers if name in marking.free and name not in released.column_names]
        if 0 < len(dropped) < len(marking.free):
            source = reference.source.drop_columns(dropped)
            groups = tuple(name for name in marking.free if name not in dropped), *marking.groups[1:]
            reference = replace(reference, source=source, marking=replace(marking, schema=source.schema, groups=groups))
    names = checks_for([Promise.INDEPENDENCE, Promise.MARGINALS], reference) + ["proxies"] * bool(marking)
    schema, *others = run_gate(_comparison(reference, released), names).checks
    if kept := [name for name in identifiers if name in released.column_names]:
        note = f"The release holds what looks like an identifier: {quoted(kept)}. Masking does not hide who is in it."
        schema = schema.model_copy(update={"notes": (note,)})
    return Verdict(checks=(schema, *others))


def _comparison(reference: Reference, released: pa.Table) -> Comparison:
    if (large := sampled(reference)) is not reference:
        with suppress(InputError):  # which the schema check will report
            return Comparison(large, conform(released, reference.source, "The release"))
    return Comparison(reference, released)
