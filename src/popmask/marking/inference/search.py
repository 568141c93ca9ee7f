"""The search: propose coordinates, split each into groups, weigh the finalists, and test the winner's fit."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import ndtri, softmax

from popmask.core.errors import InputError, quoted
from popmask.core.randomness import sample_rows, shuffled
from popmask.core.threads import one_thread
from popmask.marking.build import build_marking
from popmask.marking.inference import PLAUSIBLE_NATS, comparison, partitions
from popmask.marking.inference.comparison import Discriminator, discriminator
from popmask.marking.inference.proposals import Coordinates, Proposal, Proposer
from popmask.marking.inference.ratio import Ratio
from popmask.marking.marking import Marking
from popmask.marking.spec import MarkingSpec
from popmask.metrics.rank_basis import RankBasis
from popmask.tables.encode import Encoded, Encoder

_PSEUDO_ROWS = 300
_CHUNK_ROWS = 5000
_SOURCE_ROWS = 20_000
_TARGET_ROWS = 5000
_FEWEST_ROWS = 10
_APART = -1e9
_RIVALS = 4
_ROWS_TO_DOUBLE_A_COST = 1000


class Links:
    """log(joint / product of marginals) for each pair of binned variables, as the source has it."""

    def __init__(self, source: Encoded, basis: RankBasis) -> None:
        self._basis = basis
        counts = self._counts(basis.bins(source))
        self._log_lifts = _log_lifts(counts, len(source))
        self._information = np.einsum("abij,abij->ab", counts, self._log_lifts) / len(source)

    def weights(self, target: Encoded) -> np.ndarray:
        """Variables by variables: positive where the target keeps the link, and negative where it is cut."""
        return np.asarray(np.einsum("abij,abij->ab", self._counts(self._basis.bins(target)), self._log_lifts))

    def overcounting(self, bins: np.ndarray, signs: np.ndarray) -> float:
        """By what factor a signed sum of weights overstates the evidence, because its links overlap.

        A true log likelihood ratio has a variance of twice its mean.
        """
        left, right = np.nonzero(np.triu(signs))
        by_row = self._log_lifts[left, right, bins[:, left], bins[:, right]] @ signs[left, right]
        return float(max(by_row.var() / max(2 * self._information[left, right].sum(), 1e-9), 1))

    def _counts(self, bins: np.ndarray) -> np.ndarray:
        """The joint counts of each pair: variable by variable by bin by bin."""
        variables, size = bins.shape[1], self._basis.most_bins
        counts = np.zeros((variables * size,) * 2)
        for part in np.array_split(bins, len(bins) // _CHUNK_ROWS + 1):
            indicators = np.eye(size, dtype=np.float32)[part].reshape(len(part), variables * size)
            counts += indicators.T @ indicators
        return counts.reshape(variables, size, variables, size).transpose(0, 2, 1, 3)


def _log_lifts(counts: np.ndarray, rows: int) -> np.ndarray:
    left, right = np.triu_indices(len(counts), 1)
    joint = counts[left, right] / rows
    down, across = joint.sum(axis=2, keepdims=True), joint.sum(axis=1, keepdims=True)
    independent = down * across
    roots = np.sqrt(np.where(independent > 0, independent, 1))
    # The target lacks the source's chance patterns, which would count as cut links: many, in a wide table. So only the
    # components of each table that stand above the noise are kept.
    residuals, noise_scale = (joint - independent) / roots, np.sqrt(np.log1p(len(left)))
    trends = _trend(down[:, :, 0])[:, :, None] * _trend(across[:, 0])[:, None]
    slopes = (residuals * trends).sum(axis=(1, 2), keepdims=True)
    first, strengths, second = np.linalg.svd(residuals - slopes * trends)
    sides = [np.sqrt(np.maximum((margin > 0).sum(axis=(1, 2)) - 1, 0))[:, None] for margin in (down, across)]
    kept = (first * _beyond(strengths, (sum(sides) + noise_scale / np.sqrt(2)) / np.sqrt(rows))[:, None]) @ second
    kept += _beyond(slopes, np.sqrt(2 / rows) * noise_scale) * trends
    lifts = np.maximum(1 + kept / roots, 0)
    lifts = (rows * lifts / (lifts * independent).sum(axis=(1, 2), keepdims=True) + _PSEUDO_ROWS) / (
        rows + _PSEUDO_ROWS
    )
    log_lifts = np.zeros(counts.shape)
    log_lifts[left, right] = np.where(independent > 0, np.log(lifts), 0)
    return np.asarray(log_lifts + log_lifts.transpose(1, 0, 3, 2))


def _trend(shares: np.ndarray) -> np.ndarray:
    """The bins' normal scores as unit vectors. A plain correlation needs far less to stand out than other patterns."""
    scores = ndtri(np.clip(shares.cumsum(axis=1) - shares / 2, 1e-9, 1 - 1e-9))
    vectors = np.sqrt(shares) * (scores - (scores * shares).sum(axis=1, keepdims=True))
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6))


