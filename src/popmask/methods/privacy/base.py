"""What the differentially private synthesizers share."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, FiniteFloat, field_validator, model_validator

from popmask.core import limits
from popmask.core.errors import InputError, quoted, warn
from popmask.core.storage.locations import Location
from popmask.gate.checks import CONSTRAINTS
from popmask.gate.comparison import Comparison
from popmask.marking.constraints import Constraints, bind
from popmask.marking.pairing import is_constant_within
from popmask.methods.base import (
    Assessment,
    Candidate,
    Context,
    Cost,
    Disclosure,
    Inputs,
    Method,
    Output,
    Sampler,
    first_given,
)
from popmask.methods.people import known_values, repeating_among
from popmask.methods.privacy.accounting import Account
from popmask.methods.privacy.checks import PRIVACY, Claim
from popmask.methods.privacy.columns import Column, learn_columns
from popmask.methods.privacy.curator import Curator
from popmask.methods.privacy.domain import Choices, Entry, Range, domain_of, inside
from popmask.methods.privacy.noise import SecureNoise, SeededNoise
from popmask.methods.settings import Settings
from popmask.methods.synthesis.base import Fitted, Synthesizer
from popmask.methods.synthesis.enforcing import rejecting
from popmask.metrics.identifiers import SERIAL, identifier_columns
from popmask.tables.encode import combination_codes
from popmask.tables.kinds import Kind, is_maskable, is_text, plain
from popmask.tables.parts import Parts
from popmask.tables.text import matches

Levels = Callable[[int, np.random.Generator], np.ndarray]
"""Draws so many rows, with a level for each column."""

_LEAST_EPSILON, _MOST_EPSILON = 0.001, 1e6
_MOST_BLANKED, _MOST_CLAMPED, _STRAYS = 0.05, 0.5, 2
_NEARLY_ALL = 0.95


class PrivateSynthesizer(Synthesizer):
    guarantees = frozenset({PRIVACY, CONSTRAINTS})
    counts_by_unit = True

    share_for_columns: ClassVar[float]
    """Of the budget, for each column's histogram."""

    epsilon: FiniteFloat | Annotated[list[FiniteFloat], Field(min_length=1)] = Field(
        description="The privacy loss to spend. A list publishes a tier for each value."
    )
    delta: FiniteFloat = Field(1e-9, description="The guarantee's delta, at most 1 over the number of rows.")
    domain: dict[str, Entry] = Field(description="For each column, its public range or values.")
    max_rows: int | None = Field(
        None,
        ge=1,
        le=limits.ROWS,
        exclude_if=lambda rows: rows is None,  # the dump seeds the noise, which must stay as it was released
        description="The most rows to use of one person, where people have several.",
    )

    @property
    def cost(self) -> Cost:
        if isinstance(self.epsilon, list):
            return Cost(self.epsilon, self.delta, self.max_rows, is_tiered=True)
        return Cost([self.epsilon], self.delta, self.max_rows, is_tiered=False)

    @property
    def column_kinds(self) -> Mapping[str, Kind]:
        """The domain's, since one row could change an inferred type, and with it every other row."""
        return {name: entry.read_as for name, entry in self.domain.items()}

    @property
    def why_no_holdout(self) -> str:
        return "The guarantee takes the place of a control: it was fitted to every row, and only once."

    def with_epsilon(self, epsilon: float) -> Self:
        return self.model_copy(update={"epsilon": epsilon})

    def require_compatible(self, settings: Settings, methods: Sequence[Method]) -> None:
        _require_public(settings.constraints)
        data, marking = settings.data, settings.marking
        excluded = {
            "other methods: choosing among them on the source is outside the budget": methods[1:],
            "data.weight: it draws the weight like any other column": data.weight,
            "data.target: it masks nothing": data.target,
            "refresh: append: set a budget, and each run is a release of its own": settings.refresh == "append",
            "evaluation.holdout: it is fitted to every row": settings.evaluation.holdout,
            "a marking with formulas or a map: those take their precision from the source": marking
            and (marking.variables or marking.map),
            "marking.given, thin or skip rules: those are fitted to the source": marking
            and (marking.given or marking.thin == "merge" or isinstance(marking.skips, dict)),
            f"a marking, unless swap follows: steps: [{self.name}, swap]": marking and self in methods,
        }
        if found := first_given(excluded):
            raise InputError(f"{self.name} cannot go with {found}.")
        if self.cost.is_tiered and len(settings.name) > 75:
            raise InputError("name must have at most 75 characters, since each tier's adds its epsilon.")

    def admit(
        self, source: pa.Table, stored: pa.Table, identifiers: Sequence[str], unit: str | None
    ) -> tuple[pa.Table, pa.Table | None]:
        """In its domain, and without the unit's column, since it draws single rows."""
        source = source.drop_columns([unit] if unit else [])
        person = person_for(self.name, self.max_rows, stored, identifiers, unit, source.column_names)
        return self.in_domain(source), stored.select([person]) if person else None

    def require_suitable(self, source: Parts, settings: Settings) -> int:
        self.require_suitable_size(source.num_rows)
        return super().require_suitable(source, settings)

    def generate(self, inputs: Inputs, context: Context) -> Output:
        curator = self.curator(context.seeded_noise, context.scratch and context.scratch / "noise")
        sampler = self.fit(inputs, context.rng, curator)
        # The number of source rows is secret too.
        output = Output.drawn(sampler, replace(inputs, rows=inputs.rows or curator.rows), context.rng)
        return replace(output, evidence=curator.account)

    def compare(self, candidate: Candidate) -> Comparison:
        rows = candidate.rows.then(partial(_as_decimals, candidate.inputs.source.schema))
        claim = Claim(self.cost, self.domain, candidate.evidence(Account))
        return Comparison(candidate.reference, rows, evaluation=candidate.evaluation, evidence=claim)

    def assess(self, candidate: Candidate, comparison: Comparison) -> Assessment:
        details = {"account": candidate.evidence(Account).model_dump(mode="json")}
        return super().assess(candidate, comparison).model_copy(update={"details": details})

    def disclosure(self, candidate: Candidate) -> Disclosure:
        facts = {"privacy": _guarantee_of(candidate.evidence(Account))}
        return Disclosure(self.model_dump(mode="json", exclude_none=True), facts=facts)

    def pooling(self, curator: Curator, columns: int) -> float:
        """The fewest rows that deserve a level of their own."""
        return 10 * curator.scale_for(2 * columns, 1 - self.share_for_columns)

    @abstractmethod
    def joint(self, columns: list[Column], levels: np.ndarray, curator: Curator, rng: np.random.Generator) -> Levels:
        """`levels` are the rows, which may reach the result only through the curator. Their number is secret too."""

    def curator(self, seeded: np.random.Generator | None, journal: Location | None = None) -> Curator:
        if isinstance(self.epsilon, list):
            raise InputError("A list of epsilons makes tiers of releases, which needs a config. Give one epsilon.")
        if seeded is None:
            return Curator(self.epsilon, self.delta, SecureNoise(journal), self.max_rows or 1)
        warn("With a seed, the guarantee lasts only while the seed stays secret. Leave it out for secure noise.")
        # The same noise at two scales could be solved for.
        settings = hashlib.sha256((self.name + self.model_dump_json()).encode()).digest()
        rng = np.random.default_rng(int.from_bytes(seeded.bytes(32) + settings))
        return Curator(self.epsilon, self.delta, SeededNoise(rng), self.max_rows or 1)

    def require_suitable_size(self, rows: int) -> None:
        if self.delta * rows > 1:
            raise InputError(
                f"{self.name}: delta is above 1 over the number of rows, which would allow publishing whole records. "
                "Leave it out, or set it lower."
            )

    def fit(self, inputs: Inputs, rng: np.random.Generator, curator: Curator | None = None) -> Sampler:
        _require_public(inputs.constraints)
        self.require_suitable_size(inputs.source.num_rows)
        inputs = replace(inputs, source=self.in_domain(inputs.source))
        rules, draw = bind(inputs.constraints, inputs.source).rules, self.model(inputs, rng, curator)
        return Fitted(self, inputs, rejecting(draw, rules, None) if rules else draw)

    def in_domain(self, table: pa.Table) -> pa.Table:
        domain = domain_of(self.domain, table.column_names)
        placed, outside = inside(domain, table)
        for name, count in outside.items():
            _require_mostly_inside(name, domain[name], count, table.num_rows - table[name].null_count)
        if outside:
            listed = ", ".join(f"{count:,} in '{name}'" for name, count in outside.items())
            warn(f"Values outside the domain were clamped or remapped: {listed}.")
        return placed

    def model(self, inputs: Inputs, rng: np.random.Generator, curator: Curator | None = None) -> Sampler:
        source, curator = inputs.source, curator or self.curator(None)
        if inputs.people is not None:
            source = source.take(curator.admit(combination_codes(inputs.people.columns)))
        domain, pooling = domain_of(self.domain, source.column_names), self.pooling(curator, source.num_columns)
        columns, levels = learn_columns(source, domain, curator, self.share_for_columns, pooling)
        draw_levels, schema = self.joint(columns, levels, curator, rng), source.schema

        def draw(rows: int, rng: np.random.Generator) -> pa.Table:
            arrays = [column.values(at, rng) for column, at in zip(columns, draw_levels(rows, rng).T, strict=True)]
            return pa.table(arrays, pa.schema(f.with_type(array.type) for f, array in zip(schema, arrays, strict=True)))

        return draw

    @model_validator(mode="before")
    @classmethod
    def _has_a_domain(cls, content: Any) -> Any:
        if isinstance(content, dict) and not content.get("domain"):
            raise InputError(
                "it needs a domain, such as {pay: {min: 0, max: 100}, job: {values: [a, b]}}. Take that from a "
                "codebook or the questionnaire, since bounds and values found in the rows would give rows away."
            )
        if isinstance(content, dict) and isinstance(content["domain"], dict):
            return content | {"domain": {str(name): entry for name, entry in content["domain"].items()}}
        return content

    @field_validator("epsilon")
    @classmethod
    def _is_positive(cls, epsilon: float | list[float]) -> float | list[float]:
        tiers = epsilon if isinstance(epsilon, list) else [epsilon]
        if not all(_LEAST_EPSILON <= tier <= _MOST_EPSILON for tier in tiers):
            raise InputError(f"it must be positive, from {_LEAST_EPSILON} to {_MOST_EPSILON:,.0f}.")
        if len({f"{tier:g}" for tier in tiers}) < len(tiers):
            raise InputError("each tier needs an epsilon of its own.")
        return epsilon

    @field_validator("delta")
    @classmethod
    def _is_a_chance(cls, delta: float) -> float:
        if not 0 < delta < 1:
            raise InputError("it must be above 0, as Gaussian noise needs, and far below 1. The default is 1e-9.")
        return delta


