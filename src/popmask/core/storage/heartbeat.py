"""A file that keeps changing while its process lives. No two clocks are compared, so it works between hosts."""

import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from popmask.core.storage.locations import Location, read_bytes

BEAT_SECONDS = 3.0
SILENCE_SECONDS = 30.0


@contextmanager
def beating(place: Location) -> Iterator[None]:
    stopped = threading.Event()

    def beat() -> None:
        while not stopped.wait(BEAT_SECONDS):
            with suppress(Exception):  # a listener forgives several missed beats
                place.write_bytes(secrets.token_hex(16).encode())

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


class Listener:
    def __init__(self, place: Location) -> None:
        self.place, self._since = place, time.monotonic()
        self.heard: bytes | None = None

    def finds_silence(self) -> bool:
        """Whether the file has stood still for too long. Ask every second or so."""
        with suppress(FileNotFoundError):
            beat = read_bytes(self.place)
            if beat != self.heard:
                self.heard, self._since = beat, time.monotonic()
        return time.monotonic() - self._since > SILENCE_SECONDS
