"""Whether a table has only grown since its latest version, and by which rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import RefusedError
from popmask.release.config import Config
from popmask.release.ledger.entries import Entry, Ledger, Request
from popmask.release.ledger.overlap import rows_beyond
from popmask.release.ledger.rows import Fingerprints
from popmask.release.ledger.views import Span, whole_views
from popmask.release.store import Run
from popmask.tables.kinds import plain


def new_rows(run: Run, request: Request, batches: list[Entry], rows: Fingerprints) -> np.ndarray:
    """Raises RefusedError with the reason, if the rows cannot be appended to those batches."""
    config, source, latest = run.config(), run.source().table(), batches[-1]
    if latest.request is None or not all(entry.batch_sha256 and entry.key_check for entry in batches):
        raise RefusedError(f"the ledger has no masked rows of version {latest.version}")
    if latest.request.masking != request.masking or set(latest.columns) != set(source.column_names):
        raise RefusedError("the columns or the marking have changed")
    if not (labels := _labels_of(config, latest)) or config.publish.method not in (None, *labels):
        raise RefusedError(f"the earlier rows were made by {latest.method}, which this run would not publish")
    is_new = _beyond(run.store.ledger, batches, rows)
    if config.data.unit and _share_a_unit(plain(source[config.data.unit]), is_new):
        raise RefusedError("some new rows belong to a unit that was released")
    return is_new


def batch_config(config: Config, latest: Entry, count: int) -> Config:
    """One method makes every batch, and draws as many rows for each source row as it did before."""
    return config.overridden(_labels_of(config, latest), max(round(latest.rows * count / latest.source_rows), 1))


def changes_rows(config: Config, first: Entry) -> bool:
    """Whether the config asks for another number of rows than the first version was drawn with."""
    generates = any(config.candidates[label].generates for label in _labels_of(config, first))
    return generates and config.rows not in (None, first.asked_rows, first.rows)


def _labels_of(config: Config, latest: Entry) -> list[str]:
    return [label for label, method in config.candidates.items() if method.label == latest.method]


def _beyond(ledger: Ledger, batches: list[Entry], rows: Fingerprints) -> np.ndarray:
    """By the widest columns under which every earlier row is still there."""
    views = [{frozenset(view.columns): view for view in whole_views(ledger.views(entry))} for entry in batches]
    usable = [view for columns, view in views[-1].items() if all(columns in each for each in views) and view.fits(rows)]
    if any(view.span is Span.IDENTIFIED for view in usable):  # or a new person could stand in for a changed one
        usable = [view for view in usable if view.span is not Span.RELEASED]
    for view in usable:
        if (is_new := rows_beyond([each[frozenset(view.columns)] for each in views], rows)) is not None:
            return is_new
    raise RefusedError("some of the earlier rows have been changed or removed")


def _share_a_unit(units: pa.ChunkedArray, is_new: np.ndarray) -> bool:
    return bool(pc.any(pc.is_in(units.filter(is_new), pc.unique(units.filter(~is_new)))).as_py())
