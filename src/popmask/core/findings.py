"""What a method has to tell the holder. It describes the source, so it goes into the private report alone."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import BaseModel

_listeners: dict[int, list[str]] = {}


class Finding(BaseModel):
    title: str
    text: str
    header: list[str] = []
    rows: list[list[str | int | float | None]] = []


def note(message: str) -> None:
    """Say what was found or done. Unlike a warning, it asks nothing of the holder."""
    for notes in _listeners.values():
        notes.append(message)


@contextmanager
def taking_notes() -> Iterator[list[str]]:
    notes: list[str] = []
    _listeners[id(notes)] = notes
    try:
        yield notes
    finally:
        del _listeners[id(notes)]
