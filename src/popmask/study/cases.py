"""Running the methods of one case."""

import time
import warnings
from collections.abc import Callable, Collection, Iterator

import pyarrow as pa

from popmask.core import limits
from popmask.core.errors import PopmaskWarning, RefusedError, safe_message
from popmask.core.progress import Meter
from popmask.core.threads import one_thread
from popmask.gate.checks import INDEPENDENCE, MARGINALS, checks_for
from popmask.gate.comparison import Comparison
from popmask.gate.target import FOLDS
from popmask.methods.base import Inputs, Method
from popmask.methods.estimation.adversarial import Adversarial
from popmask.methods.estimation.base import CrossFitting, Estimator, Problem, fold_problems, pooled, sampler_of
from popmask.release.inputs import load_source
from popmask.study.design import Case, Study
from popmask.study.replicate import Replicate
from popmask.study.results import SOURCE, TARGET, Results, Row
from popmask.tables.frames import content_hash, require_finite

_SEEDS_AT_ONCE = 20

_Drawn = tuple[pa.Table, CrossFitting | None]
"""An estimate's rows and, if it is cross-fitted, their folds."""


def require_runnable(study: Study) -> None:
    """Meet every mistake in the data, the markings and the devices before any long work."""
    for case in study.cases:
        columns = Replicate(study.model_copy(update={"draws": 1000}), case, _table(case), 0).source.num_columns
        # The replicates that are held at once each have a source and a truth, which from a file is of limited size.
        truth = 0 if isinstance(case.data.source, str) else study.draws
        held = study.draws + min(study.seeds, _SEEDS_AT_ONCE) * (case.source_rows + truth) // 2
        limits.require_room(held, columns, "draws and source_rows, over the seeds that run at once")
    for device in {m.device for case in study.cases for m in case.methods.values() if isinstance(m, Adversarial)}:
        from popmask.methods.neural.trainer import find_device

        find_device(device)


@one_thread()
def run_case(study: Study, case: Case, results: Results, only: Collection[str] = ()) -> None:
    """Store each method's results as they come, and skip those that are stored already. `only` takes some labels."""
    table, entries = _table(case), {TARGET: None, SOURCE: None, **case.methods}
    entries = {label: method for label, method in entries.items() if label in only or not only}
    fingerprint = _fingerprint(table)
    parts = {label: results.part(study, case, label, fingerprint) for label in entries}
    meter = Meter(f"Case {study.cases.index(case) + 1} of {len(study.cases)}", study.seeds * len(entries))
    for start in range(0, study.seeds, _SEEDS_AT_ONCE):
        seeds = range(start, min(start + _SEEDS_AT_ONCE, study.seeds))
        pending = {label: [seed for seed in seeds if seed not in part.seeds] for label, part in parts.items()}
        replicates = {seed: Replicate(study, case, table, seed) for seed in set().union(*pending.values())}
        for label, method in entries.items():
            if pending[label]:
                with warnings.catch_warnings(action="ignore", category=PopmaskWarning):
                    parts[label].add(list(_rows(study, label, method, [replicates[seed] for seed in pending[label]])))
            meter.advance(len(seeds))


def collect(study: Study, results: Results) -> pa.Table:
    rows = []
    for case in study.cases:
        fingerprint = _fingerprint(_table(case))
        place = {key: getattr(case, key) for key in ("population", "marking", "source_rows", "target_rows")}
        for label in TARGET, SOURCE, *case.methods:
            stored = results.part(study, case, label, fingerprint).rows
            rows += [{**row, **place, "method": label} for row in stored if row["seed"] < study.seeds]
    return results.save(rows)


def _table(case: Case) -> pa.Table | None:
    if not isinstance(case.data.source, str):
        return None
    require_finite(table := load_source(case.data), case.data.title)
    return table


def _fingerprint(table: pa.Table | None) -> bytes:
    return b"" if table is None else content_hash(table)


def _rows(study: Study, label: str, method: Method | None, replicates: list[Replicate]) -> Iterator[Row]:
    started = time.perf_counter()
    try:
        draw = _fit(study, label, method, replicates)
    except Exception as error:
        yield from ({**_identity(replicate), "failure": safe_message(error)} for replicate in replicates)
        return
    seconds = (time.perf_counter() - started) / len(replicates)
    for number, replicate in enumerate(replicates):
        row = {**_identity(replicate), "seconds": seconds}
        try:
            row |= _measures(study, label, replicate, *draw(number))
        except Exception as error:
            row |= {"failure": safe_message(error), "declined": isinstance(error, RefusedError)}
        yield row


def _identity(replicate: Replicate) -> Row:
    return {"seed": replicate.seed, "dimensions": replicate.source.num_columns}


def _fit(study: Study, label: str, method: Method | None, replicates: list[Replicate]) -> Callable[[int], _Drawn]:
    """Gives each replicate's rows, or raises where the method failed on that one."""
    if method is None:
        return lambda number: (replicates[number].target if label == TARGET else replicates[number].source, None)
    inputs = [Inputs(replicate.source, replicate.marking, replicate.target) for replicate in replicates]
    rngs, count = [replicate.streams.generator("method", label) for replicate in replicates], study.draws
    if not isinstance(method, Estimator):
        return lambda number: (method.sampler(inputs[number], rngs[number])(count, rngs[number]), None)
    problems = [
        Problem(replicate.source, replicate.target, rng) for replicate, rng in zip(replicates, rngs, strict=True)
    ]
    if not study.gate:
        outcomes = method.fit_each(problems)
        return lambda number: (sampler_of(outcomes[number])(count, rngs[number]), None)
    outcomes = method.fit_each([fold for problem in problems for fold in fold_problems(problem)])
    return lambda number: pooled(outcomes[FOLDS * number :][:FOLDS], count, rngs[number])


def _measures(study: Study, label: str, replicate: Replicate, rows: pa.Table, fitting: CrossFitting | None) -> Row:
    row: Row = {"error": replicate.error(rows), "dependence": replicate.dependence(rows)}
    if study.distances and label != TARGET:
        row |= replicate.distances(rows)
    if study.gate and label != TARGET:
        from popmask.gate.expectations import run_gate

        reference, released = replicate.reference, rows[: replicate.source.num_rows]
        comparison = fitting.comparison(reference, released) if fitting else Comparison(reference, released)
        verdict = run_gate(comparison, checks_for([INDEPENDENCE, MARGINALS], reference))
        row |= {"verdict": str(verdict.status), "estimated_leak": verdict["independence"].effect}
    return row
