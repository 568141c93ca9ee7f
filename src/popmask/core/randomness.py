"""Random streams. Whoever can rebuild one can undo a masking, so a small seed alone must not be enough."""

import hashlib
import hmac
import secrets
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from popmask.core.errors import InputError


@dataclass(frozen=True)
class Streams:
    """Independent generators, one for each purpose, derived from one secret."""

    secret: bytes = field(repr=False)

    @classmethod
    def derive(cls, seed: int | None, source_hash: bytes, key: bytes = b"") -> "Streams":
        """Mix the seed (a fresh one if None) with the source's hash and the store's key."""
        if seed is None:
            seed = fresh_seed()
        if isinstance(seed, bool) or not isinstance(seed, int | np.integer):
            raise InputError("seed must be a whole number, or None for a fresh one.")
        return cls(hmac.digest(key, source_hash + str(int(seed)).encode(), hashlib.sha256))

    def generator(self, *purpose: str) -> np.random.Generator:
        digest = hmac.digest(self.secret, "\0".join(purpose).encode(), hashlib.sha256)
        return np.random.default_rng(int.from_bytes(digest))


def fresh_seed() -> int:
    return secrets.randbits(128)


def sample_rows(rows: int, at_most: int, rng: np.random.Generator) -> np.ndarray:
    """Row numbers in random order, without replacement."""
    return rng.choice(rows, min(rows, at_most), replace=False)


def shuffled(table: pa.Table, rng: np.random.Generator) -> pa.Table:
    return table.take(rng.permutation(table.num_rows))


def mixed(record_keys: np.ndarray, purpose: str) -> np.ndarray:
    """Other keys for the same records."""
    salt = hashlib.sha256(purpose.encode()).digest()
    digests = b"".join(
        hashlib.blake2b(record.tobytes(), digest_size=8, key=salt).digest() for record in record_keys.astype("<u8")
    )
    return np.frombuffer(digests, "<u8")
