"""Taking linked tables into a run's work folder. Those of a database are read in one snapshot, with its keys."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from popmask.core.errors import InputError, quoted, require_columns
from popmask.core.storage.locations import owner_only, remove
from popmask.marking.linked.keys import Keys, with_defaults
from popmask.methods.settings import DataConfig, TableConfig
from popmask.release.attempts import attempt_of, record_inputs
from popmask.release.inputs import Source, read_source
from popmask.release.linked.work import keep_tables
from popmask.release.snapshots import copied_file
from popmask.release.store import Run
from popmask.tables.database import snapshot
from popmask.tables.database.connecting import snapshot_of, with_kinds_of
from popmask.tables.database.spec import Selection
from popmask.tables.database.sql import parts_of
from popmask.tables.files import file_name
from popmask.tables.frames import require_finite
from popmask.tables.names import all_spelt_as, spelt_as
from popmask.tables.reading import Reading

_DEFAULT_SCHEMAS = ("public", "main")


def read_tables(run: Run, password: str | None) -> Source:
    """Keep the tables in the work folder, and give their join."""
    config = run.given_config()
    with _copies(run, password) as (copies, declared):
        keys = _keys(config.data.tables, declared)
        read = {name: _read(name, copies[name], keys, config.data, config.publish.missing_codes) for name in copies}
    columns = [f"{name}.{column}" for name, source in read.items() for column in source.stored.column_names]
    for key, names in ("identifiers", config.data.identifiers), ("keep", config.data.keep):
        require_columns(all_spelt_as(names, columns), columns, f"data.{key}")
    tables = {name: source.table for name, source in read.items()}
    keys = {name: link.spelt_as(tables[name].column_names) for name, link in keys.items()}
    joined = keep_tables(run, read, with_defaults(tables, keys)).table
    return Source(joined, joined, {})


@contextmanager
def _copies(run: Run, password: str | None) -> Iterator[tuple[dict[str, TableConfig], dict[str, snapshot.Keys]]]:
    """Each table's config with its copy as the source, and the keys that the database declares."""
    data, attempt = run.given_config().data, attempt_of(run)
    copies, declared, digests = dict[str, TableConfig](), dict[str, snapshot.Keys](), list[str]()
    with ExitStack() as cleanup:
        folder = run.copies / "source"
        if not isinstance(folder, Path):
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="popmask-")))
        cleanup.callback(remove, folder)
        with ExitStack() as connected:
            database = data.database and connected.enter_context(snapshot_of(data.database, password))
            for name, table in data.tables.items():
                source, copies[name] = table.source, table
                own = folder / name / ((file_name(source) if isinstance(source, str) else source.title) or name)
                if isinstance(source, str):
                    digests.append(copied_file(source, own, attempt.files if attempt else []))
                else:
                    assert database
                    with owner_only(own) as draft, draft.open("wb") as file:
                        copy = database.copy(file, table=source.table, query=source.query)
                    digests.append(copy.digest)
                    copies[name] = with_kinds_of(copy, table)
                    declared |= {name: database.keys(source.table)} if source.table else {}
                copies[name] = copies[name].model_copy(update={"source": str(own)})
        record_inputs(run, digests)
        yield copies, declared


def _keys(tables: Mapping[str, TableConfig], declared: Mapping[str, snapshot.Keys]) -> dict[str, Keys]:
    """The config's keys, and the database's for any that it leaves out."""
    sources = {name: table.source for name, table in tables.items()}
    names = {_plain(own.table): name for name, own in sources.items() if isinstance(own, Selection) and own.table}
    keys = {name: Keys(table.key, table.parent, table.foreign_key, table.time) for name, table in tables.items()}
    for name, own in declared.items():
        link = keys[name]
        to_others = [(names.get(_plain(found.table), name), found) for found in own.foreign]
        links = [
            (parent, found)
            for parent, found in to_others
            if not _lies_in(parent, name, tables)
            and link.parent in (None, parent)
            and link.foreign_key in (None, *found.columns)
        ]
        if not (link.parent and link.foreign_key) and (len(links) > 1 or any(f.columns[1:] for _, f in links)):
            columns = [column for _, found in links for column in found.columns]
            raise InputError(
                f"data.tables.{name}: the database links it by {quoted(columns)}, and a table has one parent, by one "
                "column. Choose them with parent and foreign_key."
            )
        for parent, found in links if len(links) == 1 and len(links[0][1].columns) == 1 else ():
            link = replace(link, parent=parent, foreign_key=found.columns[0])
            keys[parent] = replace(keys[parent], key=keys[parent].key or found.references[0])
        # A key into a table that is not released, such as a list of wards, is screened like any other column.
        references = [found.columns for found in own.foreign if _plain(found.table) in names]
        keys[name] = replace(link, references=tuple(column for columns in references for column in columns))
    for name in (name for name, own in declared.items() if len(own.primary) == 1):
        primary, link = declared[name].primary[0], keys[name]
        keys[name] = replace(link, key=link.key or primary, references=(*link.references, primary))
    for name in (name for name, link in keys.items() if link.foreign_key and not link.parent):
        raise InputError(f"data.tables.{name} has a foreign_key, so name its parent too.")
    return keys


def _lies_in(name: str | None, ancestor: str, tables: Mapping[str, TableConfig]) -> bool:
    """Whether the config has a table at or below another, as a home's head is. A key into it makes it no parent."""
    for _ in tables:  # and no further, in a cycle
        if name is None or name == ancestor or name not in tables:
            break
        name = tables[name].parent
    return name == ancestor


def _plain(table: str) -> tuple[str, ...]:
    """A table's name without the schema that goes without saying."""
    *schema, name = (part.casefold() for part in parts_of(table))
    return *(part for part in schema if part not in _DEFAULT_SCHEMAS), name


def _read(name: str, table: TableConfig, keys: Mapping[str, Keys], data: DataConfig, keeps_codes: bool) -> Source:
    # A key is replaced in any case, and the links need it.
    own = [column[len(name) + 1 :] for column in data.identifiers if column.casefold().startswith(f"{name.lower()}.")]
    dropped = [column for column in own if spelt_as(column, keys[name].columns) not in keys[name].columns]
    flat = DataConfig(source=table.source, identifiers=dropped, **{k: v for k, v in table if k in Reading.model_fields})
    try:
        source = read_source(flat, None, keeps_codes=keeps_codes)
    except InputError as error:
        reading = "|".join(Reading.model_fields)
        raise InputError(re.sub(rf"\bdata\.({reading})\b", rf"data.tables.{name}.\1", str(error))) from None
    require_finite(source.table, f"The table '{name}'")
    return source
