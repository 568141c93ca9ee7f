"""The tasks of a branch, which run once for each method: make a candidate, evaluate it, and gate it."""

from functools import partial

from prefect import get_run_logger

from popmask.core.errors import note
from popmask.core.progress import progress
from popmask.release import candidates
from popmask.release.record import CandidateRecord
from popmask.release.store import Run
from popmask.tasks.guard import guarded_task
from popmask.tasks.remote import pool_for, run_on_pool
from popmask.tasks.stages import Branch, Checkpoint, Trunk, branch_file, branch_stage


@guarded_task
def generate(trunk: Trunk, label: str) -> Branch:
    run = trunk.run
    pool = pool_for(run.config(), label)
    if pool and not branch_file(run, "generate", label).exists():
        run_on_pool(run, label, pool)  # whose worker writes the checkpoint
    return _generated(run, label, is_on_pool=False)


@guarded_task
def train(run: Run, label: str) -> Branch:
    """What `generate` has a worker of the GPU pool do."""
    return _generated(run, label, is_on_pool=True)


@guarded_task
def evaluate(branch: Branch) -> Branch:
    progress.info("Evaluating %s", branch.reached.record.label)
    return branch_stage("evaluate", branch, partial(candidates.assess, branch.run))


@guarded_task
def gate(branch: Branch) -> Branch:
    progress.info("Checking %s", branch.reached.record.label)
    return branch_stage("gate", branch, partial(candidates.judge, branch.run))


def _generated(run: Run, label: str, *, is_on_pool: bool) -> Branch:
    def work(listed: CandidateRecord) -> CandidateRecord:
        progress.info("Running %s", label)
        if is_on_pool:
            _tell_device(listed)
        return listed.model_copy(update={"rows": candidates.generate(run, label)})

    method = run.given_config().candidates[label]
    listed = CandidateRecord(label=label, method=method.label, options=method.model_dump())
    return branch_stage("generate", Branch(run, Checkpoint[CandidateRecord](record=listed)), work)


def _tell_device(listed: CandidateRecord) -> None:
    from popmask.methods.neural.trainer import gpu_name

    if name := gpu_name():
        get_run_logger().info("This worker has CUDA: %s.", name)
    elif listed.options.get("device") == "auto":
        get_run_logger().warning(notice := f"The GPU worker has no CUDA, so {listed.label} is trained on its CPU.")
        note(notice)
