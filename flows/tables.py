"""The tables flow: the release flow's stages, with tables or a map as its candidates."""

from pathlib import Path

from popmask.flows.release import run_release
from popmask.flows.server import public_flow
from popmask.release.config import load_config
from popmask.release.ledger.entries import login_name
from popmask.release.store import Run, Store


@public_flow
def tables(config: str, out: str = "out", dry_run: bool = False) -> Run:
    """Publish protected tables, or a map. The config is given as a path, because Prefect stores parameters."""
    (loaded := load_config(Path(config))).require_tables()
    return run_release(loaded, Store.at(out), dry_run, login_name())
