"""What lets branches run side by side in threads of one process."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property:  # noqa: N801
        """The standard one has, in Python 3.11, one lock for all instances, at which branches would queue."""

        def __init__(self, function):
            self._function = function

        def __get__(self, instance, owner):
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._function.__name__, self._function(instance))


class SharedSwitch:
    """A setting of the whole process, which holds from the first thread's entry to the last one's exit."""

    def __init__(self, switch: Callable[[], AbstractContextManager[Any]]) -> None:
        self._switch, self._lock, self._users, self._stack = switch, threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._stack.enter_context(self._switch())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._stack.close()


class _Threads:
    def __init__(self) -> None:
        self.at_work: set[int] = set()
        self.are_stopped = False
        self.lock = threading.Lock()


_threads: ContextVar[_Threads | None] = ContextVar("threads", default=None)


@contextmanager
def stopping_at_exit() -> Iterator[None]:
    """However the block ends, any stoppable work that it has started and left gets a KeyboardInterrupt.

    Ctrl-C and SIGTERM reach only the main thread.
    """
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
