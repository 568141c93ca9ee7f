"""Ten tasks that do nothing, started as popmask starts its own flow: the floor for its wall time."""

import os

os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")

from popmask.flows.server import prefect_api

with prefect_api() as flow_runs:
    from prefect import flow, task

    @task
    def step(number: int) -> int:
        return number + 1

    @flow
    def empty() -> int:
        number = 0
        for _ in range(10):
            number = step(number)
        return number

    flow_runs.append(empty(return_state=True).state_details.flow_run_id)
