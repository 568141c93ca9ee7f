"""Running the release flow in this process."""

import gc
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from popmask.flows.server import prefect_api

if TYPE_CHECKING:
    from popmask.release.store import Run


def run_release(config: Path, out: Path) -> "Run":
    # The flow's imports and the server's start each take seconds, so they run side by side.
    with prefect_api(meanwhile=_import_flow) as flow_runs:
        from popmask.flows.release import release

        state = release(str(config.resolve()), str(out.resolve()), return_state=True)
        if state.state_details.flow_run_id:
            flow_runs.append(state.state_details.flow_run_id)
    run: Run = state.result()
    return run


def _import_flow() -> None:
    # The libraries make millions of lasting objects, and collecting among them costs a fifth of the import.
    gc.disable()
    try:
        import_module("popmask.flows.release")
    finally:
        gc.freeze()
        gc.enable()