def _require_mostly_inside(name: str, entry: Range | Choices, outside: int, values: int) -> None:
    if outside == values:
        raise InputError(f"domain.{name} holds none of the column's values. Check their spelling and units.")
    if isinstance(entry, Range) and outside > max(_MOST_CLAMPED * values, _STRAYS):
        raise InputError(f"domain.{name} would clamp most of the column. Check its units, or widen min and max.")
    if isinstance(entry, Choices) and entry.other is None and outside > max(_MOST_BLANKED * values, _STRAYS):
        raise InputError(
            f"domain.{name} lacks over {_MOST_BLANKED:.0%} of the column's values, which would come out missing. "
            "Check their spelling, or give the entry an other: LABEL to pool them."
        )


def _require_public(constraints: Constraints) -> None:
    if constraints.derived or constraints.combinations:
        raise InputError(
            "constraints.derived and constraints.combinations take values and precision from the source, outside any "
            "privacy budget. Write rules, and compute derived columns from the release."
        )


def _as_decimals(source: pa.Schema, part: pa.Table) -> pa.Table:
    """A method may find that a range holds whole numbers, which the source has as decimals."""
    pairs = zip(part.schema, source, strict=True)
    return part.cast(pa.schema(real if pa.types.is_floating(real.type) else drawn for drawn, real in pairs))


