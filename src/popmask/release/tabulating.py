"""A run's candidates that are tables or maps, and their pictures."""

from functools import lru_cache

import numpy as np

from popmask.errors import InputError
from popmask.gate.comparison import Comparison
from popmask.gate.reference import Reference
from popmask.ledger.fingerprints import column_key
from popmask.methods.tabulating import Tabulation, Tabulator
from popmask.methods.tabulation.cell_key import CellKey
from popmask.methods.tabulation.grid_map import GridMap
from popmask.release.cell_pictures import Map, map_of
from popmask.release.repeats import fingerprints_of
from popmask.release.store import Run
from popmask.tabulation.cell_keys import mixed
from popmask.tabulation.grids import counted


@lru_cache(maxsize=1)
def tabulation_of(run: Run) -> Tabulation:
    config = run.config()
    keys = _record_keys(run) if any(isinstance(method, CellKey) for method in config.methods) else None
    return Tabulation(run.source().table(), config.tables, config.hierarchies, keys)


def _record_keys(run: Run) -> np.ndarray:
    """From the ledger's key and each row's identifiers or, with none, all its cells. They need no storing."""
    rows, names = fingerprints_of(run)[0][0], [column_key(name) for name in run.config().data.identifiers]
    keys = rows.over(names or rows.columns)
    if names and len(np.unique(keys)) < len(keys):
        raise InputError("cell_key draws each row's key from data.identifiers, so together they must not repeat.")
    return mixed(keys, "record keys")


def cells_beside_source(run: Run, label: str, method: Tabulator) -> Comparison:
    """The candidate stands for its own reference, since it has none of the source's columns."""
    rows = run.candidate(label).table()
    return Comparison(
        Reference(rows, run.streams(), limits=run.config().gate), rows, tabulated=(method, tabulation_of(run))
    )


def maps_of(run: Run) -> list[Map]:
    """The source with its unsafe squares, and each candidate."""
    maps = []
    for label, method in run.config().candidates.items():
        if isinstance(method, GridMap) and run.candidate_file(label).exists():
            before = counted(method.cells(tabulation_of(run).source))
            maps += [
                map_of(
                    f"The source, with squares under {method.threshold:,} in orange", before, before, method.threshold
                )
            ]
            maps += [map_of(label, method.squares(run.candidate(label).table()), before)]
    return [own for at, own in enumerate(maps) if own not in maps[:at]]
