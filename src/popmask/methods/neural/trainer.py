"""The training loop, and the data that it reads.

Small networks are bound by the cost of each call, so every tensor has a leading axis of independent models. A step
draws no random numbers and reads nothing back, so that a GPU can replay it as one graph and never waits for Python.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch

from popmask.core.concurrency import SharedSwitch
from popmask.core.errors import InputError

Progress = Callable[[int], None]
"""Is told how many more steps have been issued."""

_WARM_UP_STEPS = 3
_STEPS_BETWEEN_REPORTS = 100
_THREADS_AT_START = torch.get_num_threads()
_GPU_LOCK = threading.Lock()  # a process can capture only one CUDA graph at a time


def find_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("device: cuda was asked for, but torch finds no GPU. Use device: auto or cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def gpu_name() -> str | None:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def on_device(arrays: Sequence[np.ndarray], device: torch.device) -> torch.Tensor:
    """One array for each model, as one tensor."""
    return torch.from_numpy(np.stack(arrays, dtype=np.float32)).to(device)


class Pool:
    """Each model's rows, shuffled once and then read in a circle."""

    def __init__(
        self, tables: Sequence[np.ndarray], size: int, rngs: Sequence[np.random.Generator], device: torch.device
    ) -> None:
        """Tables are repeated or cut to `size` rows. Pools of coprime sizes never line up twice."""
        chosen = [
            table[rng.permutation(np.resize(rng.permutation(len(table)), size))]
            for table, rng in zip(tables, rngs, strict=True)
        ]
        self._rows = on_device(chosen, device)

    def at(self, positions: torch.Tensor) -> torch.Tensor:
        return self._rows.index_select(1, positions % self._rows.shape[1])


def adam(parameters: Iterable[torch.Tensor], learning_rate: float, device: torch.device) -> torch.optim.Adam:
    """An Adam optimiser. It treats each weight alone, so the models stay independent even if one diverges."""
    return torch.optim.Adam(parameters, learning_rate, betas=(0.5, 0.99), fused=True, capturable=device.type == "cuda")


def train(
    step: Callable[[torch.Tensor], None],
    steps: int,
    batch: int,
    device: torch.device,
    progress: Progress,
    *,
    is_small: bool = True,
) -> None:
    """Call `step` with the pool positions of each batch. Only a network that is not small gains from threads."""
    positions = torch.arange(batch, device=device)

    def advance() -> None:
        step(positions)
        positions.add_(batch)

    with _GPU_LOCK if device.type == "cuda" else nullcontext(), _PREBUILT_KERNELS, _on_threads(1 if is_small else None):
        repeat: Callable[[], None] = advance
        if device.type == "cuda" and steps > _WARM_UP_STEPS:
            repeat, steps = _captured(advance), steps - _WARM_UP_STEPS
            progress(_WARM_UP_STEPS)
        for start in range(0, steps, _STEPS_BETWEEN_REPORTS):
            count = min(_STEPS_BETWEEN_REPORTS, steps - start)
            for _ in range(count):
                repeat()
            progress(count)


def _without_triton() -> AbstractContextManager[object]:
    """torch 2.13 sends an outer product on CUDA to Triton, which needs a C compiler. A critic's gradient is one."""
    overrides = getattr(torch.backends, "python_native", None)
    return overrides.triton.disabled() if overrides else nullcontext()


_PREBUILT_KERNELS = SharedSwitch(_without_triton)


@contextmanager
def _deterministic_algorithms() -> Iterator[None]:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # without which torch refuses cuBLAS in this mode
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)  # the switch is the process's, so others must not fail
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])


_DETERMINISTIC = SharedSwitch(_deterministic_algorithms)


def repeatable(is_wanted: bool) -> AbstractContextManager[object]:
    """Have CUDA use only kernels that give the same bits on every run. Those of the CPU always do."""
    return _DETERMINISTIC if is_wanted else nullcontext()


def on_one_thread() -> AbstractContextManager[None]:
    """Keep torch on one thread. An operation here takes microseconds, so on a busy machine threads mostly wait."""
    return _on_threads(1)


@contextmanager
def _on_threads(count: int | None) -> Iterator[None]:
    """Give torch so many threads in the calling thread, or by default its usual number."""
    # Each thread has its own count, but starts with the one that any thread set last, which may be a passing 1.
    usual = torch.get_num_threads()
    if threading.current_thread() is not threading.main_thread():
        usual = _THREADS_AT_START
    torch.set_num_threads(count or usual)
    try:
        yield
    finally:
        torch.set_num_threads(usual)


def _captured(advance: Callable[[], None]) -> Callable[[], None]:
    """Take the first steps on a side stream, as capturing requires, then record one without running it."""
    side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_STEPS):
            advance()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
        advance()
    return graph.replay
