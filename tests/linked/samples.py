"""Households, their people and the people's visits."""

from benchmarks.linked_leaks import LINKS, clinic
from popmask.marking.linked.keys import Keys, without_keys
from popmask.tables.frames import from_frame

__all__ = ["KEYS", "LINKS", "as_linked", "as_tables", "clinic"]

KEYS = {
    "homes": Keys("id"),
    "people": Keys("id", "homes", "home"),
    "visits": Keys("id", "people", "person", time="day"),
}


def as_tables(frames):
    return {name: from_frame(frame, name) for name, frame in frames.items()}


def as_linked(frames, keys=KEYS):
    return without_keys(as_tables(frames), keys)
