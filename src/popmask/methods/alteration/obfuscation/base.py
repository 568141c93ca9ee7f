"""What the methods that train a network to hide labels share, and the best that any can do (Chen et al., 2025)."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from popmask.core import limits
from popmask.core.errors import InputError, quoted
from popmask.core.sections import Names
from popmask.evaluation.figures import Finding
from popmask.methods.alteration.base import Alterer
from popmask.methods.alteration.labels import USUAL_WIDTH, Label, Labelling, Windows, labels_of
from popmask.metrics.features import cell_codes

if TYPE_CHECKING:
    from popmask.methods.neural.encoders import TrainingPlan

_MOST_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 100, 300, 1200


@dataclass(frozen=True)
class Entanglement:
    """Of one private label with all the useful ones. Information is in bits."""

    shared: float
    wanted: float
    """The sum of the useful labels' entropies."""

    @property
    def keepable(self) -> float:
        """The share of `wanted` that can stay if nothing of the private label does: H(U | S) + TC(U), over it."""
        return 1 - self.shared / self.wanted


def entanglement(private: Label, useful: list[Label]) -> Entanglement:
    joint = cell_codes([label.codes for label in useful])
    shared = _entropy(joint) + _entropy(private.codes) - _entropy(cell_codes([joint, private.codes]))
    return Entanglement(max(shared, 0), sum(_entropy(label.codes) for label in useful))


def _entropy(codes: np.ndarray) -> float:
    shares = np.unique(codes, return_counts=True)[1] / len(codes)
    return float(-(shares * np.log2(shares)).sum())


class Hider(Alterer):
    uses_gpu = True
    reads_arrays = True

    windows: Windows | None = Field(None, description="Cut long-format series into windows, which are the records.")
    signals: Names = Field([], description="Array columns that run over time, unlike embeddings.")
    steps: int | None = Field(
        None,
        ge=1,
        le=limits.TRAINING_STEPS,
        description="Training steps. By default 1,200, or fewer for a small table.",
    )
    batch: int = Field(512, ge=2, le=limits.BATCH_ROWS, description="Records in each step.")
    width: int = Field(USUAL_WIDTH, ge=4, le=1024, description="The network's width.")
    learning_rate: float = Field(0.004, gt=0, le=1, description="The size of a training step.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where to train; auto prefers a GPU.")

    @property
    def public_options(self) -> dict[str, Any]:
        windows = {"windows": self.windows.model_dump(include={"length", "stride"})} if self.windows else {}
        return super().public_options | windows

    @property
    def attacked_width(self) -> int:
        return max(self.width, USUAL_WIDTH)

    @property
    def attacker_device(self) -> str:
        """Never cuda, since the gate need not run on the worker that has the GPU."""
        return "cpu" if self.device == "cpu" else "auto"

    def plan(self, records: int, rng: np.random.Generator) -> "TrainingPlan":
        from popmask.methods.neural.encoders import TrainingPlan
        from popmask.methods.neural.trainer import find_device

        steps = self.steps or int(np.clip(_MOST_EPOCHS * records / self.batch, _FEWEST_STEPS, _MOST_STEPS))
        return TrainingPlan(steps, self.batch, self.learning_rate, rng, find_device(self.device))

    @model_validator(mode="after")
    def _has_both_kinds_of_label(self) -> Self:
        if not (self.private and self.useful):
            raise InputError("it needs private: [LABEL], to hide, and useful: [LABEL], to keep.")
        return self


def studied(records: pa.Table, labelling: Labelling) -> tuple[list[Label], list[Label], Finding]:
    """The private labels, the useful ones, and for the report how entangled they are."""
    labels = labels_of(records, labelling.model_copy(update={"hidden": []}))
    private, useful = ([label for label in labels if label.role == role] for role in ("private", "useful"))
    found = {label.name: entanglement(label, useful) for label in private}
    worst = min(found, key=lambda name: found[name].keepable)
    best = (
        f"If nothing of '{worst}' is left, at most {found[worst].keepable:.1%} of the information on "
        f"{quoted(labelling.useful)} can be."
    )
    binned = [label.name for label in labels if label.edges is not None]
    classes = f" The classes of {quoted(binned)} are quartiles." * bool(binned)
    return (
        private,
        useful,
        Finding(
            title="The best that can be had",
            text=f"{best} This follows from the labels alone, and binds any method.{classes}",
            header=["Private label", "Bits shared with the useful labels", "Useful bits", "Share that can stay"],
            rows=[[name, bits.shared, bits.wanted, bits.keepable] for name, bits in found.items()],
        ),
    )


def codes_of(labels: list[Label]) -> np.ndarray:
    return np.column_stack([label.codes for label in labels])
