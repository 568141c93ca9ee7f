"""The risk that a released record is matched to a person by its keys, before and after, and what was lost."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError
from popmask.evaluation.figures import Figure, Finding
from popmask.metrics.frequencies import (
    CATEGORY_RULE,
    WILDCARD_RULE,
    frequencies,
    household_risks,
    individual_risks,
    key_codes,
)
from popmask.tables.encode import combination_codes
from popmask.tables.kinds import Kind, kind_of, missing_mask, plain, to_numbers

RISKS = ("sample_uniques", "individual_risk", "expected_matches", "household_matches")
_STRICT_UNIQUES = f"sample uniques, {CATEGORY_RULE}"


def weights_of(table: pa.Table, weight: str | None) -> np.ndarray | None:
    if weight is None:
        return None
    if not kind_of(table.field(weight)).is_quantity or not (to_numbers(table[weight]) > 0).all():
        raise InputError(f"The weight '{weight}' must be a positive number in every row.")
    return to_numbers(table[weight])


def reidentification(
    original: pa.Table, released: pa.Table, keys: Sequence[str], weight: str | None, unit: str | None
) -> dict[str, Figure]:
    """The release's risks of re-identification, each with the original's as its control."""
    before, after = (_risks(table, keys, weight, unit) for table in (original, released))
    remarks = dict.fromkeys(RISKS, f"Counted {WILDCARD_RULE}.")
    remarks[RISKS[0]] += f" There are {after[_STRICT_UNIQUES]:,} {CATEGORY_RULE}, as for k_anonymity."
    details = {RISKS[0]: _small_classes(after)}
    return {
        name: Figure(value=after[name], control=before.get(name), remark=remarks[name], details=details.get(name, {}))
        for name in RISKS
        if name in after
    }


def risk_table(
    original: pa.Table, released: pa.Table, keys: Sequence[str], weight: str | None, unit: str | None
) -> Finding:
    before, after = (_risks(table, keys, weight, unit) for table in (original, released))
    return Finding(
        title="Risk before and after",
        text=f"By the keys {', '.join(keys)}, and unless a row says otherwise {WILDCARD_RULE}. "
        + (
            "The weights give the population's frequencies. "
            if weight
            else "With no weight, the table is the population. "
        )
        + "This takes released keys at face value, so it gives no credit for perturbing them.",
        header=["", "Source", "Release"],
        rows=[[name.replace("_", " "), before[name], after[name]] for name in after],
    )


def loss_table(original: pa.Table, released: pa.Table) -> Finding:
    """The information loss in each column. The tables' rows must correspond."""
    rows, losses = list[list[str | int | float | None]](), []
    for name in released.column_names:
        before, after, loss = plain(original[name]), plain(released[name]), None
        if {kind_of(table.field(name)) for table in (original, released)} <= {Kind.NUMBER, Kind.INTEGER}:
            errors, known = to_numbers(after) - to_numbers(before), to_numbers(before.drop_null())
            is_changed = np.nan_to_num(errors) != 0
            if is_changed.any() and known.var():
                loss = float(100 * np.nanmean(errors**2) / known.var())
                losses.append(loss)
        else:
            is_changed = np.asarray(pc.not_equal(before.cast(pa.string()), after.cast(pa.string())).fill_null(False))
        blanked = int((missing_mask(after) & ~missing_mask(before)).sum())
        if blanked or is_changed.any():
            levels = [pc.count_distinct(column).as_py() for column in (before, after)]
            rows.append([name, int(is_changed.sum()), blanked, *levels, loss])
    overall = f" Its mean over the changed columns of numbers is {np.mean(losses):.3f}%." if losses else ""
    return Finding(
        title="Information loss",
        text=f"Of {released.num_rows:,} released records. Loss is 100 SSE / SST.{overall}"
        if rows
        else "No value changed.",
        header=["Column", "Changed", "Blanked", "Distinct before", "Distinct after", "Loss %"],
        rows=rows,
    )


def _risks(table: pa.Table, keys: Sequence[str], weight: str | None, unit: str | None) -> dict[str, float]:
    codes, weights = key_codes(table, keys), weights_of(table, weight if weight in table.column_names else None)
    sample = frequencies(codes)
    risks = individual_risks(sample, sample if weights is None else frequencies(codes, weights))
    found: dict[str, float] = {"sample_uniques": int((sample == 1).sum())}
    found[_STRICT_UNIQUES] = int((frequencies(codes, wildcards=False) == 1).sum())
    found |= {f"rows under k = {k}": int((sample < k).sum()) for k in (3, 5)}
    found |= {"individual_risk": float(risks.max()), "expected_matches": float(risks.sum())}
    found["global risk %"] = float(100 * risks.mean())
    if unit is not None and unit in table.column_names:
        found["household_matches"] = float(household_risks(risks, combination_codes([table[unit]])).sum())
    return found


def _small_classes(risks: dict[str, float]) -> dict[str, float]:
    return {title: value for title, value in risks.items() if title.startswith("rows under")}
