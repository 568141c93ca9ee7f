"""Running the release flow in this process."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from popmask.flows.server import prefect_api

if TYPE_CHECKING:
    from popmask.release.store import Run


def run_release(config: Path, out: Path) -> "Run":
    # The flow's imports and the server's start each take seconds, so they run side by side.
    with prefect_api(meanwhile=lambda: import_module("popmask.flows.release")) as flow_runs:
        from popmask.flows.release import release

        state = release(str(config.resolve()), str(out.resolve()), return_state=True)
        if state.state_details.flow_run_id:
            flow_runs.append(state.state_details.flow_run_id)
    run: Run = state.result()
    return run
