"""The Python interface. It needs no Prefect server and publishes nothing."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from popmask.config import DataConfig, validated
from popmask.errors import InputError, quoted, warn
from popmask.gate.comparison import Comparison, reference_for_frame
from popmask.gate.verdict import Verdict
from popmask.methods.contract import Inputs, Method, Need, Sampler
from popmask.methods.registry import METHODS, make_method
from popmask.metrics.identifiers import identifier_columns
from popmask.randomness import Streams
from popmask.tables.conform import conform_target
from popmask.tables.frames import content_hash, from_frame, require_finite, to_frame, to_frame_like
from popmask.tables.read import read_file


def read_table(
    path: str | os.PathLike[str],
    *,
    types: Mapping[str, str] | None = None,
    missing: Sequence[str | float] = (),
) -> pd.DataFrame:
    """Read a CSV or Parquet file as the pipeline does.

    `types` overrides inferred column types, and `missing` lists codes that mean no value.
    """
    data = validated(DataConfig, {"source": os.fspath(path), "types": types or {}, "missing": missing})
    return to_frame(read_file(data.source, types=data.types, missing=data.missing))


def mask(
    frame: pd.DataFrame,
    marked: Sequence[str],
    *,
    variables: Mapping[str, str] | None = None,
    inverse: Mapping[str, str] | None = None,
    method: str = "swap",
    rows: int | None = None,
    seed: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Make the marked columns or variables independent of the rest.

    The result has the frame's columns and dtypes, its rows in random order, and a fresh index. `variables`
    and `inverse` hold formulas, as in a config. Keep `seed` secret: with the frame, it undoes the masking.
    """
    from popmask.gate.disclosure import check_proxies
    from popmask.gate.strata import check_strata

    chosen = _method_that_needs(Need.MARKING, method, options)
    reference = reference_for_frame(frame, marked, variables, inverse, seed, {"allow_proxies": True})
    source, marking = reference.source, reference.require_marking()
    if rows not in (None, source.num_rows) and not chosen.generates:
        raise InputError(f"{method} gives one row for each source row. For any other number, use method='resample'.")
    # Two markings under one permutation would give each other away.
    rng = reference.streams.generator("method", method, *marking.marked, repr(variables))
    masked = chosen.fit_on_needs(Inputs(source, marking), rng)(
        _row_count(source.num_rows if rows is None else rows), rng
    )

    if identifiers := identifier_columns(source):
        warn(f"The result holds what looks like an identifier: {quoted(identifiers)}. Drop it before you release.")
    strata = check_strata(Comparison(reference, masked))
    for note in [*check_proxies(reference).notes, *([] if strata.passed else [strata.summary])]:
        warn(note)
    return to_frame_like(masked, frame)


def check(
    original: pd.DataFrame,
    released: pd.DataFrame,
    marked: Sequence[str],
    *,
    variables: Mapping[str, str] | None = None,
    inverse: Mapping[str, str] | None = None,
    seed: int = 0,
    **limits: Any,
) -> Verdict:
    """Run the gate on a release. `limits` are the keys of a config's `gate` section, such as `max_leak`."""
    from popmask.gate.audit import audit

    reference = reference_for_frame(original, marked, variables, inverse, seed, limits)
    rows = from_frame(released, "The release")
    if len(released) == len(original) and released.index.is_unique and original.index.is_unique:
        # An index left over from the source tells its order, so the gate sees the rows in that order.
        positions = released.index.get_indexer(original.index)
        rows = rows.take(positions) if (positions >= 0).all() else rows
    verdict = audit(reference, rows)
    for found in verdict.checks:
        for message in (found.notes if found.passed else [found.summary]) if found.name == "proxies" else ():
            warn(message)
    return verdict


class Estimate:
    """An estimate of the masked population. It contains a model of the source, so share only its rows."""

    def __init__(self, sampler: Sampler, template: pd.DataFrame, streams: Streams) -> None:
        self._sampler, self._template, self._streams = sampler, template, streams
        self._rng = streams.generator("sample")

    def sample(self, rows: int, *, seed: int | None = None) -> pd.DataFrame:
        """Draw rows. Each call gives new ones, unless it repeats a `seed`."""
        rng = self._rng if seed is None else Streams.derive(seed, self._streams.secret).generator("sample")
        return to_frame_like(self._sampler(_row_count(rows), rng), self._template)


def estimate(
    source: pd.DataFrame,
    target: pd.DataFrame,
    method: str = "transport",
    *,
    seed: int | None = None,
    **options: Any,
) -> Estimate:
    """Estimate the masked population from a large unmasked sample and a small masked one."""
    chosen = _method_that_needs(Need.TARGET, method, options)
    table = from_frame(source, "The source")
    masked = conform_target(from_frame(target, "The target"), table, "The target")
    require_finite(table, "The source")
    require_finite(masked, "The target")
    if identifiers := identifier_columns(table):
        warn(f"The source holds what looks like an identifier, whose values may be drawn: {quoted(identifiers)}.")
    streams = Streams.derive(seed, content_hash(table))
    sampler = chosen.fit_on_needs(Inputs(table, target=masked), streams.generator("method", method))
    return Estimate(sampler, source.iloc[:0], streams)


def _method_that_needs(need: Need, name: str, options: Mapping[str, Any]) -> Method:
    method = make_method(name, options)
    if need not in method.needs:
        fitting = [other for other, kind in METHODS.items() if need in kind.needs]
        raise InputError(f"{name} does not work from a {need}. Choose from {quoted(fitting)}.")
    return method


def _row_count(rows: int) -> int:
    if isinstance(rows, bool) or not isinstance(rows, int | np.integer) or rows < 1:
        raise InputError("rows must be a positive whole number.")
    return int(rows)
