"""What the methods that publish tables or maps share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.core.findings import Finding
from popmask.methods.base import Inputs, Method, Sampler
from popmask.methods.settings import HierarchySpec, TableSpec
from popmask.methods.tabulation.cube import Cube, cubes_of, rows_of, values_in


@dataclass(frozen=True)
class Tabulation:
    """What is to be tabulated."""

    source: pa.Table
    tables: Sequence[TableSpec] = ()
    hierarchies: Mapping[str, HierarchySpec] = field(default_factory=dict)
    record_keys: np.ndarray | None = None
    """For each row, 64 secret bits that are the same in every run."""
    contributors: np.ndarray | None = None
    """For each row, a whole number that stands for its contributor, and for cell keys is as secret as they are.

    By default each row is one.
    """

    @cached_property
    def units(self) -> np.ndarray:
        """The contributors, numbered from 0."""
        if self.contributors is None:
            return np.arange(self.source.num_rows)
        return np.asarray(np.unique(self.contributors, return_inverse=True)[1])

    @cached_property
    def cubes(self) -> list[Cube]:
        return cubes_of(self.source, self.tables, self.hierarchies, self.units)


class Tabulator(Method):
    needs = frozenset()
    generates = False

    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        raise InputError(f"{self.name} publishes no rows. Use it in a config, with popmask tables.")

    @abstractmethod
    def tabulate(self, tabulation: Tabulation, rng: np.random.Generator) -> pa.Table: ...

    @abstractmethod
    def loss(self, tabulation: Tabulation, released: pa.Table) -> tuple[float, list[Finding]]:
        """As a share, and in detail."""


class CellMethod(Tabulator):
    @abstractmethod
    def protected(self, tabulation: Tabulation, rng: np.random.Generator) -> list[np.ndarray]:
        """For each cube, each cell's value, or NaN."""

    @property
    def sensitivity(self) -> str:
        """The rule of `are_sensitive`, in the report's words."""
        return "it has one or two contributors"

    def are_sensitive(self, cube: Cube) -> np.ndarray:
        """For the report."""
        return np.asarray((cube.contributors > 0) & (cube.contributors < 3))

    def tabulate(self, tabulation: Tabulation, rng: np.random.Generator) -> pa.Table:
        return rows_of(tabulation.cubes, self.protected(tabulation, rng))

    def loss(self, tabulation: Tabulation, released: pa.Table) -> tuple[float, list[Finding]]:
        rows, shares = list[list[str | int | float | None]](), []
        for cube, values in zip(tabulation.cubes, values_in(released, tabulation.cubes), strict=True):
            errors, are_sensitive = np.abs(values - cube.values), self.are_sensitive(cube)
            errors[errors <= 1e-9 * np.abs(cube.values)] = 0
            for title, cells in cube.tables.items():
                own, sizes = errors[cells], np.abs(cube.values[cells])
                shares.append(np.where(np.isnan(own), sizes, own).sum() / (sizes.sum() or 1))
                counts = len(cells), are_sensitive[cells].sum(), np.isnan(own).sum(), (own > 0).sum()
                rows.append([title, *map(int, counts), float(np.nan_to_num(own).max()), float(100 * shares[-1])])
        text = (
            f"A cell counts as sensitive if {self.sensitivity}. "
            "Loss is the sum of a table's changes and suppressed values, over the sum of its cells."
        )
        header = ["Table", "Cells", "Sensitive", "Suppressed", "Changed", "Largest change", "Loss %"]
        return float(np.mean(shares)), [Finding(title="Risk and loss", text=text, header=header, rows=rows)]
