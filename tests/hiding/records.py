"""Small tables in which a private `side` and a useful `kind` are spread through the values."""

import numpy as np
import pandas as pd

LABELS = {"private": ["side"], "useful": ["kind"]}
QUICK = {"steps": 100, "batch": 128, "width": 16, "pool": 200}


def labels(rng, rows):
    return pd.DataFrame({"side": rng.choice(["left", "right"], rows), "kind": rng.integers(3, size=rows)})


def mixed(rng, rows=900):
    frame = labels(rng, rows)
    is_left, kind = (frame.side == "left").to_numpy(), frame.kind.to_numpy()
    amounts = rng.normal([3 * is_left + kind, 5 * kind - is_left, 0 * kind], 0.5).round(2)
    colours = np.where(is_left ^ (rng.random(rows) < 0.1), "red", "blue")
    return frame.assign(a=amounts[0], b=amounts[1], c=np.where(amounts[2] > 1, np.nan, amounts[2]), colour=colours)


def arrays(rng, shape, rows=900):
    """The side is in the level, and the kind in the frequency along the first axis."""
    frame, steps = labels(rng, rows), np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1))
    cells = [
        np.sin(steps * (0.5 + kind)) + (side == "left") + rng.normal(0, 0.2, shape)
        for side, kind in frame.itertuples(index=False)
    ]
    return frame.assign(values=[cell.astype("float32") for cell in cells])


def series(rng, count=60, length=100):
    frame = arrays(rng, (length,), count).assign(trial=range(count), t=[range(length)] * count)
    return frame.explode(["values", "t"], ignore_index=True).astype({"values": "float32", "t": int})
