"""The gate alone, on a release that any tool may have made."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.gate.checks import INDEPENDENCE, MARGINALS, checks_for, named
from popmask.gate.comparison import Comparison
from popmask.gate.expectations import run_gate
from popmask.gate.reference import Reference, sampled
from popmask.gate.screening import (
    check_clusters,
    check_design,
    check_identifiers,
    identifiers_in,
    require_variation,
    unnamed_design,
)
from popmask.gate.verdict import Verdict
from popmask.marking.build import build_marking
from popmask.tables.conform import conform
from popmask.tables.kinds import is_maskable
from popmask.tables.parts import Parts


def audit(
    reference: Reference,
    released: pa.Table,
    labels: Mapping[str, np.ndarray] | None = None,
    identifiers: pa.Table | None = None,
) -> Verdict:
    """`labels` come with the released rows, as a frame's index does. `identifiers` were dropped from the source."""
    marking = reference.marking
    suspects = identifiers_in(Parts.of(reference.source), marking.unit if marking else None)
    codes = reference.source.select(list(suspects))
    if identifiers is not None:
        codes = pa.table(
            {
                name: table[name]
                for table in (identifiers, codes)
                for name in table.column_names
                if is_maskable(table[name].type)
            }
        )
    if marking:
        # A release is right to have dropped its identifiers.
        dropped = [name for name in suspects if name in marking.free and name not in released.column_names]
        if 0 < len(dropped) < len(marking.free):
            source = reference.source.drop_columns(dropped)
            groups = tuple(name for name in marking.free if name not in dropped), *marking.groups[1:]
            marking = replace(marking, schema=source.schema, groups=groups)
            if marking.skips:  # which may rest on a dropped column
                fewest = reference.limits.min_stratum
                marking = build_marking(source, marking.spec, marking.weight, marking.unit, min_stratum=fewest)
            reference = replace(reference, source=source, marking=marking)
        require_variation(reference)
    owed = {**checks_for([INDEPENDENCE, MARGINALS], reference), **(named("proxies") if marking else {})}
    comparison = _comparison(reference, released, labels)
    checks = [*run_gate(comparison, owed).all_checks]
    if comparison.is_comparable:
        shown = {name: reason for name, reason in suspects.items() if name in released.column_names}
        checks.append(check_identifiers(shown, reference.overrides, marking))
        if marking:
            checks.append(check_clusters(reference, codes, (), comparison.all_rows.table()))
            checks.append(check_design(unnamed_design(reference, pa.table({}), shown), reference.overrides))
    return Verdict.of(checks)


def _comparison(reference: Reference, released: pa.Table, labels: Mapping[str, np.ndarray] | None) -> Comparison:
    if (large := sampled(reference)) is not reference:
        with suppress(InputError):  # which the schema check will report
            return Comparison(large, conform(released, reference.source, "The release"), labels=labels)
    return Comparison(reference, released, labels=labels)
