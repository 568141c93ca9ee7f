"""Public tables for benchmarks and tests, found through POPMASK_TEST_DATA. data/README.md lists them."""

import os
from pathlib import Path

import yaml

CONFIGS = Path(__file__).parents[1] / "configs"
NHANES = "nhanes_2017_2018.csv.gz"


def find(name: str) -> Path | None:
    folder = os.environ.get("POPMASK_TEST_DATA")
    return path if folder and (path := Path(folder).resolve() / name).exists() else None


def require(name: str) -> Path:
    if path := find(name):
        return path
    raise SystemExit(f"Set POPMASK_TEST_DATA to a folder that holds {name}.")


def example_on(example: str, source: Path, folder: Path, **changes) -> Path:
    """A copy of an example config that reads the given table."""
    config = yaml.safe_load((CONFIGS / f"{example}.yaml").read_text()) | changes
    config["data"]["source"] = str(source)
    path = folder / f"{example}.yaml"
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    return path