def _beyond(values: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.asarray(np.sign(values) * np.sqrt(np.maximum(values**2 - noise**2, 0)))


@dataclass(frozen=True)
class Finding:
    family: str
    marking: Marking
    ratio: Ratio
    probability: float
    """Against no masking, and the other families that were tried."""
    blend: tuple[tuple[float, MarkingSpec], ...]
    """This marking and any other plausible coordinates, each with its probability and every doubtful link cut."""
    doubtful: tuple[str, ...]
    rivals: tuple[MarkingSpec, ...]
    """Other markings that the target does not rule out."""
    angles: tuple[float, ...]
    """For a rotation, the ends of a 90% interval."""
    fits: bool

    @property
    def description(self) -> str:
        spec = self.marking.spec
        groups = " and ".join(quoted(group) for group in spec.marked_groups)
        text = f"{groups} apart from {'each other and ' * (len(spec.marked_groups) > 1)}the rest"
        if formulas := [f"{name} = {formula}" for name, formula in spec.variables.items() if formula != f"`{name}`"]:
            text += f", where {' and '.join(formulas)}"
        if spec.map:
            text += f", under the {spec.map} map of {quoted(spec.columns or [], limit=12)}"
        if spec.angle is not None:
            text += f" at {spec.angle:g} degrees (90% interval {self.angles[0]:g} to {self.angles[1]:g})"
        for number, row in enumerate(spec.matrix or [], 1):
            if any(f"z{number}" in group for group in spec.marked_groups):
                text += f", with z{number}'s coefficients ({', '.join(f'{value:.2g}' for value in row)})"
        return text

    @property
    def certainty(self) -> str:
        share = "over 99%" if self.probability > 0.99 else f"{self.probability:.0%}"
        text = f"Among the families tried, this one ({self.family}) has a probability of {share}."
        if len(self.blend) > 1:
            others = 1 - self.blend[0][0] / sum(probability for probability, _ in self.blend)
            text += f" Other formulas fit nearly as well, and mask {others:.0%} of the rows."
        return text


class _Frame:
    """The source's variables in one set of coordinates."""

    def __init__(self, source: pa.Table, proposal: Proposal) -> None:
        spec = MarkingSpec(marked=list(proposal.apart[0]), **proposal.coordinates)
        self._marking = build_marking(source, spec, finds_skips=False) if proposal.coordinates else None
        variables = self._variables(source)
        self._encoder = Encoder(variables)
        self.encoded = self._encoder.encode(variables)
        self.basis = RankBasis(self.encoded)

    @cached_property
    def links(self) -> Links:
        return Links(self.encoded, self.basis)

    def encode(self, table: pa.Table) -> Encoded:
        return self._encoder.encode(self._variables(table))

    def _variables(self, table: pa.Table) -> pa.Table:
        # Rows that lack a formula's input stay linked by design.
        if not (marking := self._marking):
            return table
        return replace(marking, remnants=()).forward(table.filter(marking.strata(table) == 0))


@dataclass(frozen=True)
class _Split:
    """A proposal with its best groups."""

    proposal: Proposal
    frame: _Frame
    target: Encoded
    weights: np.ndarray
    labels: np.ndarray
    evidence: float
    """From pairs alone, which overlap, so it serves only to weed."""
    cost: float

    @cached_property
    def nearby(self) -> list[np.ndarray]:
        bins, links = self.frame.basis.bins(self.target), self.frame.links
        return partitions.plausible_partitions(self.weights, self.labels, lambda signs: links.overcounting(bins, signs))

    @cached_property
    def cautious(self) -> np.ndarray:
        return partitions.refinement([self.labels, *self.nearby])

    @property
    def doubtful(self) -> tuple[str, ...]:
        """The variables that caution takes away from the best-attested part of their group."""
        attested = np.abs(self.frame.links.weights(self.target)).sum(axis=1) + 1
        groups = [self.labels == label for label in range(self.labels.max() + 1)]
        cores = [np.bincount(self.cautious[members], attested[members]).argmax() for members in groups]
        return tuple(name for name, label in zip(self.target.names, self.cautious, strict=True) if label not in cores)

    def spec(self, labels: np.ndarray | None = None, coordinates: Coordinates | None = None) -> MarkingSpec:
        names, labels = np.array(self.target.names), self.labels if labels is None else labels
        groups = [names[labels == label].tolist() for label in range(1, labels.max() + 1)]
        return MarkingSpec(groups=groups, **(coordinates or self.proposal.coordinates))


class _Finalist(NamedTuple):
    log_odds: float
    """The evidence less the cost: the log odds against no masking."""
    split: _Split
    marking: Marking
    ratio: Ratio


class Search:
    """Infers markings for one source. It caches what it learns and draws as it goes, so it must not be shared."""

    def __init__(self, source: pa.Table, rng: np.random.Generator) -> None:
        self._source, self._rng = source.take(sample_rows(source.num_rows, _SOURCE_ROWS, rng)), rng.spawn(1)[0]
        self._columns = _Frame(self._source, Proposal("columns"))
        self._propose = Proposer(self._columns.encoded, Encoder(self._source).quantities, self._columns.basis)
        self._weighed: dict[str, tuple[Marking, Ratio]] = {}
        self._discriminators: dict[str, Discriminator | None] = {}
        self._frames = {"{}": self._columns}

    @one_thread()
    def __call__(self, target: pa.Table) -> Finding | None:
        """The marking that explains the target best. None if none does better than no masking."""
        target = target.take(sample_rows(target.num_rows, _TARGET_ROWS, self._rng))
        # The ratio's own errors add up with the rows, and must not pass for evidence of a more flexible family.
        strictness = 1 + target.num_rows / _ROWS_TO_DOUBLE_A_COST
        finalists = []
        for split in self._promising_splits(target):
            try:
                marking, ratio = self._weigh(split.spec())
            except InputError:  # these coordinates have no inverse once masked
                continue
            finalists.append(_Finalist(float(ratio(target).sum()) - strictness * split.cost, split, marking, ratio))
        if not finalists or max(finalist.log_odds for finalist in finalists) <= 0:
            return None
        finalists = self._reweighed(finalists, target, strictness)
        best, probabilities = finalists[0], softmax([0, *(finalist.log_odds for finalist in finalists)])[1:]
        plausible = [finalist for finalist in finalists if finalist.log_odds > best.log_odds - PLAUSIBLE_NATS]
        split, family = best.split, best.split.proposal.family
        rivals = [split.spec(coordinates=variant) for variant in split.proposal.variants]
        rivals += [split.spec(labels) for labels in split.nearby[:_RIVALS]]
        return Finding(
            family,
            best.marking,
            best.ratio,
            probability=float(probabilities @ [finalist.split.proposal.family == family for finalist in finalists]),
            blend=tuple(
                (float(probability), finalist.split.spec(finalist.split.cautious))
                for probability, finalist in zip(probabilities, plausible, strict=False)
            ),
            doubtful=split.doubtful,
            rivals=(*rivals, *(finalist.split.spec() for finalist in plausible[1:])),
            angles=tuple(variant["angle"] for variant in split.proposal.variants if "angle" in variant),
            fits=self._fits(best.marking, best.ratio, target),
        )

    def differs(self, target: pa.Table) -> bool:
        """Whether the target can be told from the source at all."""
        return comparison.differ(self._factors(self._source), self._factors(shuffled(target, self._rng)))

    def _promising_splits(self, target: pa.Table) -> list[_Split]:
        encoded = self._columns.encode(target)
        proposals = self._propose(encoded, self._rng) if len(encoded.names) > 1 else []
        tried = (self._split(proposal, target) for proposal in proposals)
        splits = [split for split in tried if split and split.labels.any()]
        best = max((split.evidence - split.cost for split in splits), default=0)
        return [split for split in splits if split.evidence - split.cost > min(best / 3, best) - PLAUSIBLE_NATS]

    def _split(self, proposal: Proposal, target: pa.Table) -> _Split | None:
        try:
            key = json.dumps(proposal.coordinates)
            frame = self._frames.get(key) or _Frame(self._source, proposal)
        except InputError:  # these coordinates do not invert on the source
            return None
        if "angle" not in proposal.coordinates and "matrix" not in proposal.coordinates:
            self._frames[key] = frame
        encoded = frame.encode(target)
        if len(encoded) < _FEWEST_ROWS:
            return None
        weights = frame.links.weights(encoded)
        one, other = (np.isin(encoded.names, side) for side in proposal.apart)
        forced = np.where(np.outer(one, other) | np.outer(other, one), _APART, weights)
        labels = partitions.best_partition(forced)
        # Formulas come with a second group, which their own cost has paid for.
        paid = partitions.cost_of(np.array([len(labels) - one.sum(), one.sum()]))
        cost = proposal.cost + max(float(partitions.cost_of(np.bincount(labels)) - paid), 0)
        return _Split(proposal, frame, encoded, forced, labels, -partitions.cut_weight(weights, labels), cost)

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
            marking = build_marking(self._source, spec, finds_skips=False)
            self._weighed[key] = marking, Ratio(marking, self._source, self._rng)
        return self._weighed[key]

    def _fits(self, marking: Marking, ratio: Ratio, target: pa.Table) -> bool:
        masked = marking.masked(self._source, self._rng)
        ends = (ratio(table[:_TARGET_ROWS]) for table in (self._source, masked, target))
        return not (comparison.is_displaced(*ends) or comparison.differ(self._factors(masked), self._factors(target)))

    def _factors(self, table: pa.Table) -> np.ndarray:
        return self._columns.basis.factors(self._columns.encode(table))
