"""What a run's work folder keeps of linked tables, beside their join, which is its source."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa
from pydantic import BaseModel

from popmask.core.storage.locations import read_bytes, write_text
from popmask.marking.linked.keys import Keys
from popmask.marking.linked.source import LinkedSource
from popmask.marking.linked.tree import Linked
from popmask.marking.spec import MarkingSpec
from popmask.release.inputs import Source
from popmask.release.ledger.fingerprints import cells_of, with_labels
from popmask.release.store import Run
from popmask.tables.labels import Labels


class _Described(BaseModel):
    keys: dict[str, Keys]
    labels: dict[str, dict[str, Labels]]


@dataclass(frozen=True)
class Cells:
    """One table as the ledger numbers it. Its columns have their own names, as in a release of that table alone."""

    numbers: pa.Table
    released: list[str]
    identifiers: list[str]


def keep_tables(run: Run, read: Mapping[str, Source], keys: Mapping[str, Keys]) -> LinkedSource:
    for name, source in read.items():
        run.put_table(f"tables/{name}", source.table)
        run.put_table(f"tables/{name}.cells", cells_of(source.stored))
    described = _Described(keys=dict(keys), labels={name: source.labels for name, source in read.items()})
    write_text(run.work / "tables.json", described.model_dump_json())
    return source_of(run)


def tables_in(run: Run) -> dict[str, pa.Table]:
    """With their real keys. Empty unless the source is linked tables."""
    return {name: run.table(f"tables/{name}") for name in run.given_config().data.tables}


def source_of(run: Run) -> LinkedSource:
    config = run.given_config()
    return LinkedSource(tables_in(run), _described(run).keys, config.marking or MarkingSpec(), config.data.weight)


def labels_of(run: Run, name: str) -> dict[str, Labels]:
    return _described(run).labels[name]


def cells_of_table(run: Run, name: str) -> Cells:
    """Without its foreign key, whose repeats would match any other table's serial numbers by chance."""
    numbers, keys = run.table(f"tables/{name}.cells"), _described(run).keys[name]
    numbers = numbers.drop_columns([column for column in keys.columns if column != keys.key])
    released = [column for column in run.table(f"tables/{name}").column_names if column not in keys.columns]
    return Cells(numbers, released, [column for column in numbers.column_names if column not in released])


def cells_by_table(run: Run) -> Iterator[Cells]:
    """Those that the ledger compares. A table with value labels comes twice, with its codes and with its labels."""
    tables = {name: cells_of_table(run, name) for name in run.given_config().data.tables}
    # Serial numbers with one column beside them, such as a region, agree by chance in any two surveys.
    fewest = min(max((len(cells.released) for cells in tables.values()), default=0), 2)
    source = source_of(run) if any(len(cells.released) == 1 for cells in tables.values()) else None
    for name, cells in tables.items():
        labels = _value_labels(run, name, cells.released)
        is_marked = source and any(f"{name}.{column}" in source.marked for column in cells.released)
        if len(cells.released) >= fewest or is_marked:
            yield from _spellings(cells, labels)
        if source and len(cells.released) == 1:
            yield from _with_ancestors(run, source.tree, tables, name)


def _with_ancestors(run: Run, tree: Linked, tables: Mapping[str, Cells], name: str) -> list[Cells]:
    """A table of one column, with those of its ancestors that help to tell its rows."""
    numbers, released = tables[name].numbers, list(tables[name].released)
    labels = _value_labels(run, name, released)
    for above in tree.lineage(name)[1:]:
        added = [column for column in tables[above].released if column not in numbers.column_names]
        for column in added:
            numbers = numbers.append_column(column, tables[above].numbers[column].take(tree.ancestors(name, above)))
        released += added
        labels |= _value_labels(run, above, added)
    return _spellings(Cells(numbers, released, tables[name].identifiers), labels) if released[1:] else []


def _value_labels(run: Run, name: str, columns: Collection[str]) -> dict[str, Labels]:
    return {column: own for column, own in labels_of(run, name).items() if own.values and column in columns}


def _spellings(cells: Cells, labels: Mapping[str, Labels]) -> list[Cells]:
    return [cells, replace(cells, numbers=with_labels(labels, cells.numbers))] if labels else [cells]


def _described(run: Run) -> _Described:
    return _Described.model_validate_json(read_bytes(run.work / "tables.json"))
