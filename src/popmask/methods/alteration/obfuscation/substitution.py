"""PASS (Chen et al., 2025, arXiv 2506.07308): each record is replaced by one of a few thousand substitutes."""

import os
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import Field, field_validator, model_validator

from popmask.core.errors import InputError
from popmask.core.progress import Meter
from popmask.core.randomness import sample_rows
from popmask.evaluation.figures import Finding
from popmask.gate.checks import COMMON_LABELS, NEW_ROWS, Guarantee
from popmask.methods.alteration.base import Altered
from popmask.methods.alteration.checks import HIDDEN_LABELS
from popmask.methods.alteration.features import Features
from popmask.methods.alteration.labels import Label, Labelling
from popmask.methods.alteration.obfuscation.base import Hider, codes_of, studied
from popmask.methods.alteration.obfuscation.substitutor import (
    Description,
    Origin,
    Substitutor,
    read_description,
    read_substitutor,
)
from popmask.methods.alteration.windows import records_of
from popmask.methods.base import Inputs
from popmask.tables.arrays import is_array, to_tensor, with_digests, without_arrays
from popmask.tables.conform import column_difference, conform
from popmask.tables.hashes import row_hashes
from popmask.tables.names import all_spelt_as
from popmask.tables.rare import Rare, rare_labels
from popmask.tables.write import with_tidy_categories

_USUAL_DRAWS = 0.99
_WHAT_THEY_ARE = {
    "source": "The substitutes are real records of the source, and are disclosed whole, with their useful labels.",
    "file": "The substitutes are real records from a separate file, and are disclosed whole, with their useful labels.",
    "synthesizer": "The substitutes are synthetic records.",
}
_MOST_OF_THE_SOURCE, _RARE = 0.5, 5


