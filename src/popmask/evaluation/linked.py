"""The evaluation of linked tables, whether masked or synthetic: what lies between tables, in series, and in units."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError, quoted
from popmask.core.randomness import sample_rows
from popmask.evaluation import utility
from popmask.evaluation.attacks import Attacks, Holdout, require_unseen
from popmask.evaluation.figures import Evaluation, Figure
from popmask.marking.constraints import Constraints
from popmask.marking.linked.frames import Frames, keys_of, tables_of
from popmask.marking.linked.joined import Join
from popmask.marking.linked.keys import Keys, without_keys
from popmask.marking.linked.series import beside, count_title, in_order, of_ancestors, positions_of, titled
from popmask.marking.linked.tree import Linked
from popmask.marking.structure.text_dates import with_dates
from popmask.metrics.features import ranks
from popmask.metrics.fidelity import Names, shape_errors, trend_errors
from popmask.metrics.identifiers import identifier_columns
from popmask.metrics.series import autocorrelations, count_distance, transition_distance
from popmask.tables.conform import conform
from popmask.tables.encode import Encoded, encode_together
from popmask.tables.frames import require_moderate

_ROWS, _PAIRS = 50_000, 1000


def evaluate_linked(source: Linked, release: Linked, held_out: Linked | None, rng: np.random.Generator) -> Evaluation:
    """The held-out units are the attacks' control. All three must have the same tables and columns."""
    errors = linked_errors(source, release, rng)
    return _of_whole_units(source, release, held_out, rng).adding(errors)


def linked_errors(source: Linked, release: Linked, rng: np.random.Generator) -> dict[str, Figure]:
    """The measures of utility in each table, between tables and in series."""
    source, release = in_order(source), in_order(release)
    shapes, relations, lags, transitions = (dict[Names, float]() for _ in range(4))
    for name, table in source.tables.items():
        if not (table.rows.num_columns and len(release[name])):
            continue
        real, drawn = encode_together(*(titled(linked, name) for linked in (source, release)))
        own = [f"{name}.{column}" for column in table.rows.column_names]
        shapes |= {(title,): error for title, error in shape_errors(real.select(own), drawn).items()}
        if table.parent:
            relations |= _relations(source, release, name, rng)
        for title in (title for title in own if table.time and title != f"{name}.{table.time}"):
            sides = (real.column(title), table.owners), (drawn.column(title), release[name].owners)
            is_nominal = real.select([title]).nominal[0]
            transitions[title,] = transition_distance(*sides, is_nominal)
            if not is_nominal:
                lags |= dict(_changes_in_autocorrelation(title, *sides))
        if table.time:
            gaps = [_gaps(linked, name) for linked in (source, release)]
            shapes |= {(title,): error for title, error in shape_errors(*gaps).items()}
    children = [name for name, table in source.tables.items() if table.parent and len(release[table.parent])]
    counts: dict[Names, float] = {
        (count_title(name),): count_distance(source.counts(name), release.counts(name)) for name in children
    }
    errors = {
        "shape_error": shapes,
        "count_error": counts,
        "relation_error": relations,
        "autocorrelation_error": lags,
        "transition_error": {title: error for title, error in transitions.items() if not np.isnan(error)},
    }
    return {name: utility.mean_of(found, len(found)) for name, found in errors.items() if found}


def _of_whole_units(source: Linked, release: Linked, held_out: Linked | None, rng: np.random.Generator) -> Evaluation:
    join = Join(source, source.root)
    seen, released, controls = join(source), join(release), held_out and join(held_out)
    if not seen.num_columns:
        raise InputError("The tables share no column but keys and identifiers.")
    if controls is not None:
        require_unseen(controls, seen)
    attacks = Attacks(Holdout(seen, released, controls), seen.column_names, None, rng)
    figures = utility.detection(*encode_together(seen, released))
    figures |= attacks.copied_uniques() | attacks.closest_record() | attacks.membership()
    note = f"Detection and the attacks see whole units: a row of '{source.root}' with summaries of its descendants."
    members, count = attacks.sizes
    return Evaluation(figures=figures, members=members, controls=count, notes=(note,))


