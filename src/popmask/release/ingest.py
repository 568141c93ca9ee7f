"""Taking a source into a run's work folder, in parts. Later stages see this copy, whatever becomes of the file."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError
from popmask.core.progress import Meter
from popmask.core.storage.arrow import read_arrow, write_arrow
from popmask.core.storage.locations import Location
from popmask.methods.settings import DataConfig
from popmask.release.attempts import attempt_of
from popmask.release.inputs import Source, load_auxiliary, load_target, read_source, require_rows, selected
from popmask.release.ledger.fingerprints import cells_of
from popmask.release.snapshots import snapshots
from popmask.release.store import Run
from popmask.tables.arrays import digests, is_array
from popmask.tables.codebook import Entry, require_described
from popmask.tables.engine import spread
from popmask.tables.files import files_under
from popmask.tables.formats import parquet
from popmask.tables.frames import content_hash
from popmask.tables.kinds import is_maskable, replace_column
from popmask.tables.labels import Labels
from popmask.tables.missing import Kinds, needless_reasons, with_sole_reasons
from popmask.tables.parts import Parts, rows_per_part
from popmask.tables.read import require_short_cells, without_index
from popmask.tables.stored import Stored
from popmask.tables.write import tidy_levels, with_levels

PEOPLE = "people"
"""The run's table of the columns that say whose each row is. It has none if each row is a person."""


@dataclass(frozen=True)
class _Taken:
    name: str
    rows: int
    schema: pa.Schema
    labels: dict[str, Labels]
    kinds: Kinds


_Levels = dict[str, tuple[pa.Array, pa.Array]]
"""For each dictionary column, the values that the chosen rows use, and that any row does."""


def ingest(run: Run, password: str | None = None) -> Run:
    """Copy the inputs into the work folder, and fix the run's randomness. `password` is from a database's block."""
    with snapshots(run, password) as data:
        (_take_parts if run.given_config().engine == "dask" else _take_whole)(run, data)
    pa.default_memory_pool().release_unused()
    config, source = run.config(), run.source()  # which now names the run's copies of the other files
    run.derive_streams(_source_hash(run, source))
    keeps_codes = config.publish.missing_codes
    if isinstance(config.data.target, str):
        run.put_table("target", load_target(config.data.target, config.data, source.table(), keeps_codes))
    for label, method in config.candidates.items():
        if method.auxiliary_file:
            auxiliary = load_auxiliary(method.auxiliary_file, config.data, source.schema, keeps_codes)
            run.put_table(f"auxiliary-{label}", auxiliary)
    return run


def _source_hash(run: Run, source: Parts) -> bytes:
    """For a large source, the file's digest and the way that it was read stand for all parts but the first."""
    first, attempt = content_hash(source.loaders[0]()), attempt_of(run)
    if len(source) == 1 or attempt is None:
        return first
    data = run.given_config().data
    codes = {name: Entry(missing=dict.fromkeys(own.missing, "")) for name, own in data.codebook.items() if own.missing}
    # The streams were pinned with 0 for no footer.
    data = data.model_copy(update={"footer": data.footer or 0, "codebook": codes})
    return first + "".join([*attempt.files, data.model_dump_json(exclude={"source"})]).encode()


def _take_whole(run: Run, data: DataConfig) -> None:
    config = run.given_config()
    data = data.model_copy(update={"unit": config.data.person or data.unit})
    with_arrays = all(method.reads_arrays for method in config.methods)
    kinds, keeps_codes = config.methods[0].column_kinds, config.publish.missing_codes
    source = read_source(data, run.source_generator(), kinds, with_arrays=with_arrays, keeps_codes=keeps_codes)
    data = data.spelt_as(source.stored.column_names)
    for method in config.methods:
        table, people = method.admit(source.table, source.stored, data.identifiers, data.unit)
        source = replace(source, table=table)
        if people is not None and people.num_columns:
            run.put_table(PEOPLE, people)
    size = rows_per_part(source.table.num_columns)
    pieces = [
        Source(source.table.slice(start, size), source.stored.slice(start, size), {})
        for start in range(0, source.table.num_rows, size)
    ]
    taken = list(spread(partial(_store, run.work), pieces, map(str, count()), here=True))
    run.describe_source({part.name: part.rows for part in taken}, source.stored.column_names, source.labels)


