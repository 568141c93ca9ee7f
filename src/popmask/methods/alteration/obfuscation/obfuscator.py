"""The adversarially trained obfuscator, which is the baseline that PASS improves on."""

import numpy as np
import pyarrow as pa
from pydantic import Field

from popmask.core.errors import PopmaskError, warn
from popmask.core.progress import Meter
from popmask.evaluation.figures import Finding
from popmask.methods.alteration.base import Altered
from popmask.methods.alteration.checks import HIDDEN_LABELS, UNLINKED_RECORDS
from popmask.methods.alteration.features import Category, Features
from popmask.methods.alteration.obfuscation.base import Hider, codes_of, studied
from popmask.methods.base import Inputs


class Obfuscator(Hider):
    name = "adversarial"
    summary = "Each record is a real one, which a network changed so that a classifier could not read some attributes."
    guarantees = frozenset({HIDDEN_LABELS, UNLINKED_RECORDS})

    fidelity: float = Field(1, ge=0, description="The weight of staying near the original record.")

    def alter(self, inputs: Inputs, rng: np.random.Generator) -> Altered:
        from popmask.methods.neural.obfuscation import train_obfuscator

        warn("adversarial is a baseline: it fools its own adversary, and seldom a fresh attacker. Prefer pass.")
        records = inputs.source
        labelling = self.labelling.spelt_as(records.column_names)
        private, useful, best = studied(records, labelling)
        features = Features.of(records, labelling.features_among(records.column_names), labelling)
        places = features.places(records).items()
        categories = [channels for name, (_, channels) in places if isinstance(features.columns[name], Category)]
        blocks, plan = features.blocks(records), self.plan(records.num_rows, rng)
        labels, meter = (codes_of(private), codes_of(useful)), Meter("Training adversarial", plan.steps)
        network, adversary = train_obfuscator(
            blocks, categories, labels, self.width, self.fidelity, plan, meter.advance
        )
        changed = network.applied(blocks)
        if not all(np.isfinite(block).all() for block in changed):
            raise PopmaskError("adversarial: training diverged. Lower learning_rate.")
        columns, released = features.decoded(changed, records), labelling.released_among(records.column_names)
        own_view = Finding(
            title="Against its own adversary",
            text="This is what training saw, and is no evidence of protection. The probing attack is.",
            header=["Private label", "Its adversary's accuracy", "Guessing"],
            rows=[
                [label.name, float(np.mean(chances.argmax(axis=1) == label.codes)), float(label.shares.max())]
                for label, chances in zip(private, adversary.probabilities(changed), strict=True)
            ],
        )
        return Altered(pa.table({name: columns.get(name, records[name]) for name in released}), [best, own_view])
