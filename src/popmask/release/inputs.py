"""From a config's data section to tables."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core import limits
from popmask.core.errors import InputError, require_columns
from popmask.gate.target import accepted_target
from popmask.marking.condition import columns_in, evaluate_condition
from popmask.methods.settings import DataConfig, Generated
from popmask.release.populations import generate
from popmask.tables.codebook import require_described
from popmask.tables.codes import in_words_of_source, with_codes_like, with_codes_read, with_reasons_like
from popmask.tables.files import file_name
from popmask.tables.formats.statistical_writer import variable_names
from popmask.tables.kinds import Kind, is_text, kind_of, plain
from popmask.tables.labels import Labels, reason_columns
from popmask.tables.missing import Kinds, kinds_of_missing, needless_reasons, with_sole_reasons
from popmask.tables.names import all_spelt_as, require_few_enough_to_release, spelt_as
from popmask.tables.read import read_stored, typed
from popmask.tables.reading import Reading
from popmask.tables.stored import Stored, require_settled
from popmask.tables.text import matches
from popmask.tables.write import neutralised, with_tidy_categories


@dataclass(frozen=True)
class Source:
    table: pa.Table
    stored: pa.Table
    """The same rows as the file has them, with every column."""
    labels: dict[str, Labels]
    kinds: Kinds = field(default_factory=dict)
    """Of missing value, in each column whose listed codes were set apart."""

    def settled(self) -> "Source":
        """Without the columns of reasons that tell nothing."""
        table = self.table.drop_columns(needless_reasons(self.kinds))
        return Source(table, self.stored, with_sole_reasons(self.labels, self.kinds))


def load_source(data: DataConfig, rng: np.random.Generator | None = None) -> pa.Table:
    return read_source(data, rng).table


def with_reading(data: DataConfig, source: str, reading: Reading) -> DataConfig:
    """For another file, and with what a command's flags say of how to read it."""
    given = {key: getattr(reading, key) for key in reading.model_dump(exclude_defaults=True)}
    given["missing"] = [*data.missing, *reading.missing]
    return data.model_copy(update={"source": source, **given})


def load_holdout(location: str, data: DataConfig, source: pa.Table) -> pa.Table:
    """It is another part of the source's file, so it is read and filtered in the same way."""
    coded = reason_columns(source.column_names)
    kinds = {field.name: Kind.CATEGORY for field in source.schema if is_text(field.type)}
    kinds |= {name: kind_of(source.field(name)) for name in coded if data.labels}
    types = {name: kind for name, kind in (kinds | data.types).items() if name not in coded.values()}
    held_out = _unsettled(data.model_copy(update={"source": location, "types": types}), None)
    return with_reasons_like(held_out.table, source.schema)


def load_auxiliary(location: str, data: DataConfig, source: pa.Schema, keeps_codes: bool = False) -> pa.Table:
    """Whatever it has of the source's columns. Only its codes and spelling are taken to be the source's."""
    kinds = {field.name: Kind.CATEGORY for field in source if is_text(field.type)}
    shared, file = {"missing", "dates", "last_year", "decimal"}, file_name(location)
    stored = read_stored(location, reading := Reading(**data.model_dump(include={*shared, "codebook"}), types=kinds))
    stored = with_codes_like(stored, source, data, file, keeps_codes)
    names = [name for name in stored.table.column_names if spelt_as(name, source.names) in source.names]
    _require_settled_beside(stored, names, shared)
    reading = reading.model_copy(update={"types": {name: kinds[name] for name in names if name in kinds}})
    return typed(replace(stored, table=stored.table.select(names), keeps_arrays=True), reading, file).table


def _require_settled_beside(stored: Stored, columns: list[str], keys: set[str]) -> None:
    """For a file beside the source, whose column names show whether its first row was a header."""
    require_settled([guess for guess in stored.guesses if guess.key != "header"], columns, keys=keys)


def read_source(
    data: DataConfig,
    rng: np.random.Generator | None,
    kinds: Mapping[str, Kind] | None = None,
    *,
    with_arrays: bool = False,
    keeps_codes: bool = False,
) -> Source:
    """`rng` is for a generated source. `kinds` are for any of these columns that it has and `data.types` leaves out.

    With them, no row has a say in how another is read or chosen. `keeps_codes` keeps those of `data.missing` distinct.
    """
    source = _unsettled(data, rng, kinds, with_arrays=with_arrays, keeps_codes=keeps_codes)
    require_described(data.spelt_as(known := source.stored.column_names).codebook, known)
    return source.settled()


