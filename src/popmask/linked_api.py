"""`mask` and `check` for a dict of frames."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import pyarrow as pa
from pydantic import Field

from popmask.core.errors import InputError, require_columns
from popmask.core.randomness import Streams
from popmask.core.sections import Names, Section, validated
from popmask.gate.checks import INDEPENDENCE, MARGINALS, checks_for
from popmask.gate.comparison import labels_in
from popmask.gate.linked.identifiers import suspects_in
from popmask.gate.linked.screening import in_own_words, screen, source_checks
from popmask.gate.overrides import Overrides
from popmask.gate.policy import GateConfig
from popmask.gate.reference import Reference
from popmask.gate.screening import require_passed, require_variation
from popmask.gate.verdict import Verdict
from popmask.marking.build import build_marking
from popmask.marking.linked.frames import Frames, frames_like, keys_of, tables_of
from popmask.marking.linked.source import LinkedSource
from popmask.marking.spec import MarkingSpec
from popmask.tables.frames import content_hash, require_frame
from popmask.tables.names import all_spelt_as

_OF_THE_MARKING = {"marked", "groups", "within", "thin", "given", "skips"}
_OF_THE_GATE = GateConfig.model_fields.keys() - {"at_most", "at_least"}


class _Roles(Section):
    links: dict[str, str]
    times: Names = Field([])
    identifiers: Names = Field([])
    keep: Names = Field([])
    weight: str | None = None


@dataclass(frozen=True)
class _Request:
    """Frames, and what the keywords say of them."""

    source: LinkedSource
    limits: GateConfig
    overrides: Overrides
    frames: Frames
    seed: int | None

    @classmethod
    def of(cls, frames: Frames, keywords: Mapping[str, Any], seed: int | None) -> Self:
        for key in keywords.keys() - {*_OF_THE_MARKING, *_OF_THE_GATE, *_Roles.model_fields}:
            raise InputError(f"{key}= is not for linked tables, so leave it out.")
        if "links" not in keywords:
            raise InputError("Say how the tables are linked, as in links={'visits.person': 'people.id'}.")
        roles = validated(_Roles, _among(keywords, _Roles.model_fields))
        for name, frame in frames.items():
            require_frame(frame, f"The table '{name}'")
        columns = [f"{name}.{column}" for name, frame in frames.items() for column in frame.columns]
        dropped, kept = (all_spelt_as(names, columns) for names in (roles.identifiers, roles.keep))
        require_columns(dropped, columns, "identifiers")
        require_columns(kept, columns, "keep")
        spec = validated(MarkingSpec, _among(keywords, _OF_THE_MARKING))
        needed = all_spelt_as([*kept, *(name for group in spec.marked_groups for name in group)], columns)
        if both := set(dropped) & {*needed, roles.weight}:
            raise InputError(f"identifiers drops '{min(both)}', so it cannot be kept, marked or a weight as well.")
        gone = set(dropped) - {*roles.links, *roles.links.values()}  # which are replaced in any case
        tables = tables_of(_without(frames, gone), "The source")
        source = LinkedSource(tables, keys_of(tables, roles.links, roles.times), spec, roles.weight)
        limits = validated(GateConfig, _among(keywords, _OF_THE_GATE))
        return cls(source, limits, Overrides(dropped, kept, in_python=True), frames, seed)

    def reference(self) -> Reference:
        source, spec = self.source, self.source.joined_spec
        with source.explaining():
            marking = build_marking(source.table, spec, source.weight, min_stratum=self.limits.min_stratum)
        streams = Streams.derive(self.seed, b"".join(map(content_hash, source.tables.values())))
        return Reference(source.table, streams, marking, limits=self.limits, overrides=self.overrides)

    def identifier_codes(self) -> pa.Table:
        anchor = self.source.anchor
        return self.overrides.identifier_codes(self.frames[anchor].add_prefix(f"{anchor}."))


def mask_tables(frames: Frames, keywords: Mapping[str, Any], seed: int | None) -> dict[str, pd.DataFrame]:
    """`keywords` are those that `mask` was given."""
    if keywords.get("method", "swap") != "swap":
        raise InputError("Linked tables are masked by swap alone, so leave method= out.")
    request = _Request.of(frames, {key: value for key, value in keywords.items() if key != "method"}, seed)
    source, reference = request.source, request.reference()
    require_passed(screen(source, reference, request.identifier_codes()))
    marking = reference.require_marking()
    # Two markings under one permutation would give each other away.
    rng = reference.streams.generator("method", "swap", marking.roles(source.table))
    tree = source.swapped(marking.paired_anew(source.table, rng)[1])
    return frames_like(source.released(tree, rng), frames, source.keys)


def check_tables(original: Frames, released: Frames, keywords: Mapping[str, Any], seed: int) -> Verdict:
    """`keywords` are those that `check` was given."""
    from popmask.gate.linked.checks import judge

    request, tables = _Request.of(original, keywords, seed), tables_of(released, "The release")
    # A release is right to have dropped its identifiers.
    shown = [f"{name}.{column}" for name, table in tables.items() for column in table.column_names]
    if left_out := [name for name in suspects_in(request.source) if name not in shown]:
        dropped, kept = request.overrides.identifiers, [name for name in request.overrides.keep if name in shown]
        request = _Request.of(original, {**keywords, "identifiers": [*dropped, *left_out], "keep": kept}, seed)
    source, reference = request.source, request.reference()
    with source.explaining():
        require_variation(reference)
    labels = {name: labels_in(original[name], released[name]) for name in original if name in released}
    verdict = judge(source, reference, tables, checks_for([INDEPENDENCE, MARGINALS], reference), labels=labels)
    screening = source_checks(source, reference, request.identifier_codes())
    return Verdict.of([*verdict.all_checks, *(in_own_words(check, source) for check in screening)])


def _among(keywords: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in keywords.items() if key in keys}


def _without(frames: Frames, names: Collection[str]) -> Frames:
    return {
        name: frame.loc[:, [f"{name}.{column}" not in names for column in frame.columns]]
        for name, frame in frames.items()
    }
