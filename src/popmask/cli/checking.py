"""The commands that judge existing files: check, evaluate and verify."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from popmask.cli.output import Output
from popmask.core.errors import InputError, RefusedError
from popmask.core.randomness import Streams, shuffled
from popmask.core.sections import validated
from popmask.evaluation.foreign import evaluate_release
from popmask.evaluation.spec import EvaluationSpec
from popmask.gate.policy import GateConfig
from popmask.marking.build import build_marking
from popmask.marking.spec import MarkingSpec
from popmask.methods.settings import DataConfig
from popmask.release.config import load_config
from popmask.release.inputs import load_companion, load_holdout, load_source, load_target, read_source, with_reading
from popmask.release.received import received
from popmask.tables.files import file_name
from popmask.tables.frames import content_hash, require_finite
from popmask.tables.names import all_spelt_as
from popmask.tables.reading import Reading


def check_files(
    original: str,
    released: str,
    flags: dict[str, object],
    config: Path | None,
    target: str | None,
    reading: Reading,
    roles: dict[str, Any],
    allow_proxies: bool,
    output: Output,
) -> None:
    """`flags` are keys of the marking, and `roles` of the data section."""
    if ("marked" in flags) == bool(config or target) or (flags and "marked" not in flags):
        raise InputError("Say what is marked with either --marked or --config, or give a masked sample as --target.")
    data, limits = DataConfig(source=original), GateConfig()
    described: MarkingSpec | None = validated(MarkingSpec, flags)
    loaded = load_config(config) if config else None
    if loaded:
        data, described, limits = loaded.data, loaded.marking, loaded.gate
    if described is None and target is None:
        raise InputError(f"{config} has no marking to check against. Add marking: {{marked: [COLUMN]}}, or --target.")
    data = with_reading(data, original, reading).model_copy(
        update={key: value for key, value in roles.items() if value}
    )
    limits = limits.model_copy(update={"allow_proxies": limits.allow_proxies or allow_proxies})

    output.progress("Reading")
    read = read_source(data, None)
    source, dropped = read.table, read.stored.select(all_spelt_as(data.identifiers, read.stored.column_names))
    require_finite(source, file_name(original))
    streams = Streams.derive(0, content_hash(source))
    masked = shuffled(load_target(target, data, source), streams.generator("folds")) if target else None
    marking = None
    if described and not target:
        marking = build_marking(source, described, data.weight, data.unit, min_stratum=limits.min_stratum)
    rows = load_companion(released, data, source, is_release=True)
    output.progress("Checking")
    from popmask.gate.audit import audit
    from popmask.gate.overrides import Overrides
    from popmask.gate.reference import Reference

    overrides = Overrides(data.identifiers, all_spelt_as(data.keep, source.column_names))
    reference = Reference(source, streams, marking, masked, limits, overrides=overrides)
    if loaded:
        reference = replace(
            reference, measures=loaded.evaluation.spelt_as(source.column_names), constraints=loaded.constraints
        )
    verdict = audit(reference, rows, identifiers=dropped)
    output.facts |= verdict.model_dump(mode="json")
    output.say(str(verdict))
    if not verdict.passed:
        raise RefusedError(f"{file_name(released)} {verdict.objection}.")


def verify_release(release: str, output: Output) -> None:
    with received(release) as version:
        manifest, found = version.manifest, version.differences()
    output.facts |= {"name": manifest.name, "version": manifest.version, "verified": not found, "differences": found}
    output.facts["replaced_by"] = version.replaced_by
    if found:
        raise version.refusal(found)
    output.say(f"{version.title} matches its manifest: {manifest.popmask.rows:,} rows.")


def evaluate_files(
    original: str,
    released: str,
    holdout: str | None,
    marked: list[str],
    config: Path | None,
    settings: dict[str, Any],
    reading: Reading,
    output: Output,
) -> None:
    """`settings` are keys of the evaluation section. Those that are given override the config's."""
    if marked and config:
        raise InputError("Say what is marked with either --marked or --config.")
    data, spec, described = (
        DataConfig(source=original),
        EvaluationSpec(),
        MarkingSpec(marked=marked) if marked else None,
    )
    loaded = load_config(config) if config else None
    if loaded:
        data, spec, described = loaded.data, loaded.evaluation, loaded.marking
    spec = validated(
        EvaluationSpec, spec.model_dump() | {key: value for key, value in settings.items() if value not in (None, [])}
    )
    data = with_reading(data, original, reading)

    output.progress("Reading")
    source = load_source(data)
    data = data.spelt_as(source.column_names)
    marking = build_marking(source, described, data.weight, data.unit) if described else None
    rows = load_companion(released, data, source, is_release=True)
    held_out = load_holdout(holdout, data, source) if holdout else None
    output.progress("Evaluating")
    rng = Streams.derive(0, content_hash(source)).generator("evaluation")
    ids = loaded.constraints.ids_in(source.column_names) if loaded else []
    evaluation = evaluate_release(source, rows, held_out, spec, rng, marking, data.unit, data.weight, ids)
    output.facts |= evaluation.model_dump(mode="json")
    output.say(str(evaluation))
