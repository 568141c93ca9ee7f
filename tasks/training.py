"""One neural method of a release, as a GPU worker runs it."""

from prefect import get_run_logger

from popmask.core.findings import note
from popmask.methods.neural.trainer import gpu_name
from popmask.tasks.candidates import apply_method
from popmask.tasks.guard import guarded
from popmask.tasks.loading import keeping_warnings
from popmask.tasks.stages import Candidate


@guarded
def train(candidate: Candidate) -> None:
    run, label = candidate.run, candidate.label
    if name := gpu_name():
        get_run_logger().info("This worker has CUDA: %s.", name)
    elif getattr(run.config().candidates[label], "device", None) == "auto":
        get_run_logger().warning(notice := f"The GPU worker has no CUDA, so {label} is trained on its CPU.")
        with keeping_warnings(run, f"device-{label}"):
            note(notice)
    apply_method.with_options(name=label)(candidate)
