"""What a command prints: progress and errors on stderr, the result on stdout."""

import json
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import typer

from popmask.core.errors import PopmaskError, PopmaskWarning, safe_message
from popmask.core.limits import require_posix
from popmask.core.progress import progress


class Output:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self.caught: list[warnings.WarningMessage] = []
        self.facts: dict[str, Any] = {}
        """What --json prints, even if the command goes on to fail."""

    def say(self, *lines: str) -> None:
        self.progress("")
        for line in () if self._as_json else lines:
            print(line, flush=True)

    def notice(self, line: str) -> None:
        """Said at once, even with --json."""
        self.progress("")
        print(line, file=sys.stderr, flush=True)

    def announce(self, facts: dict[str, Any]) -> None:
        """With --json, a command that keeps running prints one line when it is ready."""
        if self._as_json:
            print(json.dumps(facts), flush=True)

    def flush_warnings(self) -> None:
        raised = [str(warning.message) for warning in self.caught if warning.category is PopmaskWarning]
        for note in dict.fromkeys(raised):
            self.facts.setdefault("warnings", []).append(note)
            self.notice(f"Warning: {note}")
        self.caught.clear()

    def progress(self, step: str) -> None:
        """Name the step under way; an empty one clears the line."""
        progress.info(step)


@contextmanager
def reporting(as_json: bool, *, uses_store: bool = False) -> Iterator[Output]:
    """End every command with a plain message and its exit status, never a traceback, which could show data."""
    # Prefect would print each failed task's traceback. Its API still gets the logs.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    output, status = Output(as_json), 0
    with warnings.catch_warnings(record=True, action="ignore") as caught, _progress(shown=not as_json):
        warnings.simplefilter("always", PopmaskWarning)
        output.caught = caught
        try:
            if uses_store:
                require_posix()
            with _sigterm_as_ctrl_c():
                yield output
        except KeyboardInterrupt as error:
            # Prefect answers SIGTERM with an exception of its own, and then sends the signal again.
            status, output.facts["error"] = 1, " ".join(["Interrupted.", *_notes(error), *_notes(error.__context__)])
        except PopmaskError as error:
            status, output.facts["error"] = error.exit_status, " ".join([str(error), *_notes(error)])
        except Exception as error:
            status, output.facts["error"] = 1, safe_message(error)
    output.flush_warnings()
    if status:
        print(output.facts["error"] if status == 3 else f"Error: {output.facts['error']}", file=sys.stderr)
    if as_json:
        print(json.dumps({**output.facts, "exit_status": status}, indent=2, default=str))
    raise typer.Exit(status)


def _notes(error: BaseException | None) -> list[str]:
    """Only a flow's own, which say what it left behind. Another library's may quote the data."""
    is_ours = isinstance(error, PopmaskError) or not isinstance(error, Exception)
    return getattr(error, "__notes__", []) if is_ours else []


@contextmanager
def _sigterm_as_ctrl_c() -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(ValueError):  # only the main thread gets signals
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        yield


class _StatusLine(logging.Handler):
    """Shows the current step on a terminal, and leaves nothing behind."""

    def __init__(self) -> None:
        from rich.console import Console

        super().__init__()
        self.status = Console(stderr=True).status("")

    def emit(self, record: logging.LogRecord) -> None:
        from rich.markup import escape

        if step := record.getMessage():
            self.status.update(escape(step))
            self.status.start()
        else:
            self.status.stop()


@contextmanager
def _progress(shown: bool) -> Iterator[None]:
    handler = _StatusLine() if shown and sys.stderr.isatty() else logging.NullHandler()
    progress.addHandler(handler)
    try:
        yield
    finally:
        progress.info("")
        progress.removeHandler(handler)