def _unsettled(
    data: DataConfig,
    rng: np.random.Generator | None,
    kinds: Mapping[str, Kind] | None = None,
    *,
    with_arrays: bool = False,
    keeps_codes: bool = False,
) -> Source:
    if isinstance(data.source, str):
        reading = data.model_copy(update={"types": {**(kinds or {}), **data.types}})
        stored = read_stored(
            data.source, reading, cellwise=kinds is not None, accept=partial(_require_few_enough, data)
        )
        require_settled(stored.guesses)
    else:
        drawn = data.source
        assert isinstance(drawn, Generated)  # a database is read from its copy
        stored = Stored(generate(drawn.population, drawn.rows, drawn.options, np.random.default_rng(rng)))
    known = stored.table.column_names
    implied = {spelt: kind for name, kind in (kinds or {}).items() if (spelt := spelt_as(name, known)) in known}
    data = data.model_copy(update={"types": implied | data.spelt_as(known).types})
    choosing = columns_in(data.where, known, "data.where") if data.where and kinds is not None else []
    if untyped := [name for name in choosing if name not in data.types]:
        raise InputError(f"data.where uses '{untyped[0]}', whose type one row could tip. Give it under data.types.")
    source, unfiltered = selected(replace(stored, keeps_arrays=with_arrays), data, data.title, keeps_codes)
    require_rows(source.table.num_rows, data)
    return replace(source, table=with_tidy_categories(source.table, unfiltered))


def selected(stored: Stored, data: DataConfig, file: str, keeps_codes: bool) -> tuple[Source, pa.Table]:
    """The rows and columns that the config asks for, and the same columns with every row."""
    filed = stored.table
    apart = data.with_types_spelt_as(filed.column_names).keeping_apart(filed.column_names, keeps_codes)
    stored = with_codes_read(stored, data, file, apart)
    known, table = stored.table.column_names, stored.table
    data = data.spelt_as(known)
    wanted = _wanted(data, known)
    used = list(dict.fromkeys(wanted + (columns_in(data.where, known, "data.where") if data.where else [])))
    require_settled(stored.guesses, used)
    reading = data.model_copy(update={"types": {name: kind for name, kind in data.types.items() if name in used}})
    whole = typed(replace(stored, table=table.select(used)), reading, file)
    chosen, labels = whole.table.select(wanted), {name: whole.labels[name] for name in wanted if name in whole.labels}
    rows = chosen
    if data.where:
        meets = evaluate_condition(data.where, whole.table, "data.where")
        rows, filed = chosen.filter(meets), filed.filter(meets)
    return Source(rows, filed, labels, kinds_of_missing(rows, apart, filed.column_names)), chosen


def require_rows(rows: int, data: DataConfig) -> None:
    if not rows:
        raise InputError(f"data.where leaves {data.title} empty. Loosen the condition.")


def _wanted(data: DataConfig, known: list[str]) -> list[str]:
    for key in "columns", "identifiers", "keep", "keys", "confidential", "types":
        require_columns(getattr(data, key) or [], known, f"data.{key}")
    roles = {key: name for key in ("weight", "unit") if (name := getattr(data, key))}
    for key, name in roles.items():
        require_columns([name], known, f"data.{key}")
    # Masking needs the unit, so one that is listed as an identifier is dropped only on publication.
    reasons = reason_columns(known)

    def with_reasons(names: list[str]) -> dict[str, None]:
        return dict.fromkeys(column for name in names for column in (name, reasons.get(name)) if column is not None)

    chosen, withheld = with_reasons([*(data.columns or known), *roles.values()]), with_reasons(data.identifiers)
    wanted = [name for name in chosen if name not in withheld or name == data.unit]
    if not wanted:
        raise InputError("data.identifiers leaves no column to release.")
    require_few_enough_to_release(
        len(wanted) - len(reason_columns(wanted)), data.title, "Choose among them with data.columns."
    )
    return wanted


def _require_few_enough(data: DataConfig, known: list[str]) -> None:
    if len(known) > limits.COLUMNS_TO_MASK:
        _wanted(data.spelt_as(known), known)


