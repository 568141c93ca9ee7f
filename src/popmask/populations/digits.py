"""Images with a private attribute in every pixel, from the handwritten digits that scikit-learn ships."""

import numpy as np
import pyarrow as pa

from popmask.tables.arrays import from_tensor

_RED, _BLUE, _NOISE = [15, 9, 7], [7, 9, 15], 8


def tinted_digits(rows: int, rng: np.random.Generator) -> pa.Table:
    """Noisy copies of 1,797 drawings, each in red or blue at random."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    drawings, is_red = np.resize(rng.permutation(len(digits.target)), rows), rng.random(rows) < 0.5
    images = digits.images[drawings][..., None] * np.where(is_red[:, None], _RED, _BLUE)[:, None, None]
    images = (images + rng.normal(0, _NOISE, images.shape)).clip(0, 255).astype(np.uint8)
    labels = {"tint": np.where(is_red, "red", "blue"), "is_even": digits.target[drawings] % 2 == 0}
    return pa.table({"image": from_tensor(images), **labels, "digit": digits.target[drawings], "drawing": drawings})
