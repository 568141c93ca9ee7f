"""The command that measures any tool's output: evaluate."""

from pathlib import Path
from typing import Any

from popmask.cli.output import Output
from popmask.core.errors import InputError
from popmask.core.randomness import Streams
from popmask.core.sections import validated
from popmask.evaluation.foreign import evaluate_release
from popmask.evaluation.spec import EvaluationSpec
from popmask.marking.build import build_marking
from popmask.marking.spec import MarkingSpec
from popmask.methods.settings import DataConfig
from popmask.release.config import load_config
from popmask.release.inputs import load_companion, load_holdout, load_source, with_reading
from popmask.tables.frames import content_hash
from popmask.tables.reading import Reading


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
    if config:
        loaded = load_config(config)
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
    evaluation = evaluate_release(source, rows, held_out, spec, rng, marking, data.unit, data.weight)
    output.facts |= evaluation.model_dump(mode="json")
    output.say(str(evaluation))
