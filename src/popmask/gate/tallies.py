"""Each variable's distribution over every row of a large table, counted part by part."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from popmask.gate.comparison import Comparison
from popmask.marking.marking import Marking
from popmask.metrics.distances import Sample
from popmask.tables.hashes import combined, value_hashes
from popmask.tables.kinds import kind_of, missing_mask, plain, to_numbers
from popmask.tables.parts import Parts

_QUANTILES = 1000
_CATEGORY_BITS = 22  # beyond four million, some categories are counted together
_MISSING = -1


@dataclass(frozen=True)
class _Tally:
    """For each bin or category that occurs, its rows' weights and squared weights, summed."""

    codes: np.ndarray
    weights: np.ndarray
    squares: np.ndarray

    def __add__(self, other: "_Tally") -> "_Tally":
        codes, places = np.unique(np.append(self.codes, other.codes), return_inverse=True)
        sums = np.append(self.weights, other.weights), np.append(self.squares, other.squares)
        return _Tally(codes, *(np.bincount(places, values, len(codes)) for values in sums))


def tallied_variables(comparison: Comparison) -> list[tuple[str, bool, list[Sample]]]:
    """Each variable's name, whether it is nominal, and its distribution in the source and in the candidate.

    A quantity is counted between the samples' quantiles, which can hide a thousandth of a distance.
    """
    edges = {}
    for field in comparison.encoder.schema:
        values = [to_numbers(table[field.name]) for table in comparison.variables if kind_of(field).is_quantity]
        edges[field.name] = np.unique(np.concatenate([_edges(sample) for sample in values])) if values else None
    before = _tallies(comparison, comparison.reference.all_rows, edges, is_source=True)
    after = _tallies(comparison, comparison.all_rows, edges, is_source=False)
    variables = []
    for name, bin_edges in edges.items():
        codes = np.union1d(before[name].codes, after[name].codes)
        samples = [
            Sample(
                np.where(tally.codes == _MISSING, np.nan, np.searchsorted(codes, tally.codes)),
                tally.weights,
                tally.squares,
            )
            for tally in (before[name], after[name])
        ]
        variables.append((name, bin_edges is None, samples))
    return variables


def _edges(values: np.ndarray) -> np.ndarray:
    """Bin edges at each quantile and just below it, so that a value with many rows has a bin to itself."""
    values = np.sort(values[~np.isnan(values)])
    quantiles = values[np.linspace(0, len(values) - 1, min(len(values), _QUANTILES + 1)).astype(int)]
    return np.append(quantiles, np.nextafter(quantiles, -np.inf))


def _tallies(
    comparison: Comparison, rows: Parts, edges: dict[str, np.ndarray | None], *, is_source: bool
) -> dict[str, _Tally]:
    reference, totals = comparison.reference, dict.fromkeys(edges, _Tally(*np.empty((3, 0))))
    count = partial(_tally_part, reference.marking, reference.rounding, edges, is_source)
    for tallies in rows.map(count, comparison.generator(f"tallies {is_source}").spawn(len(rows))):
        totals = {name: totals[name] + tally for name, tally in tallies.items()}
    return totals


def _tally_part(
    marking: Marking | None,
    rounding: dict[str, float],
    edges: dict[str, np.ndarray | None],
    is_source: bool,
    part: pa.Table,
    rng: np.random.Generator,
) -> dict[str, _Tally]:
    # As in the comparison's sides: the source's heaps are spread out, and the lattice of rounding is blurred.
    variables = marking.forward(part, rng if is_source else None) if marking else part
    weights = marking.weights(part) if marking and marking.weight else None
    tallies = {}
    for name, bin_edges in edges.items():
        if bin_edges is None:
            tallies[name] = _by_category(variables[name], weights)
        else:
            noise = rounding[name] * rng.normal(size=part.num_rows) if name in rounding else 0
            tallies[name] = _by_bin(to_numbers(variables[name]) + noise, bin_edges, weights)
    return tallies


def _by_place(codes: np.ndarray, places: np.ndarray, weights: np.ndarray | None) -> _Tally:
    """The tally of the rows, of which `places` has each one's position among the codes."""
    sums = np.bincount(places, weights, len(codes))
    return _Tally(codes, sums, sums if weights is None else np.bincount(places, weights**2, len(codes)))


def _by_category(column: pa.ChunkedArray, weights: np.ndarray | None) -> _Tally:
    encoded = plain(column).combine_chunks().dictionary_encode(null_encoding="encode")
    values, places = pa.chunked_array([encoded.dictionary]), encoded.indices.to_numpy()
    hashes = combined([value_hashes(values)], len(values)) >> np.uint64(64 - _CATEGORY_BITS)
    return _by_place(np.where(missing_mask(values), _MISSING, hashes.astype(np.int32)), places, weights)


def _by_bin(values: np.ndarray, edges: np.ndarray, weights: np.ndarray | None) -> _Tally:
    codes = np.append(np.arange(len(edges) + 1), _MISSING)
    if weights is not None:
        return _by_place(codes, np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values)), weights)
    values.sort()  # with NaN last. Sorting is several times faster than a search for each value
    counts = np.diff([0, *np.searchsorted(values, [*edges, np.inf], "right"), len(values)])
    return _Tally(codes, counts, counts)
