"""Stopping the branches that run in threads. Ctrl-C and SIGTERM reach only the main one."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class _Threads:
    def __init__(self) -> None:
        self.at_work: set[int] = set()
        self.are_stopped = False
        self.lock = threading.Lock()


_threads: ContextVar[_Threads | None] = ContextVar("threads", default=None)


@contextmanager
def stopping_at_exit() -> Iterator[None]:
    """However the block ends, any stoppable work that it has started and left gets a KeyboardInterrupt."""
    token = _threads.set(threads := _Threads())
    try:
        yield
    finally:
        _threads.reset(token)
        with threads.lock:
            threads.are_stopped = True
            for thread in threads.at_work:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(KeyboardInterrupt))


@contextmanager
def stoppable() -> Iterator[None]:
    """Work that outlasts the stop is cut short too, since what it ran on, such as a cluster, may have gone."""
    threads, thread = _threads.get() or _Threads(), threading.get_ident()
    with threads.lock:
        if threads.are_stopped:
            raise KeyboardInterrupt
        threads.at_work.add(thread)
    try:
        yield
    finally:
        with threads.lock:
            threads.at_work.discard(thread)
    if threads.are_stopped:
        raise KeyboardInterrupt
