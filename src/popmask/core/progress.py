"""Telling whoever listens, such as a terminal or Prefect, what is under way. Messages must not describe the data."""

import logging

progress = logging.getLogger("popmask.progress")
progress.setLevel(logging.INFO)
progress.propagate = False
progress.addHandler(logging.NullHandler())


class Meter:
    """Reports long work. Its records carry the `work`'s name and the `share` of it that is done."""

    def __init__(self, work: str, total: int) -> None:
        self._work, self._total, self._done = work, total, 0

    def advance(self, count: int = 1) -> None:
        self._done += count
        report_share(self._work, self._done / self._total)


def report_share(work: str, share: float) -> None:
    progress.info("%s: %.0f%%", work, 100 * share, extra={"work": work, "share": share})
