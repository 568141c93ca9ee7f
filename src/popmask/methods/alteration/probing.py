"""The probing attack: fresh classifiers learn each label from released records, paired with their true labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from popmask.core.progress import Meter
from popmask.core.threads import one_thread
from popmask.methods.alteration.features import Features, summaries
from popmask.methods.alteration.labels import USUAL_WIDTH, Label, Labelling
from popmask.metrics.features import cell_codes
from popmask.metrics.gain import Gain, Guesses, normalised_gain
from popmask.tables.arrays import is_array, with_digests
from popmask.tables.encode import combination_codes

Split = tuple[np.ndarray, np.ndarray]
"""The records to learn from, and those to be tested on."""

_FOLDS, _ENOUGH_RECORDS, _ENOUGH_GROUPS = 3, 5000, 20
_MOST_LEARNT, _MOST_TESTED = 60_000, 30_000
_TREE_RECORDS, _TREES, _MOST_CLASSES_FOR_TREES = 20_000, 600, 100
_FEW_LEVELS = 16
_EPOCHS, _STEPS, _BATCH, _RATE = 8, (50, 1000), 128, 0.002


class Reading(BaseModel):
    """How well one label can be read."""

    role: str
    attacker: str
    """The best one on the release."""
    gain: Gain
    balanced: Gain
    """With every class counting alike, since plain accuracy hardly notices a rare one."""
    entailed: float
    """The balanced gain that the true useful labels would give on their own."""


class Probing(BaseModel):
    readings: dict[str, Reading]
    records: int
    groups: int
    """How many of each were tested."""

    @property
    def mnag(self) -> float | None:
        """The mean NAG of the useful labels, less that of the private ones."""
        gains = [
            [reading.gain.value for reading in self.readings.values() if (reading.role == "private") == side]
            for side in (0, 1)
        ]
        if not all(gains) or any(None in side_gains for side_gains in gains):
            return None
        return float(np.mean(np.array(gains[0])) - np.mean(np.array(gains[1])))


@dataclass(frozen=True)
class _Side:
    blocks: list[np.ndarray]
    summaries: np.ndarray
    identities: np.ndarray
    categories: list[np.ndarray]
    """Every level of each column that has more than the other attackers tell apart."""
    beside: np.ndarray
    """The released labels' codes, which only an attack on a private label may use."""

    @classmethod
    def of(cls, records: pa.Table, labelling: Labelling, shown: Sequence[Label]) -> "_Side":
        names = labelling.features_among(records.column_names)
        blocks = Features.of(records, names, labelling).blocks(records)
        scalars = (combination_codes([records[name]]) for name in names if not is_array(records[name].type))
        many = [codes for codes in scalars if _FEW_LEVELS < codes.max() < len(codes) - 1]
        beside = np.array([label.codes_in(records) + 1 for label in shown], dtype=np.int64).reshape(-1, len(records))
        return cls(
            blocks, summaries(blocks), combination_codes(with_digests(records.select(names)).columns), many, beside.T
        )


def splits_of(groups: np.ndarray, rng: np.random.Generator) -> Iterator[Split]:
    """Cross-validation splits of whole groups, in as many folds as it takes to test enough."""
    folds = rng.permutation(groups.max() + 1)[groups] % _FOLDS
    for fold in range(min(_FOLDS, groups.max() + 1) * (groups.max() > 0)):
        learnt, tested = (rng.permutation(np.flatnonzero(mask)) for mask in (folds != fold, folds == fold))
        yield learnt[:_MOST_LEARNT], tested[:_MOST_TESTED]
        if (folds <= fold).sum() >= _ENOUGH_RECORDS and len(np.unique(groups[folds <= fold])) >= _ENOUGH_GROUPS:
            return


