"""Keeping small numerical jobs on one thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@contextmanager
def one_thread() -> Iterator[None]:
    """Threads gain little on small matrices, and those that wait on a busy machine slow them many times over."""
    with _thread_pools().limit(limits=1):
        yield


@cache
def _thread_pools() -> Any:
    import sklearn.ensemble  # noqa: F401 (only libraries that are loaded can be limited)

    return ThreadpoolController()