class Pass(Hider):
    name = "pass"
    summary = (
        "Each record was replaced by a substitute, drawn at random so as to keep some attributes and hide others. "
        "Substitutes recur, and their labels are their own."
    )
    guarantees = frozenset({HIDDEN_LABELS})
    saves_model = True

    substitutes: str | dict[str, Any] | None = Field(
        None, description="A file, `source`, or a synthesizer. By default `{method: cart}`."
    )
    pool: int = Field(4096, ge=2, le=65_536, description="The most substitutes.")
    useful_weight: float | None = Field(
        None,
        ge=0,
        description="λ, the weight of the useful labels. A higher one keeps more of both kinds where they are "
        "entangled. By default N / M, for N useful and M private labels.",
    )
    detail_weight: float | None = Field(
        None, ge=0, description="μ, the weight of all other detail. By default 0.2 for each useful label."
    )
    model: str | None = Field(None, description="A saved model, to use in place of training.")

    @property
    def origin(self) -> Origin:
        if self.model is not None:
            return read_description(self.model).origin
        if isinstance(self.substitutes, str):
            return "source" if self.substitutes == "source" else "file"
        return "synthesizer"

    @property
    def files(self) -> list[str]:
        return [file for file in (self.model, self.auxiliary_file) if file]

    @property
    def auxiliary_file(self) -> str | None:
        return self.substitutes if isinstance(self.substitutes, str) and self.substitutes != "source" else None

    @property
    def all_guarantees(self) -> frozenset[Guarantee]:
        return self.guarantees.union([NEW_ROWS, COMMON_LABELS] * (self.origin == "synthesizer"))

    @property
    def public_options(self) -> dict[str, Any]:
        return super().public_options | {"substitutes": self.origin, "model": self.model and "saved"}

    @property
    def public_notes(self) -> list[str]:
        return [_WHAT_THEY_ARE[self.origin]]

    def records_in(self, source: pa.Table, labelling: Labelling) -> pa.Table:
        """Those for a saved model need no labels."""
        return records_of(source, labelling) if self.model else super().records_in(source, labelling)

    def alter(self, inputs: Inputs, rng: np.random.Generator) -> Altered:
        records, private, findings = inputs.source, list[Label](), list[Finding]()
        labelling = self.labelling.spelt_as(records.column_names)
        # Later records may have no labels, or too few to study.
        with suppress(InputError, KeyError) if self.model else nullcontext():
            private, useful, best = studied(records, labelling)
            findings.append(best)
        fitted = read_substitutor(self.model, self.device) if self.model else self._fitted(inputs, private, useful, rng)
        columns = fitted.substitutes.column_names
        unknown = set(labelling.released_among(records.column_names)) - set(columns)
        if odd := unknown or set(columns) & (set(labelling.named) - set(labelling.useful)):
            raise InputError(f"The model was not fitted with '{min(odd)}' in that role. Leave it out, or fit anew.")
        drawn, chances = fitted.draw(records, private, rng)
        findings += [randomized_response(private, chances)] if private else []
        rows = fitted.substitutes.select([name for name in columns if name in records.column_names]).take(drawn)
        return Altered(with_tidy_categories(rows, fitted.substitutes), findings, fitted.to_bytes())

    def _fitted(
        self, inputs: Inputs, private: list[Label], useful: list[Label], rng: np.random.Generator
    ) -> Substitutor:
        from popmask.methods.neural.encoders import shapes_of
        from popmask.methods.neural.substitution import SubstitutionNetwork, train_chooser

        records, labelling = inputs.source, self.labelling.spelt_as(inputs.source.column_names)
        offered = substitutes_for(inputs, labelling, self.substitutes, self.pool, rng)
        substitutes = _chosen(offered.select(labelling.released_among(records.column_names)), useful, self.pool, rng)
        features = Features.of(records, labelling.features_among(records.column_names), labelling)
        blocks, plan = features.blocks(records), self.plan(records.num_rows, rng)
        chooser = SubstitutionNetwork(shapes := shapes_of(blocks), substitutes.num_rows, self.width)
        weights = (
            len(useful) / len(private) if self.useful_weight is None else self.useful_weight,
            0.2 * len(useful) if self.detail_weight is None else self.detail_weight,
        )
        theirs, meter = (
            np.column_stack([label.codes_in(substitutes) for label in useful]),
            Meter("Training pass", plan.steps),
        )
        train_chooser(chooser, blocks, codes_of(private + useful), theirs, weights, plan, meter.advance)
        facts = Description(labelling=labelling, features=features, shapes=shapes, width=self.width, origin=self.origin)
        return Substitutor(facts, chooser, with_tidy_categories(substitutes, offered))

    @field_validator("substitutes", "model", mode="before")
    @classmethod
    def _as_text(cls, value: object) -> object:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @model_validator(mode="before")
    @classmethod
    def _with_the_models_labels(cls, content: Any) -> Any:
        model = content.get("model") if isinstance(content, dict) else None
        if not isinstance(model, str | os.PathLike):
            return content
        if content.get("substitutes") is not None:
            raise InputError("a saved model brings its own substitutes.")
        saved = read_description(os.fspath(model))
        return saved.labelling.model_dump() | {"width": saved.width} | content


def randomized_response(private: list[Label], chances: list[np.ndarray]) -> Finding:
    """`chances` are, for each label, classes by substitutes."""
    rows: list[list[str | int | float | None]] = []
    for label, chance in zip(private, chances, strict=True):
        ratios = np.log(chance.max(axis=0) / chance.min(axis=0))
        usual = np.quantile(ratios, _USUAL_DRAWS, weights=label.shares @ chance, method="inverted_cdf")
        rows.append([label.name, float(ratios.max()), float(usual)])
    return Finding(
        title="Read as randomized response",
        text="The log ratio of a substitute's probability between two private classes plays the part of a local "
        "epsilon. It is an estimate from these records, averaged within each class, and not a guarantee for anyone. "
        "Chance alone makes it large where a class has few records for each substitute.",
        header=["Private label", "Largest log ratio", f"Covering {_USUAL_DRAWS:.0%} of draws"],
        rows=rows,
    )


def _chosen(offered: pa.Table, useful: list[Label], most: int, rng: np.random.Generator) -> pa.Table:
    """At random, but for one of each useful class, which a rare class might otherwise lack."""
    offered, firsts = offered.take(sample_rows(offered.num_rows, offered.num_rows, rng)), []
    for label in useful:
        classes, first = np.unique(label.codes_in(offered), return_index=True)
        if lacking := len(label.levels) - (classes >= 0).sum():
            raise InputError(f"The substitutes lack {lacking:,} class(es) of the useful label '{label.name}'.")
        firsts.append(first[classes >= 0])
    needed = np.unique(np.concatenate(firsts))
    others = np.setdiff1d(np.arange(offered.num_rows), needed)[: max(most - len(needed), 0)]
    return offered.take(rng.permutation(np.concatenate([needed, others])))