def _relations(source: Linked, release: Linked, name: str, rng: np.random.Generator) -> dict[Names, float]:
    """The change in each strong relation of a column to an ancestor's or, outside a series, to a sibling's."""
    tables, own = [], titled(source, name).column_names
    for linked in source, release:
        rows, columns = sample_rows(len(linked[name]), _ROWS, rng), titled(linked, name)
        siblings = columns.take(_some_sibling(linked[name].owners, rng).take(rows))
        siblings = pa.table(siblings.columns, pa.schema(f.with_name(f"{f.name} (sibling)") for f in siblings.schema))
        parts = columns.take(rows), of_ancestors(linked, name, rows), *[siblings] * (not source[name].time)
        tables.append(beside(*parts))
    pairs: list[Names] = [(title, other) for title in own for other in tables[0].column_names[len(own) :]]
    real, drawn = _in_ranks(*encode_together(*tables))
    return trend_errors(real, drawn, [pairs[at] for at in sample_rows(len(pairs), _PAIRS, rng)])


def _in_ranks(real: Encoded, drawn: Encoded) -> list[Encoded]:
    """Otherwise a few large units would decide every relation."""
    columns = [values if nominal else ranks(values) for _, values, nominal in real.stacked_on(drawn).variables()]
    return [replace(real, values=side) for side in np.split(np.column_stack(columns), [len(real)])]


def _some_sibling(owners: np.ndarray, rng: np.random.Generator) -> pa.Array:
    """For each row, another with its parent, if there is one. The rows must be in order."""
    sizes, positions = np.bincount(owners)[owners], positions_of(owners)
    others = (positions + rng.integers(1, np.maximum(sizes, 2))) % sizes
    return pa.array(np.arange(len(owners)) - positions + others, mask=sizes == 1)


def _changes_in_autocorrelation(
    title: str, real: tuple[np.ndarray, np.ndarray], drawn: tuple[np.ndarray, np.ndarray]
) -> Iterator[tuple[Names, float]]:
    for kind, before, after in zip(
        ("pooled", "within"), autocorrelations(*real), autocorrelations(*drawn), strict=True
    ):
        if not np.isnan(before):
            yield (f"{title} ({kind})",), abs(before - np.nan_to_num(after))


def _gaps(linked: Linked, name: str) -> Encoded:
    table = linked[name]
    gaps = np.diff(table.times)[np.diff(table.owners) == 0].round(9)
    return Encoded(gaps[:, None], (f"{name}.{table.time} (gap)",), (False,))


def evaluate_frames(
    original: Frames,
    released: object,
    holdout: object,
    links: Mapping[str, str],
    times: str | Sequence[str],
    rng: np.random.Generator,
) -> Evaluation:
    """Evaluate on the columns that the original and the release share, less keys and identifiers."""
    tables = {name: with_dates(table, Constraints())[0] for name, table in tables_of(original, "The original").items()}
    keys = keys_of(tables, links, times)
    source, given = without_keys(tables, keys), _like(tables, released, "The release")
    unseen = []
    for name, table in source.tables.items():
        apart = {*identifier_columns(table.rows), *(set(table.rows.column_names) - set(given[name].column_names))}
        unseen += [f"{name}.{column}" for column in sorted(apart - {table.time})]
        source = source.having(name, replace(table, rows=table.rows.drop_columns(list(apart - {table.time}))))
    release = _linked_like(source, given, keys, "The release")
    held_out = None
    if holdout is not None:
        held_out = _linked_like(source, _like(tables, holdout, "The hold-out"), keys, "The hold-out")
    notes = [f"No measure sees {quoted(unseen)}: identifiers, or not in the release."] * bool(unseen)
    notes += ["The attacks need real units that the release was not made from: give holdout=."] * (holdout is None)
    return evaluate_linked(source, release, held_out, rng).noting(*notes)


def _like(original: Mapping[str, pa.Table], frames: object, role: str) -> dict[str, pa.Table]:
    if not (isinstance(frames, Mapping) and set(frames) == set(original)):
        raise InputError(f"{role} must be a dict with the original's tables, {quoted(original)}.")
    return tables_of(frames, role)


def _linked_like(source: Linked, tables: Mapping[str, pa.Table], keys: Mapping[str, Keys], role: str) -> Linked:
    """A table with no children needs no key, and a time is known for one only once it has the source's type."""
    needed = {name: replace(k, key=k.key if source.children(name) else None, time=None) for name, k in keys.items()}
    try:
        linked = without_keys(tables, needed)
    except InputError as error:
        raise InputError(f"{role}: {error}") from None
    for name, table in source.tables.items():
        rows, title = linked[name].rows, f"{role}'s '{name}'"
        rows = rows.select([column for column in table.rows.column_names if column in rows.column_names])
        rows = conform(rows, table.rows, title) if table.rows.num_columns else table.rows
        require_moderate(rows, title)
        linked = linked.having(name, replace(linked[name], rows=rows, time=table.time))
    return Linked({name: linked[name] for name in source.tables})
