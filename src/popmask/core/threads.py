"""Keeping small numerical jobs on one thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from popmask.core.concurrency import SharedSwitch


@cache
def _thread_pools() -> Any:
    import sklearn.ensemble  # noqa: F401 (only libraries that are loaded can be limited)

    return ThreadpoolController()


_ONE_BLAS_THREAD = SharedSwitch(lambda: _thread_pools().select(user_api="blas").limit(limits=1))


@contextmanager
def one_thread() -> Iterator[None]:
    """Threads gain little on small matrices, and those that wait on a busy machine slow them many times over."""
    with _ONE_BLAS_THREAD, _thread_pools().select(user_api="openmp").limit(limits=1):  # which each thread sets itself
        yield
