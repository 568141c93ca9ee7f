"""Running a flow in this process."""

import gc
from importlib import import_module
from pathlib import Path
from typing import Any

from popmask.flows.server import prefect_api
from popmask.storage.places import Place


def run_flow(name: str, config: Path, out: Place, **options: bool) -> Any:
    """The result of the flow that has this name, in the module of that name."""
    module = f"popmask.flows.{name}"
    # The flow's imports and the server's start each take seconds, so they run side by side.
    with prefect_api(meanwhile=lambda: _import_quickly(module)) as flow_runs:
        flow = getattr(import_module(module), name)
        state = flow(str(config.resolve()), str(out), **options, return_state=True)
        if state.state_details.flow_run_id:
            flow_runs.append(state.state_details.flow_run_id)
    return state.result()


def _import_quickly(module: str) -> None:
    # The libraries make millions of lasting objects, and collecting among them costs a fifth of the import.
    gc.disable()
    try:
        import_module(module)
    finally:
        gc.freeze()
        gc.enable()
