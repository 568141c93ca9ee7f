"""The two reports of a run."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np
from markupsafe import Markup

from popmask.core.errors import safe_message
from popmask.gate.comparison import Comparison
from popmask.release import pictures
from popmask.release.columns import Column
from popmask.release.config import Config
from popmask.release.html import render
from popmask.release.record import RunRecord
from popmask.tables.arrays import without_arrays
from popmask.tables.encode import Encoded, Encoder
from popmask.tables.kinds import kind_of
from popmask.tables.parts import Parts

_LINKS = 12
_PICTURED_ROWS = 100_000
_PAIRED_VARIABLES = 40


def public_report(
    rows: Parts,
    columns: Sequence[Column],
    header: Mapping[str, Any],
    facts: Mapping[str, Any],
    files: Mapping[str, str],
    *,
    is_drawn: bool,
    with_codes: Collection[str] = (),
) -> str:
    """Built from the released rows and the manifest's facts, and given nothing else."""
    table = rows.head(_PICTURED_ROWS)  # a sample, since the order is random
    encoder = Encoder(without_arrays(table))
    return render(
        "public.html",
        header=header,
        facts=facts,
        files=files,
        rows=rows.num_rows,
        is_drawn=is_drawn,
        pictured=table.num_rows,
        columns=columns,
        with_codes=with_codes,
        kinds={field.name: kind_of(field) for field in table.schema},
        histograms=pictures.histograms(encoder, [encoder.encode(table)], facts["weight"] if facts["masked"] else None),
    )


def public_cells_report(
    rows: int, exhibits: Sequence[Markup], header: Mapping[str, Any], facts: Mapping[str, Any], files: Mapping[str, str]
) -> str:
    """Likewise, for tables or a map."""
    return render("public_cells.html", header=header, facts=facts, files=files, rows=rows, exhibits=exhibits)


def private_report(
    record: RunRecord,
    config: Config,
    comparisons: Mapping[str, Comparison],
    batch_rows: int,
    maps: Sequence[Markup] = (),
) -> str:
    """`comparisons` holds the candidates that can be drawn, by label. `batch_rows` is 0 unless appending."""
    featured = record.featured
    drawn, trouble = {}, None
    if featured and featured.label in comparisons and comparisons[featured.label].reference.source.num_columns > 1:
        try:
            drawn = _pictures(featured.label, comparisons)
        except Exception as error:  # the verdict matters more than its pictures
            trouble = safe_message(error)
    return render(
        "private.html",
        record=record,
        config=config,
        pictures=drawn,
        trouble=trouble,
        batch_rows=batch_rows,
        maps=maps,
        risk_map=pictures.risk_map(record.candidates, config.gate.max_membership),
    )


def _pictures(featured: str, comparisons: Mapping[str, Comparison]) -> dict[str, Any]:
    comparison = comparisons[featured]
    marking = comparison.reference.marking
    labels = [featured, *(label for label in comparisons if label != featured)]
    if marking:
        # Skipped questions and missing inputs stay linked by design, and would drown the links that masking cuts.
        def complete(compared: Comparison, side: int) -> Encoded:
            rows = (compared.baseline, compared.candidate)[side]
            strata = marking.strata(rows)
            asked = np.all([strata == strata.min(), *(~skip.covers(rows) for skip in marking.skips)], axis=0)
            return compared.in_given_order[side].rows(asked if asked.any() else strata == strata.min())

        tables = [complete(comparison, 0), *(complete(comparisons[label], 1) for label in labels)]
        pairs = [pair for first, second in combinations(marking.groups, 2) for pair in product(second, first)]
        pairs = [pair for pair in pairs if pair[1] not in marking.learnt]
    else:
        source = comparison.reference.source
        tables = [comparison.encoder.encode(source), *(comparisons[label].in_given_order[1] for label in labels)]
        pairs = list(combinations(comparison.reference.described_columns[:_PAIRED_VARIABLES], 2))
    links = pictures.links(tables[:2], pairs, _LINKS, by_loss=comparison.reference.target is not None)
    titled = zip(["source", *labels], tables, strict=True)
    return {
        "links": links,
        "marked": marking.marked if marking else (),
        "grids": [(title, pictures.lift_grid(title, table, links[0])) for title, table in titled],
        "baseline": "source" if comparison.reference.target is None else "target",
        "histograms": pictures.histograms(
            comparison.encoder, comparison.in_given_order, marking.weight if marking else None
        ),
    }
