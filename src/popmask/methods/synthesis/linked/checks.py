"""The gate's checks on synthetic linked tables. Rarity and chance are both reckoned in units, and never in rows."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from popmask.core.errors import quoted
from popmask.gate import policy
from popmask.gate.checks import Checks
from popmask.gate.policy import GateConfig
from popmask.gate.verdict import Check, not_applicable
from popmask.marking.linked.series import RareHashes, count_title, in_order, stretches
from popmask.marking.linked.tree import Linked
from popmask.metrics.distances import Sample, kolmogorov_smirnov, total_variation
from popmask.metrics.null_distribution import Measure, critical_value
from popmask.tables.encode import encode_together
from popmask.tables.hashes import combined, row_hashes, value_hashes
from popmask.tables.rare import FEWEST_RECORDS, has_label, pooled_like, rare_labels

_LENGTHS = 3, 10


def checks_on(source: Linked, release: Linked) -> Checks:
    """Every check here, by name. The release must have the source's tables and columns."""
    return {
        "marginals": lambda comparison: check_marginals(source, release, comparison.limits),
        "child_counts": lambda comparison: check_child_counts(source, release, comparison.limits),
        "rare_labels": lambda _: check_rare_labels(source, release),
        "copies": lambda comparison: check_copies(source, release, comparison.limits),
    }


def check_marginals(source: Linked, release: Linked, limits: GateConfig) -> Check:
    """Each column's distribution and missing rate, in each table."""
    measures = {}
    alpha = policy.MARGINAL_ALPHA / 4 / max(sum(table.rows.num_columns for table in source.tables.values()), 1)
    for name, real, drawn in _with_columns(source, release):
        encoded = encode_together(pooled_like(real, drawn), drawn)
        for column, _, nominal in encoded[0].variables():
            before = _clustered(encoded[0].column(column), source.units(name))
            after = _clustered(encoded[1].column(column), release.units(name))
            found = [total_variation(before.missingness(), after.missingness(), alpha)]
            before, after = before.present(), after.present()
            if len(before.values) and len(after.values):
                found.append((total_variation if nominal else kolmogorov_smirnov)(before, after, alpha))
            measures[f"{name}.{column}"] = max(found, key=lambda measure: _excess(measure, limits.max_marginal))
    return _check("marginals", measures, limits.max_marginal, "The distribution of '{}' moved by {:.3f}.")


def check_child_counts(source: Linked, release: Linked, limits: GateConfig) -> Check:
    """The distribution of each number of children, and that none lies beyond what three units reach."""
    measures, outlying = {}, []
    for name, table in source.tables.items():
        if table.parent and len(release[table.parent]):
            real, drawn, units = source.counts(name), release.counts(name), source.units(table.parent)
            sides = _clustered(1.0 * real, units), _clustered(1.0 * drawn, release.units(table.parent))
            measures[count_title(name)] = kolmogorov_smirnov(*sides, policy.MARGINAL_ALPHA / 2 / len(source.tables))
            reaching = (np.unique(units[beyond]) for beyond in (real <= drawn.min(), real >= drawn.max()))
            outlying += [count_title(name)] * (min(map(len, reaching)) < FEWEST_RECORDS)
    if not outlying:
        return _check("child_counts", measures, limits.max_marginal, "The distribution of '{}' moved by {:.3f}.")
    return Check(
        name="child_counts",
        status=policy.status_of(failed=True),
        summary=f"{quoted(outlying)} goes beyond what three units of the source reach.",
        columns=tuple(outlying),
        case="outlying",
    )


def check_rare_labels(source: Linked, release: Linked) -> Check:
    shares = {
        f"{name}.{column}": float(has_label(drawn[column], labels).mean())
        for name, real, drawn in _with_columns(source, release)
        for column, labels in rare_labels(real, [pa.chunked_array([source.units(name)])]).items()
    }
    held = sorted((title for title in shares if shares[title]), key=lambda title: -shares[title])
    return Check(
        name="rare_labels",
        status=policy.status_of(failed=bool(held)),
        summary=f"{quoted(held) or 'No column'} holds a label that fewer than three units have in the source.",
        effect=max(shares.values(), default=0),
        tolerance=0,
        columns=tuple(held),
    )


