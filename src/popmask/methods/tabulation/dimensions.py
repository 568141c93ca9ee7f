"""A column's codes, with the margins above them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError
from popmask.methods.settings import HierarchySpec
from popmask.tables.files import file_name
from popmask.tables.hierarchy import codes_of, from_digits, places_in, read_hierarchy
from popmask.tables.kinds import plain

TOTAL, UNKNOWN = "Total", "(missing)"


@dataclass(frozen=True)
class Dimension:
    codes: list[str]
    """Each margin before its parts, and so the total first."""
    paths: np.ndarray
    """For each of the finest codes, its place and those of its margins, among `codes`. -1 stands for no level."""
    leaves: np.ndarray
    """For each row, its finest code."""

    @property
    def parents(self) -> np.ndarray:
        """For each code, the margin just above it. The total has -1."""
        parents, is_code = np.full(len(self.codes), -1), self.paths[:, :-1] >= 0
        parents[self.paths[:, :-1][is_code]] = self.paths[:, 1:][is_code]
        return parents


def dimension_of(column: pa.ChunkedArray, name: str, spec: HierarchySpec | None) -> Dimension:
    if spec is None:
        levels = pd.DataFrame({"code": codes_of(pc.unique(plain(column).drop_null()).sort()).to_pylist()}, dtype=str)
    else:
        levels = read_hierarchy(spec.hierarchy) if spec.hierarchy else from_digits(column, spec.digits, name)
    places = places_in(levels.iloc[:, 0].tolist(), column, name, file_name((spec and spec.hierarchy) or "its codes"))
    chains = [[TOTAL, *reversed(row)] for row in levels.itertuples(index=False)]
    chains += [[TOTAL, UNKNOWN]] * bool(column.null_count)
    # A code that is its own margin, as a city may be its own region, is one cell. So is a file's own total.
    chains = [[code for at, code in enumerate(chain) if not at or code != chain[at - 1]] for chain in chains]
    children: dict[str, dict[str, None]] = {}
    parents: dict[str, str | None] = {TOTAL: None}
    for chain in chains:
        for parent, code in pairwise(chain):
            children.setdefault(parent, {})[code] = None
            if parents.setdefault(code, parent) != parent:
                raise _ambiguous(name)
    if any(chain[-1] in children for chain in chains) or len({chain[-1] for chain in chains}) < len(chains):
        raise _ambiguous(name)

    def below(code: str) -> list[str]:
        return [code, *(descendant for child in children.get(code, ()) for descendant in below(child))]

    numbers, paths = {code: at for at, code in enumerate(below(TOTAL))}, np.full((len(chains), levels.shape[1] + 1), -1)
    for path, chain in zip(paths, chains, strict=True):
        path[: len(chain)] = [numbers[code] for code in reversed(chain)]
    return Dimension(list(numbers), paths, np.asarray(places.fill_null(len(levels)), dtype=np.int64))


def _ambiguous(name: str) -> InputError:
    return InputError(f"A code of '{name}' stands for two different cells, or is '{TOTAL}'. Rename one of them.")