def load_companion(
    location: str, data: DataConfig, source: pa.Table, *, is_release: bool, keeps_codes: bool = False
) -> pa.Table:
    """A target or a release, with its text still untyped, since the source decides the types.

    A release is judged as it stands: its index, which can undo the masking, and its empty rows are kept.
    """
    texts = {name: plain(source[name]) for name in source.column_names if is_text(source[name].type)}
    has_blanks = any(matches(pc.unique(text), r"(?s)|\s.*|.*\s").any() for text in texts.values())
    shared = {"missing", "dates", "last_year", *(() if is_release else ("decimal", "empty_rows"))}
    as_it_stands = {"empty_rows": "keep", "quotes": True, "footer": 0}
    settings = data.model_dump(include={*shared, "codebook"}) | (as_it_stands if is_release else {})
    reading = Reading(**settings, types=dict.fromkeys(texts, Kind.CATEGORY))

    def accept(names: list[str]) -> None:
        if is_release or not data.columns:
            used = len(names) - len(data.identifiers)
            require_few_enough_to_release(used, file_name(location), "Give it the source's columns.")

    read = partial(read_stored, location, keep_index=is_release, keep_blanks=has_blanks, accept=accept)
    stored, file = read(reading), file_name(location)
    # It may have been saved by another program than the source, so these keys settle only what it leaves open.
    if left_open := {guess.key for guess in stored.guesses if guess.choices} & {"decimal", "encoding"}:
        stored = read(reading.model_copy(update=data.model_dump(include=left_open)))
    given = stored.table.column_names
    names = dict(zip(given, _source_names(given, data, source.column_names), strict=True))
    _require_settled_beside(stored, [old for old in given if names[old] in source.column_names], shared | left_open)
    declared = stored.declared_missing
    stored = Stored(
        stored.table.rename_columns(list(names.values())),
        labels={names[old]: labels for old, labels in stored.labels.items()},
        declared_missing=declared and {names[old]: codes for old, codes in declared.items()},
    )
    coded = reason_columns(source.column_names)
    if is_release and (data.codebook or reason_columns(stored.table.column_names) != coded):
        labels = _unsettled(data, None, keeps_codes=True).labels
        stored, reading = in_words_of_source(stored, source.column_names, labels, reading)
    stored = with_codes_like(stored, source.schema, reading, file, keeps_codes)
    stored = replace(stored, labels=stored.labels | dict.fromkeys(coded.values(), Labels(replace_codes=True)))
    codes = [*data.missing, *neutralised(pa.array(data.missing, pa.string())).to_pylist() * is_release]
    return typed(stored, Reading(missing=codes), file).table


def _source_names(names: list[str], data: DataConfig, known: list[str]) -> list[str]:
    """Undo what a release's format, or another hand, has done to the column names."""
    if isinstance(data.header, list) and names == [f"column_{at}" for at in range(1, len(data.header) + 1)]:
        return data.header
    reasons = set(reason_columns(known).values())
    for spelling in (
        neutralised(pa.array(known)).to_pylist(),
        variable_names(known, "dta"),
        variable_names(known, "sav"),
    ):
        originals = dict(zip(spelling, known, strict=True))
        # Stata and SPSS files hold reasons as codes, with no column of their own.
        changed = {old for old, name in originals.items() if name not in reasons} - set(known)
        if set(names) >= changed != set():
            names = [originals.get(name, name) for name in names]
    respelt = all_spelt_as(names, known)
    return respelt if len(set(respelt)) == len(respelt) else names


def load_target(location: str, data: DataConfig, source: pa.Table, keeps_codes: bool = False) -> pa.Table:
    table = load_companion(location, data, source, is_release=False, keeps_codes=keeps_codes)
    left_out = [name for name in table.column_names if name not in source.column_names]
    unwanted = [name for name in left_out if data.columns or name in all_spelt_as(data.identifiers, left_out)]
    return accepted_target(table.drop_columns(unwanted), source, f"The target {file_name(location)}")


def split_rows(table: pa.Table, held_out: int, rng: np.random.Generator) -> tuple[pa.Table, pa.Table]:
    """The rest, and that many rows chosen at random."""
    order = rng.permutation(table.num_rows)
    return table.take(order[held_out:]), table.take(order[:held_out])
