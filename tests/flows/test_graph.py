"""The release flow as Prefect sees it: its edges, and branches that run side by side and end on their own."""

import errno
import json
import signal
import threading
import time
from itertools import pairwise

import pytest
from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
from prefect.context import FlowRunContext

from popmask.flows.server import _settle
from popmask.methods import Guarantee
from popmask.methods.masking import Resample, Swap


def after(step, fit):
    return lambda *arguments: (step(), fit(*arguments))[1]


def test_branches_overlap_and_every_edge_is_a_dependency(mask_survey, survey, monkeypatch):
    both, flow_runs = threading.Barrier(2), []

    def meet():
        if not flow_runs:  # the stand-ins fit again, later
            both.wait(60)
            flow_runs.append(FlowRunContext.get().flow_run.id)
            both.wait(60)

    for method in Swap, Resample:
        monkeypatch.setattr(method, "generate", after(meet, method.generate))
    outcome = mask_survey(survey[:500], methods=["swap", "resample", {"method": "simulacrum", "min_rows": 9999}])
    assert (outcome.status, outcome.metrics["candidates"][2]["failure"][:16]) == (0, "simulacrum pools")

    _settle(flow_runs[:1])
    with get_client(sync_client=True) as client:
        tasks = client.read_task_runs(flow_run_filter=FlowRunFilter(id=FlowRunFilterId(any_=flow_runs[:1])))
    names = {task.id: task.name if task.name.startswith(("evaluate", "gate")) else task.name[:-4] for task in tasks}
    edges = {(names[given.id], names[task.id]) for task in tasks for up in task.task_inputs.values() for given in up}
    paths = [
        "start ingest validate ledger mark select publish report",
        "mark swap evaluate-swap gate-swap select",
        "mark resample evaluate-resample gate-resample select",
        "mark simulacrum select",
    ]
    assert edges == {edge for path in map(str.split, paths) for edge in pairwise(path)}
    assert [names[task.id] for task in tasks if not task.state.is_completed()] == ["simulacrum"]


@pytest.mark.parametrize("where", ["method", "check"])
def test_an_interrupted_branch_lets_the_others_finish_and_none_of_them_win(mask_survey, survey, monkeypatch, where):
    def full_disk():
        raise OSError(errno.ENOSPC, "No space left on device")

    def out_of_memory(comparison):
        raise MemoryError

    if where == "method":
        monkeypatch.setattr(Resample, "fit", after(full_disk, Resample.fit))
    else:
        monkeypatch.setattr(Resample, "guarantees", frozenset({Guarantee({"greedy": out_of_memory})}))
    stopped = mask_survey(survey[:500], methods=["resample", "swap"])
    assert ("again to resume" in stopped.error, (stopped.run / "work/stages/gate-resample").exists()) == (True, False)
    assert (stopped.status, stopped.releases) == (1, [])
    gated = json.loads((stopped.run / "work/stages/gate-swap").read_text())
    assert gated["record"]["publishable"]


def test_ctrl_c_stops_a_branch_at_work_and_leaves_no_result_of_it(mask_survey, survey, monkeypatch):
    def endless():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        for _ in range(6000):
            time.sleep(0.01)
        pytest.fail("The branch ran on.")

    monkeypatch.setattr(Swap, "generate", after(endless, Swap.generate))
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    try:
        outcome = mask_survey(survey[:500])
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert (outcome.status, "Interrupted." in outcome.error) == (1, True)
    assert {file.name for file in (outcome.run / "work/stages").iterdir()} == {"ingest", "validate", "ledger", "mark"}
