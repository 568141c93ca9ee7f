"""One seed of one case: its samples, its truth, and the measures of an estimate against that truth."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError
from popmask.core.randomness import Streams, shuffled
from popmask.gate.reference import Reference
from popmask.marking.build import build_marking
from popmask.methods.settings import Generated
from popmask.metrics import divergences
from popmask.metrics.dependence import BLOCK_ROWS, dependence_within
from popmask.metrics.distances import energy_distance
from popmask.metrics.features import points
from popmask.release.inputs import load_source
from popmask.study.design import Case, Study
from popmask.tables.encode import Encoded, Encoder

DISTANCES = ["wasserstein_1", "wasserstein_2", "sliced_wasserstein", "energy"]
DISTANCES += ["kullback_leibler", "hellinger", "bhattacharyya", "total_variation"]

_BLOCKS = 10
_SMALL_SAMPLE = 500
_FEWEST_HELD_OUT = 1000
_MOST_MASKINGS = 20


class Replicate:
    """Cases that differ only in the target's size share a source and a truth, so their results are paired."""

    def __init__(self, study: Study, case: Case, table: pa.Table | None, seed: int) -> None:
        """`table` is the whole of a population that is a file."""
        self.seed = seed
        self.streams = Streams.derive(study.seed, f"{case.population}\0{case.marking}\0{seed}".encode())
        self.source, rest = _samples(case, table, study.draws, self.streams.generator("samples"))
        self.marking, rng = build_marking(self.source, case.spec), self.streams.generator("masking")
        self.target = self.marking.masked(rest, rng)[: case.target_rows]
        maskings = min(-(-study.draws // rest.num_rows), _MOST_MASKINGS)
        self._truth = pa.concat_tables(self.marking.masked(rest, rng) for _ in range(maskings))[: study.draws]
        self._columns, self._variables = Encoder(self.source, rest), Encoder(self.marking.forward(self.source))

    @cached_property
    def reference(self) -> Reference:
        """What the gate has when it is given no marking."""
        return Reference(self.source, self.streams, target=self.target)

    def error(self, rows: pa.Table) -> float:
        """The energy distance to a large fresh sample of T."""
        directions = self.streams.generator("directions")
        return energy_distance(self._columns.encode(rows), self._encoded_truth, self._scale, directions)

    def dependence(self, rows: pa.Table) -> float:
        """Between the true groups and inside any strata, by squared distance correlation."""
        rows, source = (table[: _BLOCKS * BLOCK_ROWS] for table in (rows, self.source))
        drawn, scale = (self._variables.encode(self.marking.forward(table)) for table in (rows, source))
        return dependence_within(drawn, self.marking.stratum_hashes(rows), scale, self.marking.groups, _BLOCKS)

    def distances(self, rows: pa.Table) -> dict[str, float]:
        """Each distance between a small sample of the rows and one of T, and again for two other samples."""
        found: dict[str, float] = {}
        for turn, suffix in enumerate(("", "_again")):
            rng, size = self.streams.generator("distances", suffix), min(_SMALL_SAMPLE, rows.num_rows // 2)
            small = self._truth.slice(turn * _SMALL_SAMPLE, _SMALL_SAMPLE), rows.slice(turn * size, size)
            truth, drawn = (points(self._columns.encode(table), self._scale) for table in small)
            ratio = divergences.DensityRatio.of(truth, drawn, rng)
            values = [divergences.wasserstein(truth, drawn, p) for p in (1, 2)]
            values += [divergences.sliced_wasserstein(truth, drawn, rng), divergences.energy(truth, drawn)]
            values += [ratio.kullback_leibler(), ratio.hellinger(), ratio.bhattacharyya(), ratio.total_variation()]
            found |= {name + suffix: value for name, value in zip(DISTANCES, values, strict=True)}
        return found

    @cached_property
    def _encoded_truth(self) -> Encoded:
        return self._columns.encode(self._truth)

    @cached_property
    def _scale(self) -> Encoded:
        return self._columns.encode(self.source)


def _samples(case: Case, table: pa.Table | None, draws: int, rng: np.random.Generator) -> tuple[pa.Table, pa.Table]:
    """The source, and other rows of the same population."""
    if table is None:
        assert isinstance(case.data.source, Generated)
        generated = case.data.source.model_copy(update={"rows": case.source_rows + max(draws, case.target_rows)})
        table = load_source(case.data.model_copy(update={"source": generated}), rng)
    if table.num_rows < (needed := case.source_rows + max(case.target_rows, _FEWEST_HELD_OUT)):
        raise InputError(
            f"'{case.population}' has {table.num_rows:,} rows, and needs {needed:,}: the source, and other rows for "
            "the target and the truth. Lower source_rows or target_rows."
        )
    table = shuffled(table, rng)
    return table[: case.source_rows], table[case.source_rows :]
