"""Telling people, through Prefect's notification blocks, that a run needs them. They get what Prefect may hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from prefect import get_run_logger
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block

from popmask.core.errors import InputError, RefusedError, safe_message
from popmask.release.config import Config
from popmask.release.links import review_link
from popmask.release.store import Run


@contextmanager
def notifying(config: Config, dry_run: bool) -> Iterator[list[Run]]:
    """Add each run to the list when it starts. A block that is missing stops even a dry run, before any work."""
    blocks, runs = {name: _loaded(name) for name in config.notify.blocks}, list[Run]()

    def tell(event: str, run: Run | None, lines: list[str]) -> None:
        lines += [f"Review it at {link}"] if run and (link := review_link(run.folder)) else []
        for name, block in blocks.items() if event in config.notify.on and not dry_run else ():
            try:
                with block.raise_on_failure():
                    block.notify("\n\n".join(lines), f"popmask: {run.name if run else config.name} {_SUBJECTS[event]}")
            except Exception as error:  # whose text may hold the block's secret address
                get_run_logger().error("%s could not be notified (%s).", name, type(error).__name__)

    try:
        yield runs
    except RefusedError as error:
        tell("refused", runs[-1] if runs else None, [str(error), *(runs[-1].record().advice if runs else ())])
        raise
    except Exception as error:
        tell("failed", runs[-1] if runs else None, [safe_message(error)])
        raise
    finally:
        for run in runs if blocks else ():
            if (record := run.record()).is_held:
                tell("held", run, [record.headline])


_SUBJECTS = {"held": "awaits approval", "refused": "was refused", "failed": "failed"}


def _loaded(name: str) -> Any:
    import prefect.blocks.notifications  # noqa: F401  # which makes its kinds of block known

    try:
        block = Block.load(name)
    except (ValueError, KeyError):
        raise InputError(
            f"notify: this Prefect server has no block '{name}'. Make it under Blocks in its UI."
        ) from None
    if not isinstance(block, NotificationBlock):
        raise InputError(f"notify: '{name}' is not a notification block.")
    return block
