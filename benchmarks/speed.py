"""Wall time of the command line beside an empty flow: python -m benchmarks.speed"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import public_data

REPEATS = 3


def compare(commands: dict[str, list[str]], environment: dict[str, str], out: str) -> None:
    times = {name: [] for name in commands}
    for _ in range(REPEATS):  # in turns, so that a busy spell weighs on all alike
        for name, arguments in commands.items():
            shutil.rmtree(out, ignore_errors=True)  # or the ledger would find nothing new to do
            start = time.perf_counter()
            subprocess.run([sys.executable, *arguments], env=environment, check=True, stdout=subprocess.DEVNULL)
            times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, median in medians.items():
        ratio = f"{median / medians['empty flow']:6.2f} x" if "empty flow" in medians else ""
        print(f"  {name:<28}{median:6.2f} s{ratio}", flush=True)


def main() -> None:
    nhanes = public_data.require(public_data.NHANES)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PREFECT_HOME"] = f"{folder}/prefect"
        os.environ.pop("PREFECT_API_URL", None)
        config = public_data.example_on("nhanes-bmi", nhanes, Path(folder))
        popmask, out = ["-m", "popmask"], ["--out", f"{folder}/out"]
        commands = {
            "empty flow": ["-m", "benchmarks.empty_flow"],
            "swap, BMI of adults": [*popmask, "run", str(config), *out],
            "swap, the whole table": [*popmask, "mask", str(nhanes), "--marked=INDFMPIR", "--identifiers=SEQN", *out],
        }
        print("No server")
        compare({"--help": [*popmask, "--help"]}, dict(os.environ), out[1])
        subprocess.run([sys.executable, *commands["empty flow"]], check=True)  # creates the database
        print("Embedded server")
        compare(commands, dict(os.environ), out[1])

        from popmask.flows.server import get_current_settings, prefect_api

        with prefect_api():
            print("Running server")
            compare(commands, {**os.environ, "PREFECT_API_URL": get_current_settings().api.url}, out[1])


if __name__ == "__main__":
    main()