def probe(
    records: tuple[pa.Table, pa.Table],
    labelling: Labelling,
    labels: Sequence[Label],
    groups: np.ndarray,
    splits: Sequence[Split],
    rng: np.random.Generator,
    width: int = USUAL_WIDTH,
    device: str = "auto",
) -> Probing:
    """Attack every label, in the original and in the release.

    `records` are the original and released ones, in one order. `width` is that of the protector's network.
    """
    if not splits:
        return Probing(readings={}, records=0, groups=0)
    useful = [label for label in labels if label.role == "useful"]
    shown = [label for label in useful if label.name in records[1].column_names]
    meter, predictions = Meter("Probing", 2 * len(splits)), []
    for side in _Side.of(records[0], labelling, []), _Side.of(records[1], labelling, shown):
        attacks = []
        for split in splits:
            attacks.append(_attack(side, labels, split, width, device, rng))
            meter.advance()
        predictions.append(
            [
                {name: np.vstack([fold[name] for fold in folds]) for name in folds[0]}
                for folds in zip(*attacks, strict=True)
            ]
        )
    tested, readings = np.concatenate([split[1] for split in splits]), {}
    joint = cell_codes([np.zeros(len(groups), dtype=np.int64), *(label.codes for label in useful)])
    for label, before, after in zip(labels, *predictions, strict=True):
        guesses = Guesses(label.codes[tested], label.shares, groups[tested])
        entailed = {"labels": np.vstack([_looked_up(joint, label, split) for split in splits])}
        attacker, gain = normalised_gain(guesses, before, after, rng)
        balanced, floor = (
            normalised_gain(guesses, before, attackers, rng, balanced=True)[1] for attackers in (after, entailed)
        )
        readings[label.name] = Reading(
            role=label.role, attacker=attacker, gain=gain, balanced=balanced, entailed=floor.value or 0
        )
    return Probing(readings=readings, records=len(tested), groups=len(np.unique(groups[tested])))


def _attack(
    side: _Side, labels: Sequence[Label], split: Split, width: int, device: str, rng: np.random.Generator
) -> list[dict[str, np.ndarray]]:
    """For each label, each attacker's probabilities: tested records by classes."""
    from popmask.methods.neural.classifier import train_classifier
    from popmask.methods.neural.encoders import TrainingPlan
    from popmask.methods.neural.trainer import find_device

    learnt, tested = split
    plan = TrainingPlan(int(np.clip(_EPOCHS * len(learnt) / _BATCH, *_STEPS)), _BATCH, _RATE, rng, find_device(device))
    codes, classes = np.column_stack([label.codes[learnt] for label in labels]), [len(label.levels) for label in labels]
    network = train_classifier([block[learnt] for block in side.blocks], codes, classes, (3 * width // 2, 4), plan)
    attacks = []
    for label, probabilities in zip(
        labels, network.probabilities([block[tested] for block in side.blocks]), strict=True
    ):
        beside = side.beside[:, : None if label.role == "private" else 0]
        found = {"network": probabilities, "lookup": _looked_up(cell_codes([side.identities, *beside.T]), label, split)}
        if keys := side.categories + ([cell_codes(list(beside.T))] if beside.size else []):
            found["one column"] = _by_best_column(keys, label, split)
        if len(label.levels) <= _MOST_CLASSES_FOR_TREES:
            found["trees"] = _by_trees(np.hstack([side.summaries, beside.astype(np.float32)]), label, split)
        attacks.append(found)
    return attacks


def _looked_up(keys: np.ndarray, label: Label, split: Split) -> np.ndarray:
    """Class probabilities from equal records, which is the best that can be done against a few substitutes."""
    learnt, tested = split
    keys = np.unique(keys[np.concatenate(split)], return_inverse=True)[1]
    counts = np.tile(label.shares.astype(np.float32), (keys.max() + 1, 1))
    np.add.at(counts, (keys[: len(learnt)], label.codes[learnt]), 1)
    return np.asarray((counts / counts.sum(axis=1, keepdims=True))[keys[-len(tested) :]])


def _by_best_column(columns: list[np.ndarray], label: Label, split: Split) -> np.ndarray:
    """A lookup in the column that does best on a third of the records to learn from."""
    validation = split[0][len(split[0]) // 3 + 1 :], split[0][: len(split[0]) // 3 + 1]
    truth = label.codes[validation[1]]

    def score(keys: np.ndarray) -> float:
        return float(np.mean(_looked_up(keys, label, validation)[np.arange(len(truth)), truth] / label.shares[truth]))

    return _looked_up(max(columns, key=score), label, split)


def _by_trees(inputs: np.ndarray, label: Label, split: Split) -> np.ndarray:
    from sklearn.ensemble import HistGradientBoostingClassifier

    learnt, tested, classes = split[0][:_TREE_RECORDS], split[1], len(label.levels)
    rounds = int(np.clip(_TREES // classes, 15, 60))
    model = HistGradientBoostingClassifier(
        learning_rate=0.15,
        max_iter=rounds,
        max_leaf_nodes=16,
        l2_regularization=1,
        early_stopping=False,
        random_state=0,
    )
    probabilities = np.zeros((len(tested), classes), np.float32)
    with one_thread():
        model.fit(inputs[learnt], label.codes[learnt])
        probabilities[:, model.classes_] = model.predict_proba(inputs[tested])[:, : len(model.classes_)]
    return probabilities