def substitutes_for(
    inputs: Inputs, labelling: Labelling, origin: str | dict[str, Any] | None, pool: int, rng: np.random.Generator
) -> pa.Table:
    """`origin` is source, a file whose rows the inputs hold, or a synthesizer as a config lists it."""
    released = inputs.source.select(labelling.released_among(inputs.source.column_names))
    if origin == "source":
        return released
    if isinstance(origin, str):
        return _from_file(inputs.auxiliary, released, labelling)
    people = [inputs.source[labelling.group]] if labelling.group in inputs.source.column_names else []
    rare = Rare(rare_labels(released, people)) if people else inputs.rare
    return _synthetic(origin or "cart", pool, released, rare, rng)


def _synthetic(entry: object, pool: int, released: pa.Table, rare: Rare, rng: np.random.Generator) -> pa.Table:
    from popmask.methods.registry import method_from

    if without_arrays(released).num_columns < released.num_columns:
        raise InputError(
            "pass: no synthesizer makes arrays or windows, so the substitutes will be real records. Set substitutes "
            "to a file of public or consenting ones, or to source, which publishes records of the source."
        )
    synthesizer = method_from(entry)
    if synthesizer.needs or NEW_ROWS not in synthesizer.guarantees:
        raise InputError(
            f"pass: {synthesizer.label} cannot make substitutes here. Use cart, or give its rows as a file."
        )
    drawn = synthesizer.sampler(Inputs(released, rare=rare), rng)(max(pool, released.num_rows), rng)
    # A saved model outlives any gate that could compare its substitutes with these records, so copies go now.
    hashes, counts = np.unique(row_hashes(released), return_counts=True)
    drawn = drawn.filter(~np.isin(row_hashes(drawn), hashes[counts == 1]))
    if not drawn.num_rows:
        raise InputError(
            f"pass: {synthesizer.label} made nothing but copies of the source. Give a file of substitutes."
        )
    return drawn


def _from_file(rows: pa.Table, released: pa.Table, labelling: Labelling) -> pa.Table:
    rows = rows.rename_columns(all_spelt_as(rows.column_names, [*released.column_names, *labelling.named]))
    rows = rows.select([name for name in rows.column_names if name in (*released.column_names, *labelling.named)])
    cutting = labelling.windows.columns if labelling.windows else []
    if lacking := [name for name in (*released.column_names, *cutting) if name not in rows.column_names]:
        raise InputError(f"The substitutes lack the column '{lacking[0]}'. They need the features and useful labels.")
    records = records_of(rows, labelling).select(released.column_names)
    if column_difference(without_arrays(released), without_arrays(records)):
        raise InputError("The substitutes must hold arrays in the same columns as the source.")
    columns = conform(without_arrays(records), without_arrays(released), "The substitutes")
    for name in (field.name for field in released.schema if is_array(field.type)):
        if to_tensor(records[name][:1]).shape != to_tensor(released[name][:1]).shape:
            raise InputError(f"The substitutes' windows or arrays in '{name}' are not of the source's length.")
        columns = columns.append_column(name, records[name])
    return _apart_from(columns.select(released.column_names), released)


def _apart_from(substitutes: pa.Table, source: pa.Table) -> pa.Table:
    """Without those that equal a unique source record, which would be published whole."""
    theirs, ours = (row_hashes(with_digests(table)) for table in (substitutes, source))
    hashes, counts = np.unique(ours, return_counts=True)
    is_copy = np.isin(theirs, hashes[counts == 1])
    # A coarse table's common rows are in any sample of the population, so only rare ones are a sign.
    if is_copy.all() or counts[(counts <= _RARE) & np.isin(hashes, theirs)].sum() > _MOST_OF_THE_SOURCE * len(ours):
        raise InputError("The substitutes are records of the source. To publish those, set substitutes: source.")
    return substitutes.filter(~is_copy)