def _guarantee_of(account: Account) -> dict[str, Any]:
    """It leaves out what the data set has spent elsewhere, since which tables share rows is a fact about the rows."""
    return {
        "epsilon": account.epsilon,
        "delta": account.delta,
        "neighbours": (
            "source tables that differ by one added or removed person, who gives one row"
            if account.max_rows == 1
            else f"source tables that differ by one added or removed person, of whom at most {account.max_rows:,} "
            "rows are used"
        ),
        "max_rows": account.max_rows,
        "covers": "That covers every file in this folder. Column names, the domain and the options count as public.",
        "outside": (
            "The gate's decision to publish is outside the guarantee: validation and its checks saw the source "
            "without noise. Other releases of the same people add to epsilon and delta."
        ),
        "noise": "from a secret seed" if account.is_seeded else "from a secure source",
        "renyi_order": account.order,
        "mechanisms": [mechanism.model_dump() for mechanism in account.mechanisms],
    }


def person_for(
    method: str,
    max_rows: int | None,
    table: pa.Table,
    identifiers: Collection[str],
    unit: str | None,
    released: Collection[str],
) -> str | None:
    """The column that names whom the guarantee is for, or None if each row is a person.

    It is the unit, or else the identifier that repeats, whether that is listed or only left out of the release.
    """
    left_out = [field.name for field in table.schema if field.name not in released and is_maskable(field.type)]
    # Crowded amounts can look like serial numbers, and a tie among them names no one.
    suspects = [
        name
        for name, reason in identifier_columns(pa.table({name: _typed(table[name]) for name in left_out})).items()
        if reason != SERIAL or len(pc.unique(plain(table[name]))) < _NEARLY_ALL * table.num_rows
    ]
    found = [unit] if unit else repeating_among(table, {*identifiers, *suspects})
    if not found:
        if (max_rows or 1) > 1:
            raise InputError(
                f"{method}: max_rows needs the column that says whose each row is. Give it as data.unit, or unit=."
            )
        return None
    person, people = found[0], [combination_codes([table[name]]) for name in found]
    if not all(is_constant_within(people[0], ids) and is_constant_within(ids, people[0]) for ids in people):
        raise InputError(
            f"{quoted(found)} each repeat, and the guarantee is for a person. "
            "Give the column that names one as data.unit, or unit=."
        )
    if unknown := known_values(table[person]).null_count:
        raise InputError(
            f"'{person}' is missing in {unknown:,} row(s), which could be anyone's. Fill it in, leave those rows out, "
            "or give another column that names the person as data.unit, or unit=."
        )
    if max_rows is None and repeating_among(table, [person]):
        other = " If another column names the person, give that as data.unit, or unit=." * (unit is None)
        raise InputError(
            f"{method}: '{person}' repeats, and the guarantee is for a person. Set the option max_rows to the "
            f"most rows to use of each, from the study's design and not from the table.{other}"
        )
    return person


def _typed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column that is left out is still text, in which any whole amount would look like a unique name."""
    column = known_values(column)
    is_whole = is_text(column.type) and matches(column.drop_null(), r"-?\d{1,15}").all()
    return column.cast(pa.int64()) if is_whole else column
