"""The gate's false alarms and its detection of planted faults: python -m benchmarks.gate"""

import argparse
import time
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.planted import CORRECT, FAULTS


def trial(name: str, seed: int, rows: int) -> tuple[list[str], float]:
    """The checks that did not pass a correct masking, or that failed a faulty one, and the gate's seconds."""
    make = CORRECT.get(name) or FAULTS[name][0]
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        case = make(np.random.default_rng([zlib.crc32(name.encode()), seed]), rows)
        start = time.perf_counter()
        checks = case.check(seed).checks
    objecting = [c.name for c in checks if (not c.passed if name in CORRECT else c.status == "failed")]
    return objecting, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--correct", type=int, default=34, help="trials of each kind of correct masking")
    parser.add_argument("--faulty", type=int, default=40, help="trials of each fault")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    with ProcessPoolExecutor(options.workers) as pool:
        for name in [*CORRECT, *FAULTS]:
            count = options.correct if name in CORRECT else options.faulty
            results = list(pool.map(trial, [name] * count, range(count), [options.rows] * count))
            if not results:
                continue
            if name in CORRECT:
                alarms = [checks for checks, _ in results if checks]
                outcome = f"{len(alarms)} false alarms in {count} {alarms or ''}"
            else:
                outcome = f"{sum(FAULTS[name][1] in checks for checks, _ in results)} of {count} by {FAULTS[name][1]}"
            print(f"{name:<28}{np.median([seconds for _, seconds in results]):5.1f} s  {outcome}", flush=True)


if __name__ == "__main__":
    main()
