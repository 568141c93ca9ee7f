"""The randomness that a guarantee rests on. Nobody must be able to predict it, or to tell it from its low bits."""

import hashlib
import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from scipy.special import ndtri

from popmask.core.storage.locations import Location, read_bytes, write_text

_KEY_BYTES = 32
# One floating-point draw leaves gaps that give away what it was added to (Holohan and Braghin, 2021).
_DRAWS_IN_A_SUM = 4


class Noise(ABC):
    """A source of noise, whose real numbers come from AES-256 in counter mode."""

    is_seeded: bool

    def __init__(self, key: bytes) -> None:
        self._stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    @abstractmethod
    def integers(self, count: int, scale: float) -> np.ndarray:
        """Draws from the discrete Gaussian (Canonne et al., 2020)."""

    def fork(self, label: bytes) -> None:
        """Go on with a stream that is independent of this one, and of any other label's."""
        Noise.__init__(self, hashlib.sha256(self._stream.update(bytes(_KEY_BYTES)) + label).digest())

    def uniform(self, count: int) -> np.ndarray:
        """Uniform numbers strictly between 0 and 1."""
        bits = np.frombuffer(self._stream.update(bytes(8 * count)), "<u8") >> 12
        return np.asarray((bits + 0.5) / 2**52)

    def normal(self, count: int) -> np.ndarray:
        draws = ndtri(self.uniform(_DRAWS_IN_A_SUM * count)).reshape(_DRAWS_IN_A_SUM, count)
        return np.asarray(draws.sum(axis=0) / np.sqrt(_DRAWS_IN_A_SUM))

    def gumbel(self, count: int) -> np.ndarray:
        return np.asarray(-np.log(-np.log(self.uniform(count))))


class SecureNoise(Noise):
    """Noise from the operating system and OpenDP. With a journal, a second attempt gets the first one's noise."""

    is_seeded = False

    def __init__(self, journal: Location | None = None) -> None:
        self._journal, self._draws = journal, 0
        super().__init__(bytes.fromhex(self._kept("key", lambda: secrets.token_hex(_KEY_BYTES))))

    def integers(self, count: int, scale: float) -> np.ndarray:
        self._draws += 1
        return np.array(self._kept(f"{self._draws}-{count}-{scale:.9g}", lambda: _from_opendp(count, scale)))

    def _kept(self, name: str, draw: Callable[[], Any]) -> Any:
        if self._journal is None:
            return draw()
        with suppress(FileNotFoundError):
            return json.loads(read_bytes(self._journal / name))
        drawn = draw()
        write_text(self._journal / name, json.dumps(drawn))
        return drawn


class SeededNoise(Noise):
    """Noise that is repeatable, and so only as secret as the seed."""

    is_seeded = True

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__(rng.bytes(_KEY_BYTES))

    def integers(self, count: int, scale: float) -> np.ndarray:
        """The discrete Gaussian, by rejection from the discrete Laplace, since OpenDP takes no seed."""
        width, kept = np.floor(scale) + 1, np.empty(0)
        while len(kept) < count:
            first, second, uniform = self.uniform(6 * count).reshape(3, -1)
            drawn = np.floor(-width * np.log(first)) - np.floor(-width * np.log(second))
            kept = np.append(kept, drawn[np.log(uniform) < -((np.abs(drawn) - scale**2 / width) ** 2) / (2 * scale**2)])
        return kept[:count].astype(np.int64)


def _from_opendp(count: int, scale: float) -> list[int]:
    """Noise on zeros, which among integers can be added to the counts later without any rounding."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    space = domains.vector_domain(domains.atom_domain(T="i64")), metrics.l2_distance(T="f64")
    return list(measurements.make_gaussian(*space, scale)([0] * count))
