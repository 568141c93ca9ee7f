"""A run's candidates that are tables or maps, and their pictures."""

from functools import lru_cache

from markupsafe import Markup

from popmask.core.errors import InputError
from popmask.gate.comparison import Comparison
from popmask.gate.reference import Reference
from popmask.methods.tabulation.base import Tabulation, Tabulator
from popmask.methods.tabulation.cell_key import CellKey
from popmask.methods.tabulation.grid_map import GridMap, counted
from popmask.methods.tabulation.pictures import map_of
from popmask.release.contributors import contributors_in, record_keys
from popmask.release.repeats import fingerprints_of
from popmask.release.store import Run
from popmask.tables.names import all_spelt_as


@lru_cache(maxsize=1)
def tabulation_of(run: Run) -> Tabulation:
    config, source = run.config(), run.source().table()
    named = [name for table in config.tables for name in (*table.by, table.sum) if name]
    if config.data.unit in all_spelt_as(named, source.column_names):
        raise InputError(f"tables: '{config.data.unit}' is data.unit, which names the contributors. Leave it out.")
    is_keyed = any(isinstance(method, CellKey) for method in config.methods)
    keys = record_keys(run, fingerprints_of(run)[0][0]) if is_keyed else None
    return Tabulation(source, config.tables, config.hierarchies, keys, contributors_in(run, keys))


def cells_beside_source(run: Run, label: str, method: Tabulator) -> Comparison:
    """The candidate stands for its own reference, since it has none of the source's columns."""
    rows = run.candidate(label).table()
    return Comparison(
        Reference(rows, run.streams(), limits=run.config().gate), rows, tabulated=(method, tabulation_of(run))
    )


def maps_of(run: Run) -> list[Markup]:
    """The source with its unsafe squares, and each candidate."""
    maps = []
    for label, method in run.config().candidates.items():
        if isinstance(method, GridMap) and run.candidate_file(label).exists():
            before = counted(method.points(tabulation_of(run)))
            maps += [
                map_of(
                    f"The source, with squares under {method.threshold:,} in orange", before, before, method.threshold
                )
            ]
            maps += [map_of(label, method.squares(run.candidate(label).table()), before)]
    return [own for at, own in enumerate(maps) if own not in maps[:at]]
