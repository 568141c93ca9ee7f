"""Whose each row is in a run that tabulates, and the secret keys that cell noise is drawn from."""

import hashlib

import numpy as np
import pyarrow as pa

from popmask.methods.tabulation.cell_key import mixed
from popmask.methods.tabulation.contributions import contributors_of
from popmask.release.config import DataConfig
from popmask.release.ledger.fingerprints import column_key
from popmask.release.ledger.rows import Fingerprints
from popmask.release.store import Run

_TABLE = "contributors"


def keep_contributors(run: Run, stored: pa.Table, data: DataConfig) -> None:
    """From the file's own columns, since the run's copy of the source has no identifiers."""
    data = data.spelt_as(stored.column_names)
    if (found := contributors_of(stored, data.identifiers, data.unit)) is not None:
        run.put_table(_TABLE, pa.table([found], [_TABLE]))


def contributors_in(run: Run, keys: np.ndarray | None) -> np.ndarray | None:
    """With record keys, each is known by the least of its rows', which is secret and does not depend on their order."""
    if not run.has_table(_TABLE):
        return None
    units = np.asarray(run.table(_TABLE)[_TABLE])
    if keys is None:
        return units
    least = np.full(units.max() + 1, keys.max())
    np.minimum.at(least, units, keys)
    return np.asarray(least[units])


def record_keys(run: Run, rows: Fingerprints) -> np.ndarray:
    """From each row's identifiers or, where those do not tell rows apart, all its cells. They need no storing."""
    keys = _by_identifiers(run, rows)
    return mixed(rows.over(rows.columns) if keys is None else keys, "record keys")


def noise_basis(run: Run, rows: Fingerprints) -> list[str | None]:
    """What a cell's noise depends on beyond its rows' identifiers, and so must be the same in a further release."""
    if not run.has_table(_TABLE) and _by_identifiers(run, rows) is not None:
        return []
    return [run.config().data.unit, hashlib.sha256(np.sort(rows.over(rows.columns)).data).hexdigest()]


def _by_identifiers(run: Run, rows: Fingerprints) -> np.ndarray | None:
    if not (names := [column_key(name) for name in run.config().data.identifiers]):
        return None
    keys = rows.over(names)
    return keys if len(np.unique(keys)) == len(keys) else None
