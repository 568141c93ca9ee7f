"""The tables flow: the release flow's stages, with tables or a map as its candidates."""

from pathlib import Path

from popmask.flows.endings import with_named_ending
from popmask.flows.release import run_release
from popmask.flows.server import public_flow
from popmask.release.config import load_config
from popmask.release.ledger.entries import login_name
from popmask.release.store import Run, Store
from popmask.release.tiers import revising


@public_flow
@with_named_ending
def tables(
    config: str, out: str = "out", dry_run: bool = False, revise: str | None = None, reason: str | None = None
) -> Run:
    """Publish protected tables, or a map. The config is given as a path, because Prefect stores parameters."""
    (loaded := load_config(Path(config))).require_tables()
    return run_release(revising(loaded, revise, reason), Store.at(out), dry_run, login_name())