def _take_parts(run: Run, data: DataConfig) -> None:
    """Each part is read, typed and filtered on its own."""
    location = str(data.source)
    if files_under(location) is None and not parquet.is_parquet(location):
        raise InputError(f"engine: dask reads Parquet, which {data.title} is not. Convert it, or leave engine out.")
    pieces = parquet.pieces_of(location)
    size, jobs = rows_per_part(len(pieces[0].schema)), list[list[parquet.Piece]]()
    room = 0
    for piece in parquet.by_row_group(pieces):
        if piece.rows > room:
            jobs.append([])
            room = size
        jobs[-1].append(piece)
        room -= piece.rows
    if not jobs:
        raise InputError(f"{data.title} is empty: it has column names but no rows.")
    taken, levels, meter = list[_Taken](), list[_Levels](), Meter(f"Reading {data.title}", len(jobs))
    columns = without_index(pieces[0].schema.empty_table()).column_names
    require_described(data.spelt_as(columns).codebook, columns)
    take = partial(_take_pieces, run.work, data, run.given_config().publish.missing_codes, size)
    for own_taken, own_levels in spread(take, jobs, count()):
        taken, levels = taken + own_taken, levels + own_levels
        meter.advance()
    require_rows(sum(part.rows for part in taken), data)
    for part in taken:
        if odd := [field.name for field in part.schema if field.type != taken[0].schema.field(field.name).type]:
            raise InputError(f"{data.title}, column '{odd[0]}' is not written alike in every part of the table.")
    if levels[0]:
        _share_levels(run, taken, levels)
    kinds = {name: set().union(*(part.kinds[name] for part in taken)) for name in taken[0].kinds}
    if needless := needless_reasons(kinds):
        for _ in spread(partial(_drop, needless), (Run.part_file(run.work, part.name) for part in taken)):
            pass
    run.describe_source({part.name: part.rows for part in taken}, columns, with_sole_reasons(taken[0].labels, kinds))


def _drop(names: list[str], file: Location) -> None:
    write_arrow(read_arrow(file).drop_columns(names), file)


def cells_in(run: Run) -> Parts:
    """The ledger's number for every cell of the file's chosen rows."""
    sizes = run.part_sizes()
    loaders = [partial(_cells, run.work, name) for name in sizes]
    names = read_arrow(_cells_file(run.work, next(iter(sizes)))).column_names
    return Parts(pa.schema([(name, pa.uint64()) for name in names]), list(sizes.values()), list(loaders))


def _store(work: Location, part: Source, name: str) -> _Taken:
    table, stored = part.table, part.stored
    for name_of_arrays in (field.name for field in table.schema if is_array(field.type)):
        stored = replace_column(stored, name_of_arrays, digests(table[name_of_arrays]))
    # Where the source has a column as it was stored, nulls, which take no room, stand in for its cells.
    cells = {
        field.name: pa.nulls(stored.num_rows)
        if field.name in table.column_names and table[field.name].equals(stored[field.name])
        else cells_of(stored.select([field.name]))[0]
        for field in stored.schema
        if is_maskable(field.type)
    }
    write_arrow(table, Run.part_file(work, name))
    write_arrow(pa.table(cells), _cells_file(work, name))
    return _Taken(name, table.num_rows, table.schema, part.labels, part.kinds)


def _cells(work: Location, name: str) -> pa.Table:
    kept, source = read_arrow(_cells_file(work, name)), read_arrow(Run.part_file(work, name))
    return pa.table(
        {
            field.name: cells_of(source.select([field.name]))[0] if pa.types.is_null(field.type) else kept[field.name]
            for field in kept.schema
        }
    )


def _cells_file(work: Location, name: str) -> Location:
    return work / "cells" / f"{name}.arrow"


def _take_pieces(
    work: Location, data: DataConfig, keeps_codes: bool, size: int, pieces: list[parquet.Piece], job: int
) -> tuple[list[_Taken], list[_Levels]]:
    taken, levels = [], []
    for number, (table, title) in enumerate(_tables_of(pieces, size)):
        require_short_cells(table, title)
        part, unfiltered = selected(Stored(without_index(table)), data, title, keeps_codes)
        coded = [field.name for field in unfiltered.schema if pa.types.is_dictionary(field.type)]
        levels.append({name: (pc.unique(part.table[name]), pc.unique(unfiltered[name])) for name in coded})
        if part.table.num_rows:
            taken.append(_store(work, part, f"{job}-{number}"))
    return taken, levels


def _tables_of(pieces: list[parquet.Piece], size: int) -> Iterator[tuple[pa.Table, str]]:
    """Small pieces as one table, or a large one as several. Each has a title, from whose start rows are counted."""
    first = pieces[0]
    tables = [pa.concat_tables(piece.read() for piece in pieces)] if len(pieces) > 1 else first.stream(size)
    start = first.rows_before
    for table in tables:
        onwards = " and the files after it" * (pieces[-1].name != first.name)
        yield table.unify_dictionaries(), f"{first.name}{onwards}" + f" (after row {start:,})" * bool(start)
        start += table.num_rows


def _share_levels(run: Run, taken: list[_Taken], found: list[_Levels]) -> None:
    """One tidy list of categories for all parts, as a table that was read whole has."""
    levels = {
        name: tidy_levels(*(pa.chunked_array([part[name][side] for part in found]) for side in (0, 1)))
        for name in found[0]
    }
    for _ in spread(partial(_recode, levels), (Run.part_file(run.work, part.name) for part in taken)):
        pass


def _recode(levels: dict[str, pa.Array], file: Location) -> None:
    write_arrow(with_levels(read_arrow(file), levels), file)