def check_copies(source: Linked, release: Linked, limits: GateConfig) -> Check:
    """Rows, stretches of series and whole units that fewer than three units have, beyond what fresh units match.

    Times are left out, so that a series is found even if it was moved.
    """
    source, release = in_order(source), in_order(release)
    tables = {name: pooled_like(real, drawn) for name, real, drawn in _with_columns(source, release)}
    real, drawn = _pieces(source, tables), _pieces(release, {name: release[name].rows for name in tables})
    measures, shared = {}, [title for title in real if title in drawn]
    for title in shared:
        (hashes, units), (new_hashes, new_units) = real[title], drawn[title]
        rare = RareHashes.of(hashes, units)
        is_copy, sizes = rare.matched_by(new_hashes), [_clustered(side, side).size for side in (units, new_units)]
        usual = rare.by_chance.mean()
        variance = 3 * _variance(rare.by_chance, units) + _variance(is_copy, new_units)
        deviation = np.sqrt(max(variance, max(usual, 1 / len(hashes)) * (3 / len(hashes) + 1 / len(new_hashes))))
        # Where no two units come close, one copied unit is enough, so its own spread must not excuse it.
        deviation = deviation if usual else np.sqrt(3 / len(hashes) ** 2 + 1 / len(hashes) / len(new_hashes))
        step = 2 / min(sizes if usual else (len(hashes), len(new_hashes))) / deviation
        chance = critical_value(policy.COPIES_ALPHA / len(shared), min(step, 10)) * deviation
        measures[title] = Measure(max(is_copy.mean() - usual, 0), chance)
    return _check("copies", measures, limits.max_copies, "Of {}, {:.1%} more are copies than fresh units would give.")


def _pieces(linked: Linked, tables: Mapping[str, pa.Table]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each kind of thing that could be copied, the hashes and their units."""
    found, whole = {}, np.zeros(len(linked[linked.root]), np.uint64)
    for number, (name, rows) in enumerate(tables.items(), 1):
        table, units = linked[name], linked.units(name)
        rows = rows.drop_columns([table.time] if table.time else [])
        hashes = row_hashes(rows) if rows.num_columns else np.zeros(len(table), np.uint64)
        found[f"the rows of '{name}'"] = hashes, units
        np.add.at(whole, units, combined([hashes, np.full_like(hashes, number)], len(hashes)))
        columns = {f"{name}.{column}": value_hashes(rows[column]) for column in rows.column_names if table.time}
        for title, values in (columns | {name: hashes} if table.time else {}).items():
            for length in _LENGTHS:
                runs, ends = stretches(values, table.owners, length)
                # A series that stands still would otherwise count one chance match again and again.
                once = np.unique(combined([runs, units[ends].astype(np.uint64)], len(runs)), return_index=True)[1]
                found[f"the stretches of {length} in '{title}'"] = runs[once], units[ends][once]
    found["the whole units"] = whole, np.arange(len(whole))
    return {title: pair for title, pair in found.items() if len(pair[0])}


def _with_columns(source: Linked, release: Linked) -> Iterator[tuple[str, pa.Table, pa.Table]]:
    return ((name, table.rows, release[name].rows) for name, table in source.tables.items() if len(release[name].rows))


def _clustered(values: np.ndarray, units: np.ndarray) -> Sample:
    """A sample that is only as precise as if each unit's rows were all alike."""
    return Sample(values, np.ones(len(values)), np.bincount(units)[units])


def _variance(flags: np.ndarray, units: np.ndarray) -> float:
    """That of their share, where units are independent and their rows are not."""
    return float((np.bincount(units, flags - flags.mean()) ** 2).sum() / len(flags) ** 2)


def _excess(measure: Measure, tolerance: float) -> float:
    return measure.value / max(measure.critical_value, tolerance, 1e-12)


def _check(name: str, measures: Mapping[str, Measure], tolerance: float, summary: str) -> Check:
    if not measures:
        return not_applicable(name, "The tables have nothing of the kind to compare.")
    titles = sorted(measures, key=lambda title: -_excess(measures[title], tolerance))
    failing, worst = [title for title in titles if _excess(measures[title], tolerance) > 1], measures[titles[0]]
    coarsest = np.median([measure.critical_value for measure in measures.values()])
    return Check(
        name=name,
        status=policy.status_of(failed=bool(failing), conclusive=bool(coarsest <= policy.COARSEST_RESOLUTION)),
        summary=summary.format(titles[0], worst.value),
        effect=worst.value,
        tolerance=tolerance,
        uncertainty=worst.critical_value,
        details=tuple(summary.format(title, measures[title].value) for title in failing[1:]),
        columns=() if name == "copies" else tuple(failing),
    )
