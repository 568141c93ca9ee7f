"""The gate alone, on a release that any tool may have made."""

from dataclasses import replace

import pyarrow as pa

from popmask.errors import quoted
from popmask.gate.checks import checks_for
from popmask.gate.comparison import Comparison
from popmask.gate.expectations import run_gate
from popmask.gate.reference import Reference
from popmask.gate.verdict import Verdict
from popmask.methods.contract import Promise
from popmask.metrics.identifiers import identifier_columns


def audit(reference: Reference, released: pa.Table) -> Verdict:
    marking = reference.marking
    identifiers = [name for name in identifier_columns(reference.source) if not marking or name != marking.unit]
    if marking:
        # A release is right to have dropped its identifiers.
        dropped = [name for name in identifiers if name in marking.free and name not in released.column_names]
        if 0 < len(dropped) < len(marking.free):
            source = reference.source.drop_columns(dropped)
            groups = tuple(name for name in marking.free if name not in dropped), *marking.groups[1:]
            reference = replace(reference, source=source, marking=replace(marking, schema=source.schema, groups=groups))
    names = checks_for([Promise.INDEPENDENCE, Promise.MARGINALS], reference) + ["proxies"] * bool(marking)
    schema, *others = run_gate(Comparison(reference, released), names).checks
    if kept := [name for name in identifiers if name in released.column_names]:
        note = f"The release holds what looks like an identifier: {quoted(kept)}. Masking does not hide who is in it."
        schema = schema.model_copy(update={"notes": (note,)})
    return Verdict(checks=(schema, *others))
