"""Methods in a row, each working on the rows of the one before."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import field_serializer

from popmask.core.errors import InputError
from popmask.methods.alteration.base import Alterer
from popmask.methods.alteration.sdc.base import Control
from popmask.methods.alteration.sdc.chain import ControlChain
from popmask.methods.base import CHAIN, Inputs, Method, Need, Promise, Sampler
from popmask.methods.privacy.base import PrivateSynthesizer
from popmask.methods.tabulation.base import Tabulator

_SURVIVE_LATER_STEPS = {Promise.NEW_ROWS, Promise.COMMON_LABELS, Promise.HIDDEN_MEMBERS, Promise.PRIVACY}
_FIDELITY = (Promise.MARGINALS, Promise.SHAPES)


class Chain(Method):
    """Its subclasses are made by `chained`, since what a chain needs and promises depends on its steps."""

    name = CHAIN

    steps: tuple[Method, ...]

    @property
    def label(self) -> str:
        return "+".join(step.label for step in self.steps)

    @property
    def private_step(self) -> PrivateSynthesizer | None:
        return self.steps[0].private_step

    @property
    def public_options(self) -> dict[str, Any]:
        return {CHAIN: [{"method": step.name, **step.public_options} for step in self.steps]}

    def fit(self, inputs: Inputs, rng: np.random.Generator) -> Sampler:
        sampler = self.steps[0].fit_on_needs(inputs, rng)
        for step in self.steps[1:]:
            if step.generates:
                sampler = step.fit_on_needs(replace(inputs, source=sampler(inputs.source.num_rows, rng)), rng)
            else:
                sampler = partial(_altered, sampler, step, inputs)
        return sampler

    @field_serializer("steps")
    def _as_entries(self, steps: tuple[Method, ...], info: Any) -> list[dict[str, Any]]:
        return [
            {"method": step.name, **step.model_dump(mode=info.mode, exclude_defaults=info.exclude_defaults)}
            for step in steps
        ]


def chained(steps: list[Method]) -> Method:
    steps = [own for step in steps for own in (step.steps if isinstance(step, Chain | ControlChain) else [step])]
    if len(steps) == 1 and isinstance(steps[0], Control):
        return steps[0]
    if len(steps) < 2:
        raise InputError("steps needs at least two methods, as in steps: [cart, swap].")
    if estimators := [step.name for step in steps if Need.TARGET in step.needs]:
        raise InputError(f"{estimators[0]} cannot be a step, since the gate could not hold target rows out from it.")
    if tabulating := [step.name for step in steps if isinstance(step, Tabulator)]:
        raise InputError(f"{tabulating[0]} publishes no rows, so it cannot be a step. Tabulate a release instead.")
    if len(controls := [step for step in steps if isinstance(step, Control)]) == len(steps):
        return ControlChain.of(controls)
    if altering := [step.name for step in steps if isinstance(step, Alterer)]:
        raise InputError(
            f"{altering[0]} cannot be a step here: methods that alter rows chain only if all are classical."
        )
    if any(step.private_step for step in steps) and any(step.generates for step in steps[1:]):
        raise InputError("A differentially private method must be the first step, and only swap may follow it.")
    return _chain_of(tuple(map(type, steps)))(steps=tuple(steps))


@cache
def _chain_of(kinds: tuple[type[Method], ...]) -> type[Chain]:
    last = kinds[-1]
    earlier = {promise for kind in kinds for promise in kind.promises & _SURVIVE_LATER_STEPS}
    # No step restores what an earlier one has blurred.
    weakest = max(next((at for at, own in enumerate(_FIDELITY) if own in kind.promises), 2) for kind in kinds)

    class Steps(Chain):
        summary = " ".join(f"Step {number}: {kind.summary}" for number, kind in enumerate(kinds, 1))
        needs = frozenset(need for kind in kinds for need in kind.needs)
        promises = last.promises.difference(_FIDELITY).union(earlier, _FIDELITY[weakest : weakest + 1])
        # Whether a check was inconclusive is a fact about the source, which a private release must not show.
        independent_by_construction = last.independent_by_construction and Promise.PRIVACY not in earlier
        publishes_real_records = all(kind.publishes_real_records for kind in kinds)
        keeps_units = all(kind.keeps_units for kind in kinds)
        uses_gpu = any(kind.uses_gpu for kind in kinds)
        generates = any(kind.generates for kind in kinds)

    return Steps


def _altered(sampler: Sampler, step: Method, inputs: Inputs, rows: int, rng: np.random.Generator) -> pa.Table:
    drawn = sampler(rows, rng)
    return step.fit_on_needs(replace(inputs, source=drawn), rng)(drawn.num_rows, rng)
