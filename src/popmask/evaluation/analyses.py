"""The models that the evaluation section names, fitted to the original and to the release."""

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.evaluation.figures import Figure
from popmask.evaluation.spec import EvaluationSpec
from popmask.metrics import estimators
from popmask.metrics.analyses import (
    Examples,
    cluster_quality,
    interval_overlaps,
    model_scores,
    ranking_agreement,
)
from popmask.metrics.design import Domains, Survey
from popmask.metrics.features import points
from popmask.tables.encode import Encoded, Encoder
from popmask.tables.parts import Parts

_MODEL_ROWS = 10_000
_TESTED_SHARE = 0.3
_MOST_CLASSES = 50
_FEWEST_EXAMPLES = 30


def require_suitable(spec: EvaluationSpec, source: pa.Table) -> None:
    """Refuse an analysis that the source itself could not support."""
    outcomes = {"label": spec.label, "regression": next(iter(spec.regression_columns), None)}
    for key, name in ((key, name) for key, name in outcomes.items() if name):
        column = Encoder(source.select([name])).encode(source)
        classes, most = len(_levels(column.values)), _MOST_CLASSES if key == "label" else 2
        if classes < 2:
            raise InputError(f"evaluation.{key}: '{name}' has only one class, so there is nothing to predict.")
        if column.nominal[0] and classes > most:
            raise InputError(f"evaluation.{key}: '{name}' has {classes:,} classes. Choose a number, or at most {most}.")
    if spec.label and source.num_columns < 2:
        raise InputError(f"evaluation.label: there is no column to predict '{spec.label}' from.")
    if spec.clusters and not any(Encoder(source.slice(0, 0)).quantities):
        raise InputError("evaluation.clusters: the table has no numeric column.")


def models(real: Encoded, released: Encoded, held_out: Encoded | None, label: str) -> dict[str, Figure]:
    """How well models trained on the release predict the label. The rows must be in random order."""
    inputs = [name for name in real.names if name != label]
    classify = real.select([label]).nominal[0] or len(_levels(real.column(label))) == 2

    def examples(table: Encoded, tested_share: float) -> list[Examples]:
        rows = np.flatnonzero(~np.isnan(table.column(label)))[:_MODEL_ROWS]
        parts = [table.rows(chosen) for chosen in np.split(rows, [int(len(rows) * (1 - tested_share))])]
        labels = [part.column(label) for part in parts]
        if classify:
            labels = [np.searchsorted(_levels(real.stacked_on(released).column(label)), outcome) for outcome in labels]
        return [Examples(points(p.select(inputs), real), outcome) for p, outcome in zip(parts, labels, strict=True)]

    train, test = examples(real, _TESTED_SHARE)
    test = test if held_out is None else examples(held_out, 0)[0]
    released_train, released_test = examples(released, _TESTED_SHARE)
    for title, sets in ("original", (train, test)), ("release", (released_train, released_test)):
        if any(len(sample.labels) < _FEWEST_EXAMPLES or not np.ptp(sample.labels) for sample in sets):
            remark = f"In the {title}, '{label}' has only one class, or too few rows."
            return dict.fromkeys(("model_score", "ranking_agreement"), Figure(remark=remark))
    (best,) = model_scores(train, [test], classify=classify)
    on_real, on_released = model_scores(released_train, [test, released_test], classify=classify)
    score = Figure(
        value=np.mean(list(on_real.values())),
        control=np.mean(list(best.values())),
        details={
            title: scores[name] for name in best for title, scores in ((name, on_real), (f"{name}, control", best))
        },
        remark="With no hold-out, the test rows are the original's, which rewards copying." * (held_out is None),
    )
    return {"model_score": score, "ranking_agreement": Figure(value=ranking_agreement(best, on_released))}


def regression(real: Encoded, released: Encoded, names: list[str]) -> dict[str, Figure]:
    """The overlap of a regression's confidence intervals, fitted to each table.

    On complete rows. A category's terms are numbered from its second commonest level.
    """
    tables = [table.rows(~np.isnan(table.values).any(axis=1)) for table in (real.select(names), released.select(names))]
    outcomes = _levels(tables[0].column(names[0]))
    terms: dict[str, tuple[str, float | None]] = {}
    for name, values, nominal in tables[0].variables()[1:]:
        levels = enumerate(_levels(values)[1:_MOST_CLASSES], 2)
        terms |= {f"{name} #{rank}": (name, level) for rank, level in levels} if nominal else {name: (name, None)}
    intervals = []
    for title, table in zip(("original", "release"), tables, strict=True):
        columns = [
            table.column(name) if level is None else table.column(name) == level for name, level in terms.values()
        ]
        outcome = table.column(names[0])
        variables = [1.0 * (outcome == outcomes[1]) if len(outcomes) == 2 else outcome, *columns]
        rows = Survey(Parts.single(pa.table(variables, names=list(map(str, range(len(variables)))))))
        (found,) = estimators.regression(Domains(rows, _as_one_domain), is_binary=len(outcomes) == 2)
        if np.isnan(found[:, 1:]).any():
            remark = f"The regression cannot be fitted to the {title}: a term is constant, or follows from the others."
            return {"interval_overlap": Figure(remark=remark)}
        intervals.append(found[:, 1:])
    overlaps = interval_overlaps(*intervals)
    details = dict(zip(["intercept", *terms], overlaps.tolist(), strict=True))
    return {"interval_overlap": Figure(value=overlaps.mean(), details=details)}


def clustering(real: Encoded, released: Encoded, clusters: int) -> dict[str, Figure]:
    """The quality of k-means on the numeric columns, standardised by the original. Rows must be in random order."""
    numbers = [name for name, _, nominal in real.variables() if not nominal]
    before, after = (cluster_quality(points(t.select(numbers), real)[:_MODEL_ROWS], clusters) for t in (real, released))
    names = "davies_bouldin", "cluster_distance"
    if before is None or after is None:
        return dict.fromkeys(names, Figure(remark="There are too few distinct rows for so many clusters."))
    return {
        name: Figure(value=value, control=control) for name, value, control in zip(names, after, before, strict=True)
    }


def _levels(values: np.ndarray) -> np.ndarray:
    return np.asarray(np.unique(values[~np.isnan(values)]))


def _as_one_domain(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(table.num_rows), np.column_stack(table.columns).astype(float)
