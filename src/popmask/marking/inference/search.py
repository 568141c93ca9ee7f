"""The search: propose coordinates, split each into groups, weigh the finalists, and test the winner's fit."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from popmask.core.errors import InputError
from popmask.core.randomness import sample_rows, shuffled
from popmask.core.threads import one_thread
from popmask.marking.build import build_marking
from popmask.marking.inference import LEARNED, PLAUSIBLE_NATS, comparison
from popmask.marking.inference.comparison import Discriminator, discriminator
from popmask.marking.inference.design import SkipRules, stated, strata_are_attested, strata_proposals
from popmask.marking.inference.finding import Finding
from popmask.marking.inference.frames import Frame, Split
from popmask.marking.inference.proposals import Coordinates, Proposal, Proposer
from popmask.marking.inference.ratio import Ratio
from popmask.marking.marking import Marking
from popmask.marking.spec import MarkingSpec
from popmask.tables.encode import Encoder

_SOURCE_ROWS = 20_000
_TARGET_ROWS = 5000
_RATIO_ROWS = 10_000
_FEWEST_ROWS = 10
_RIVALS = 4
_REFUTED = 0.0005
_ROWS_TO_DOUBLE_A_COST = 1000


class _Finalist(NamedTuple):
    log_odds: float
    """The evidence less the cost: the log odds against no masking."""
    split: Split
    marking: Marking
    ratio: Ratio


def weighted(
    source: pa.Table, spec: MarkingSpec, weight: str | None, rng: np.random.Generator
) -> tuple[pa.Table, Marking]:
    """The rows to mask, and the marking. A weight that is not in the free group is first masked apart from it."""
    own = next((group for group in spec.marked_groups if weight in group), None)
    if own:
        others = MarkingSpec(marked=[name for name in source.column_names if name not in own])
        source, weight = build_marking(source, others, weight, finds_skips=False).masked(source, rng), None
    return source, build_marking(source, spec, weight, finds_skips=False)


class Search:
    """Infers markings for one source. It caches what it learns and draws as it goes, so it must not be shared."""

    def __init__(self, source: pa.Table, rng: np.random.Generator, weight: str | None = None) -> None:
        self._source, self._rng = source.take(sample_rows(source.num_rows, _SOURCE_ROWS, rng)), rng.spawn(1)[0]
        self._weight, self._skips = weight, SkipRules(self._source)
        self._frames: dict[str, Frame] = {}
        self.columns = self._frame(Proposal("columns"))
        quantities = compress(source.column_names, Encoder(self._source).quantities)
        self.proposer = Proposer(self.columns.encoded, [n for n in quantities if n != weight], self.columns.basis)
        self._weighed: dict[str, tuple[Marking, Ratio]] = {}
        self._discriminators: dict[str, Discriminator | None] = {}

    @one_thread()
    def __call__(self, target: pa.Table, offered: Sequence[Proposal] = ()) -> Finding | None:
        """The marking that explains the target best. None if none does better than no masking.

        `offered` are coordinates from elsewhere, which compete with the listed families.
        """
        target = target.take(sample_rows(target.num_rows, _TARGET_ROWS, self._rng))
        finalists = self._finalists(target, offered)
        if not finalists:
            return None
        finding = self._finding(finalists, target)
        others = [finalist for finalist in finalists[1:] if finalist.split.proposal.family == LEARNED]
        # A simpler marking may be likelier and yet be refuted.
        return self._finding(others, target) if others and not finding.fits else finding

    def _finding(self, finalists: list[_Finalist], target: pa.Table) -> Finding:
        best, probabilities = finalists[0], softmax([0, *(finalist.log_odds for finalist in finalists)])[1:]
        plausible = [finalist.split for finalist in finalists if finalist.log_odds > best.log_odds - PLAUSIBLE_NATS]
        split, spec = best.split, partial(self._spec, target)
        rivals = [spec(split, split.labels, variant) for variant in split.proposal.variants]
        rivals += [spec(split, labels) for labels in split.nearby[:_RIVALS]]
        fits, p_value = self._fit(best.marking.spec, best.ratio, target)
        return Finding(
            split,
            partial(spec, split),
            best.marking,
            best.ratio,
            probability=float(probabilities @ [f.split.proposal.family == split.proposal.family for f in finalists]),
            blend=tuple(
                (float(probability), spec(each, each.cautious))
                for probability, each in zip(probabilities, plausible, strict=False)
            ),
            doubtful=split.cut_off_by(split.cautious),
            rivals=(*rivals, *(spec(each, each.labels) for each in plausible[1:])),
            fits=fits,
            p_value=p_value,
        )

    def differs(self, target: pa.Table) -> bool:
        """Whether the target can be told from the source at all."""
        return comparison.differ(self._factors(self._source), self._factors(shuffled(target, self._rng)))

    def _finalists(self, target: pa.Table, offered: Sequence[Proposal]) -> list[_Finalist]:
        """The best first. There is none unless one beats no masking."""
        # The ratio's own errors add up with the rows, and must not pass for evidence of a more flexible family.
        strictness, finalists = 1 + target.num_rows / _ROWS_TO_DOUBLE_A_COST, dict[str, _Finalist]()
        for split in self._promising_splits(target, offered):
            try:
                marking, ratio = self._weigh(spec := self._spec(target, split, split.labels))
            except InputError:  # these coordinates have no inverse once masked
                continue
            finalist = _Finalist(float(ratio(target).sum()) - strictness * split.cost, split, marking, ratio)
            finalists[spec.model_dump_json()] = finalist  # two frames may lead to one marking; the later knows more
        if not finalists or max(finalist.log_odds for finalist in finalists.values()) <= 0:
            return []
        ranked = self._reweighed(list(finalists.values()), target, strictness)
        # A stratum's links stay, so only strata that no plausible marking lacks are kept.
        plausible = [finalist for finalist in ranked if finalist.log_odds > ranked[0].log_odds - PLAUSIBLE_NATS]
        fewest = min((set(finalist.split.proposal.within) for finalist in plausible), key=len)
        return [finalist for finalist in ranked if set(finalist.split.proposal.within) <= fewest]

    def _promising_splits(self, target: pa.Table, offered: Sequence[Proposal]) -> list[Split]:
        names = self.columns.names
        if len(names) < 2:
            return []
        skips = self._skips.obeyed(target, names, names)
        proposals = [*self.proposer(self.columns.encode(target), self._rng), *offered]
        asked = Proposal("columns", skips=tuple(skips))
        proposals += [asked] * bool(skips) + strata_proposals(self._source, self._frame(asked), target, skips)
        splits = [split for proposal in proposals if (split := self._split(proposal, target)) and split.labels.any()]
        splits = [split for split in splits if strata_are_attested(split, self._frame(asked), target)]
        best = max((split.evidence - split.cost for split in splits), default=0)
        return [split for split in splits if split.evidence - split.cost > min(best / 3, best) - PLAUSIBLE_NATS]

    def _split(self, proposal: Proposal, target: pa.Table) -> Split | None:
        try:
            frame = self._frame(proposal)
        except InputError:  # these coordinates do not invert on the source
            return None
        binned = frame.binned(target)
        return Split.of(proposal, frame, binned) if len(binned.bins) >= _FEWEST_ROWS else None

    def _frame(self, proposal: Proposal) -> Frame:
        key = json.dumps([proposal.coordinates, proposal.within, [skip.statement for skip in proposal.skips]])
        frame = self._frames.get(key) or Frame(self._source, proposal)
        if not (proposal.variants or proposal.within):  # fitted coefficients never recur, and strata take much room
            self._frames[key] = frame
        return frame

    def _spec(
        self, target: pa.Table, split: Split, labels: np.ndarray, coordinates: Coordinates | None = None
    ) -> MarkingSpec:
        """The free group is the one on which the others' skip rules rest, or else the weight's, or else the largest."""
        names, proposal, columns = np.array(split.frame.names), split.proposal, self.columns.names
        groups = [names[labels == label].tolist() for label in range(labels.max() + 1)]
        rules = self._skips.obeyed(target, columns, columns)

        def claim(group: list[str]) -> tuple[int, bool]:
            resting = [rule for rule in rules if rule.variable not in group and rule.rests_on(group, columns)]
            return sum(rule.rows for rule in resting), self._weight in group

        groups.remove(free := max(groups, key=claim))
        marked = [name for group in groups for name in group]
        skips = stated(self._skips.obeyed(target, marked, [*free, *proposal.within]))
        keys = coordinates or proposal.coordinates
        return MarkingSpec(groups=groups, within=list(proposal.within), skips=skips or "keep", **keys)

    def _reweighed(self, finalists: list[_Finalist], target: pa.Table, strictness: float) -> list[_Finalist]:
        """The finalists, best first, with those that come near the best weighed again directly against it."""
        leader, *challengers = sorted(finalists, key=lambda finalist: -finalist.log_odds)
        weighed = [leader]
        for challenger in challengers:
            is_near = challenger.log_odds > leader.log_odds / 2 - PLAUSIBLE_NATS
            key = challenger.marking.spec.model_dump_json() + leader.marking.spec.model_dump_json()
            if is_near and key not in self._discriminators:
                self._discriminators[key] = discriminator(challenger.marking, leader.marking, self._source, self._rng)
            if evidence := self._discriminators.get(key):
                dearer_by = strictness * (challenger.split.cost - leader.split.cost)
                challenger = challenger._replace(log_odds=leader.log_odds + evidence(target) - dearer_by)
            weighed.append(challenger)
        return sorted(weighed, key=lambda finalist: -finalist.log_odds)

    def _weigh(self, spec: MarkingSpec) -> tuple[Marking, Ratio]:
        key = spec.model_dump_json()
        if key not in self._weighed:
            rows, marking = weighted(self._source, spec, self._weight, self._rng)
            masked = marking.masked(rows[:_RATIO_ROWS], self._rng)
            self._weighed[key] = marking, Ratio(marking, self._source[:_RATIO_ROWS], masked)
        return self._weighed[key]

    def _fit(self, spec: MarkingSpec, ratio: Ratio, target: pa.Table) -> tuple[bool, float]:
        rows, marking = weighted(self._source, spec, self._weight, self._rng)
        masked = marking.masked(rows, self._rng)
        ends = (ratio(table[:_TARGET_ROWS]) for table in (self._source, masked, target))
        differs = comparison.is_displaced(*ends) or comparison.differ(self._factors(masked), self._factors(target))
        p_value, group_of = 1.0, {name: at for at, group in enumerate(marking.groups) for name in group}
        if names := [name for name in self.proposer.movable if name in group_of]:
            scores = (self.columns.basis.normal_scores(self.columns.encode(t).select(names)) for t in (masked, target))
            p_value = comparison.p_value_of_curves(next(scores), next(scores), np.array([group_of[n] for n in names]))
        return not differs and p_value > _REFUTED, p_value

    def _factors(self, table: pa.Table) -> np.ndarray:
        return self.columns.basis.factors(self.columns.encode(table))
