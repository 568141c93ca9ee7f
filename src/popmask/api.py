"""The Python interface. It needs no Prefect server and publishes nothing."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.core.errors import InputError, RefusedError, quoted, require_columns
from popmask.core.findings import taking_notes
from popmask.core.limits import require_room
from popmask.core.randomness import Streams
from popmask.core.sections import as_list, validated
from popmask.core.storage.locations import owner_only
from popmask.evaluation.figures import Evaluation
from popmask.evaluation.foreign import evaluate_release
from popmask.evaluation.spec import EvaluationSpec
from popmask.gate.overrides import Overrides
from popmask.gate.policy import GateConfig
from popmask.gate.reference import MARKING_KEYWORDS, reference_for_frame, target_of
from popmask.gate.verdict import Check, Status, Verdict
from popmask.marking.build import build_marking
from popmask.marking.constraints import Constraints, bind, require_met
from popmask.marking.spec import MarkingSpec
from popmask.marking.weights import with_total
from popmask.methods.alteration.base import Alterer
from popmask.methods.alteration.labels import Labelling
from popmask.methods.alteration.obfuscation.base import Hider
from popmask.methods.alteration.obfuscation.substitutes import with_substitutes
from popmask.methods.alteration.obfuscation.substitution import Pass
from popmask.methods.alteration.sdc.base import ROLES, Control
from popmask.methods.alteration.windows import records_of, rows_of
from popmask.methods.base import CHAIN, Inputs, Method, Need, Promise, Sampler
from popmask.methods.people import template_for, with_people
from popmask.methods.registry import METHODS, make_method
from popmask.methods.synthesis.base import conditioned
from popmask.methods.tabulation.base import Tabulator
from popmask.release.config import DataConfig
from popmask.release.inputs import load_substitutes
from popmask.tables.arrays import without_arrays
from popmask.tables.frames import (
    content_hash,
    from_frame,
    require_finite,
    require_moderate,
    to_frame,
    to_frame_beside,
    to_frame_like,
)
from popmask.tables.names import spelt_as
from popmask.tables.parts import Parts
from popmask.tables.read import read_file
from popmask.tables.reading import Reading


def read_table(
    path: str | os.PathLike[str],
    *,
    types: Mapping[str, str] | None = None,
    missing: Sequence[str | float] = (),
    **settings: Any,
) -> pd.DataFrame:
    """Read a file as the pipeline does. Where the file is ambiguous, `InputError` names the key that settles it.

    `types` overrides inferred column types, and `missing` lists codes that mean no value. `settings` are the other
    keys of a config's data section that say how to read, such as `decimal`, `dates`, `header` and `sheet`.
    """
    return to_frame(
        read_file(os.fspath(path), validated(Reading, {"types": types or {}, "missing": missing, **settings}))
    )


def mask(
    frame: pd.DataFrame,
    marked: Sequence[str] = (),
    *,
    method: str | None = None,
    rows: int | None = None,
    seed: int | None = None,
    identifiers: Sequence[str] = (),
    keep: Sequence[str] = (),
    allow_proxies: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Make the marked columns or variables independent of the rest.

    The result has the frame's columns and dtypes, its rows in random order, and a fresh index. `settings` are the
    keys of a config's marking section, `weight`, `unit`, `min_stratum`, and the method's options. The method is `swap`,
    or with weights `resample`, or the chain that `steps` lists. Keep `seed` secret: it undoes the masking.

    Raises `RefusedError` for what a run refuses: a column that looks like an identifier and is neither dropped by
    `identifiers` nor named in `keep`, a stratum too small to hide in, and, without `allow_proxies`, free variables that
    give a marked one back or a household's value with no `unit`.
    """
    from popmask.gate.reference import sampled
    from popmask.gate.screening import screen

    described = {key: settings.pop(key) for key in {*MARKING_KEYWORDS, "min_stratum"} & settings.keys()}
    described |= {"marked": marked, "identifiers": identifiers, "keep": keep, "allow_proxies": allow_proxies}
    method = method or (CHAIN if CHAIN in settings else "swap" if described.get("weight") is None else "resample")
    chosen = _method_that_needs({Need.MARKING}, method, settings)
    if chosen.private_step:
        raise InputError(f"Draw rows with synthesize(frame, '{chosen.private_step.name}', ...), and then mask those.")
    reference = reference_for_frame(frame, seed, described)
    source, marking, overrides = reference.source, reference.require_marking(), reference.overrides
    if rows not in (None, source.num_rows) and not chosen.generates:
        raise InputError(f"{method} gives one row for each source row. For any other number, use method='resample'.")
    count = source.num_rows if rows is None else _row_count(rows, source.num_columns)
    _require_passed(screen(sampled(reference), overrides.identifier_codes(frame)))
    # Two markings under one permutation would give each other away.
    roles = marking.groups, marking.spec.variables, marking.spec.map_options, marking.spec.within, marking.unit
    rng = reference.streams.generator("method", method, repr(roles))
    inputs = _with_people(chosen, Inputs(source, marking, unit=marking.unit, weight=marking.weight), frame, overrides)
    masked, template = chosen.fit_on_needs(inputs, rng)(count, rng), _template(frame, inputs, overrides)
    if marking.weight and chosen.generates:
        masked = with_total(masked, marking.weight, marking.weights(source).sum())
        template = template.astype({template.columns[source.column_names.index(marking.weight)]: float})
    return overrides.without_identifiers(to_frame_like(masked, template))


def check(
    original: pd.DataFrame, released: pd.DataFrame, marked: Sequence[str] = (), *, seed: int = 0, **settings: Any
) -> Verdict:
    """Run the gate on a release.

    `settings` are `identifiers`, `keep`, `weight`, `unit`, `evaluation`, and the keys of `marking` and `gate`. In place
    of a marking, `target` can give masked rows that the release was not fitted to. For the result of `protect`, give
    its `private` labels instead, and any of `useful`, `hidden`, `group`, `windows` and `signals`: that runs the probing
    attack, which pairs the rows by their index, or else by their order. So probe them before you shuffle.
    """
    from popmask.gate.audit import audit, audit_alteration, labels_in

    if described := {key: settings.pop(key) for key in Labelling.model_fields.keys() & settings.keys()}:
        if np.size(marked) or not np.size(described.get("private", ())) or described["private"] is None:
            raise InputError("Give either marked, for a masking, or private, for altered rows.")
        overrides = Overrides.for_frame(original, settings.pop("identifiers", ()), settings.pop("keep", ()))
        source = from_frame(overrides.without_identifiers(original), "The table", with_arrays=True)
        labelling, limits = (
            validated(Labelling, described).spelt_as(source.column_names),
            validated(GateConfig, settings),
        )
        rows = from_frame(released, "The release", with_arrays=True)
        rows = rows if labelling.windows else _in_order_of(original, released, rows)
        return audit_alteration(source, rows, labelling, limits, overrides, Streams.derive(seed, content_hash(source)))
    reference = reference_for_frame(original, seed, {"marked": marked, **settings})
    return audit(reference, from_frame(released, "The release"), labels_in(original, released))


def _in_order_of(original: pd.DataFrame, released: pd.DataFrame, rows: pa.Table) -> pa.Table:
    """By their index, if it is the source's."""
    if len(released) != len(original) or not (released.index.is_unique and original.index.is_unique):
        return rows
    positions = released.index.get_indexer(original.index)
    return rows.take(positions) if (positions >= 0).all() else rows


def evaluate(
    original: pd.DataFrame,
    released: pd.DataFrame,
    holdout: pd.DataFrame | None = None,
    *,
    seed: int = 0,
    **settings: Any,
) -> Evaluation:
    """Measure the utility and disclosure risk of any tool's output.

    `holdout` has real rows that the release was not made from. Without it the attacks have no control, and are
    inconclusive. `settings` are `unit`, `weight`, and the keys of `evaluation` and `marking`.
    """
    source, rows = from_frame(original, "The original"), from_frame(released, "The release")
    unit, weight = (_column_named(settings.pop(key, None), source, key) for key in ("unit", "weight"))
    described = {key: settings.pop(key) for key in MARKING_KEYWORDS & settings.keys()}
    marking = build_marking(source, validated(MarkingSpec, described), weight, unit) if described else None
    held_out = None if holdout is None else from_frame(holdout, "The hold-out")
    rng = Streams.derive(seed, content_hash(source)).generator("evaluation")
    return evaluate_release(source, rows, held_out, validated(EvaluationSpec, settings), rng, marking, unit, weight)


class Model:
    """A fitted population. It contains a model of the source, so share only its rows.

    `notes` says what the method found or did, such as the marking that `recovery` inferred. That is confidential too.
    """

    def __init__(
        self,
        sampler: Sampler,
        template: pd.DataFrame | None,
        streams: Streams,
        columns: int,
        overrides: Overrides,
        notes: list[str],
    ) -> None:
        self._sampler, self._template, self._streams, self._columns = sampler, template, streams, columns
        self._overrides, self._rng = overrides, streams.generator("sample")
        self.notes = notes

    def sample(self, rows: int, *, where: str | None = None, seed: int | None = None) -> pd.DataFrame:
        """Draw rows that meet the condition, if there is one. Each call gives new ones, unless it repeats a `seed`."""
        rng = self._rng if seed is None else Streams.derive(seed, self._streams.secret).generator("sample")
        sampler = self._sampler if where is None else conditioned(self._sampler, where, "where")
        table = sampler(_row_count(rows, self._columns), rng)
        frame = to_frame(table) if self._template is None else to_frame_like(table, self._template)
        return self._overrides.without_identifiers(frame)


def estimate(
    source: pd.DataFrame,
    target: pd.DataFrame,
    method: str = "recovery",
    *,
    seed: int | None = None,
    identifiers: Sequence[str] = (),
    keep: Sequence[str] = (),
    **options: Any,
) -> Model:
    """Estimate the masked population from a large unmasked sample and a small masked one.

    Raises `RefusedError` for identifiers, as `mask` does, and where `recovery` finds no masking that fits the target.
    """
    chosen = _method_that_needs({Need.TARGET}, method, options)
    overrides = Overrides.for_frame(source, identifiers, keep)
    table = _source_of(overrides.without_identifiers(source))
    inputs = _with_people(chosen, Inputs(table, target=target_of(target, table, overrides)), source, overrides)
    return _fit(chosen, inputs, source, overrides, seed)


def synthesize(
    frame: pd.DataFrame,
    method: str = "cart",
    *,
    constraints: Mapping[str, Any] | Sequence[str] = (),
    unit: str | None = None,
    weight: str | None = None,
    seed: int | None = None,
    identifiers: Sequence[str] = (),
    keep: Sequence[str] = (),
    **options: Any,
) -> Model:
    """Fit a model from which to draw new rows like the frame's. It masks nothing.

    `constraints` is a config's section of that name, or a list of rules. `weight` is for `households`. So is `unit`,
    or for a private method, whose guarantee is then for a unit with up to `max_rows` rows.
    Raises `RefusedError` for identifiers, as `mask` does.
    """
    chosen, overrides = _method_that_needs(set(), method, options), Overrides.for_frame(frame, identifiers, keep)
    table = _source_of(overrides.without_identifiers(frame, unit))
    if weight is not None and Promise.HOUSEHOLDS not in chosen.promises:
        raise InputError(f"{method} draws the weight like any other column, so leave weight= out.")
    roles = _column_named(unit, table, "unit"), _column_named(weight, table, "weight")
    inputs = _with_people(chosen, Inputs(table, unit=roles[0], weight=roles[1]), frame, overrides)
    inputs = replace(inputs, constraints=_constraints_on(inputs.source, constraints))
    return _fit(chosen, inputs, frame, overrides, seed)


def protect(
    frame: pd.DataFrame,
    method: str | None = None,
    *,
    save: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    identifiers: Sequence[str] = (),
    keep: Sequence[str] = (),
    **options: Any,
) -> pd.DataFrame:
    """Alter each row. The result keeps their order and index, so it is not yet fit to release.

    Shuffle it and drop the index. Shuffle any windows whole, and number them anew. A run does all that.

    The method is `pass`, or the chain that `steps` lists. Private and hidden labels are left out.
    With `windows`, the result has those, in long format. For `pass`,
    `substitutes` may be a frame, `save` is a file for the fitted model, and `model` is one that was saved.
    Raises `RefusedError` for identifiers, as `mask` does.
    """
    offered = options["substitutes"] if isinstance(options.get("substitutes"), pd.DataFrame) else None
    method = method or (CHAIN if CHAIN in options else "pass")
    options |= {"unit": options.pop("household")} if "household" in options else {}
    shared = {key: options.pop(key) for key in ROLES if key in options and method == CHAIN}
    chosen = make_method(method, options if offered is None else options | {"substitutes": "a frame"})
    if isinstance(chosen, Control):
        chosen = chosen.with_roles({key: as_list(own) if key in ROLES[:2] else own for key, own in shared.items()})
    if not isinstance(chosen, Alterer):
        altering = [name for name, kind in METHODS.items() if issubclass(kind, Alterer)]
        raise InputError(f"{method} does not alter rows. Choose from {quoted(altering)}.")
    if save is not None and not (isinstance(chosen, Pass) and Path(save).parent.is_dir()):
        raise InputError("save is for the model of pass, and needs a file in a folder that exists.")
    overrides = Overrides.for_frame(frame, identifiers, keep)
    whole, frame = frame, overrides.without_identifiers(frame, chosen.unit if isinstance(chosen, Control) else None)
    require_finite(table := from_frame(frame, "The table", with_arrays=isinstance(chosen, Hider)), "The table")
    require_moderate(table, "The table")
    labelling = chosen.labelling.spelt_as(table.column_names)
    if options.get("model") is None:  # later records need no labels
        labelling.require_among(table.column_names)
    shown = without_arrays(table.select(labelling.released_among(table.column_names)))
    _require_no_identifier(shown, chosen.unit_among(table) if isinstance(chosen, Control) else None, overrides)
    if offered is not None:
        file = from_frame(offered, "The substitutes", with_arrays=True)
    elif location := chosen.substitutes_file:
        file = load_substitutes(location, DataConfig(source=location), table.schema)
    else:
        file = None
    rng = Streams.derive(seed, content_hash(table)).generator("method", method)
    inputs = Inputs(records_of(table, labelling))
    if isinstance(chosen, Pass) and not labelling.windows:
        inputs = _with_people(chosen, inputs, whole, overrides)
    altered = chosen.alter(with_substitutes(chosen, inputs, file, rng), rng)
    if save is not None and altered.model is not None:
        with owner_only(Path(save)) as path:
            path.write_bytes(altered.model)
    frame = frame if altered.origins is None else frame.iloc[altered.origins]
    rows = rows_of(altered.records, labelling)
    return to_frame(rows) if labelling.windows else overrides.without_identifiers(to_frame_beside(rows, table, frame))


def _fit(method: Method, inputs: Inputs, frame: pd.DataFrame, overrides: Overrides, seed: int | None) -> Model:
    _require_no_identifier(inputs.source, inputs.unit, overrides)
    streams = Streams.derive(seed, content_hash(inputs.source))
    if method.private_step:
        curator = method.private_step.curator(None if seed is None else streams.generator("noise"))
        inputs = replace(inputs, curator=curator)
    with taking_notes() as notes:
        sampler = method.fit_on_needs(inputs, streams.generator("method", method.name))
    # The frame's dtypes and categories are data too, so private rows do not take them.
    template = None if method.private_step else _template(frame, inputs, overrides)
    return Model(sampler, template, streams, inputs.source.num_columns, overrides, notes)


def _source_of(frame: pd.DataFrame) -> pa.Table:
    require_finite(table := from_frame(frame, "The source"), "The source")
    return table


def _column_named(name: object, table: pa.Table, key: str) -> str | None:
    if name is None:
        return None
    require_columns([spelt := spelt_as(str(name), table.column_names)], table.column_names, key)
    return spelt


def _constraints_on(source: pa.Table, given: Mapping[str, Any] | Sequence[str]) -> Constraints:
    constraints = validated(Constraints, given if isinstance(given, Mapping) else {"rules": given}, "constraints")
    require_met(bind(constraints, source).rules, source)
    return constraints


def _with_people(method: Method, inputs: Inputs, frame: pd.DataFrame, overrides: Overrides) -> Inputs:
    table, codes = inputs.source, overrides.identifier_codes(frame)
    for name in codes.column_names:
        table = table if name == inputs.unit else table.append_column(name, codes[name])
    return with_people(method, inputs, table, overrides.identifiers)


def _template(frame: pd.DataFrame, inputs: Inputs, overrides: Overrides) -> pd.DataFrame:
    """The columns and dtypes of a method's rows. A unit's new numbers are not among its old categories."""
    template = template_for(overrides.without_identifiers(frame, inputs.unit), inputs)
    if inputs.unit:
        unit = template.columns[inputs.source.column_names.index(inputs.unit)]
        if isinstance(template[unit].dtype, pd.CategoricalDtype):
            return template.astype({unit: object})
    return template


def _require_no_identifier(table: pa.Table, unit: str | None, overrides: Overrides) -> None:
    from popmask.gate.screening import check_identifiers, identifiers_in

    _require_passed([check_identifiers(identifiers_in(Parts.of(table), unit), overrides)])


def _require_passed(checks: Sequence[Check]) -> None:
    if failed := [check.summary for check in checks if check.status is Status.FAILED]:
        raise RefusedError(" ".join(failed))


def _method_that_needs(needs: set[Need], name: str, options: Mapping[str, Any]) -> Method:
    method = make_method(name, options)
    if isinstance(method, Alterer):
        raise InputError(f"{name} alters rows, so use popmask.protect.")
    if method.needs != needs:
        fitting = [
            other
            for other, kind in METHODS.items()
            if kind.needs == needs and not issubclass(kind, Alterer | Tabulator)
        ]
        given = f"a {min(needs)}" if needs else "a table alone"
        raise InputError(f"{name} does not work from {given}. Choose from {quoted(fitting)}.")
    return method


def _row_count(rows: int, columns: int) -> int:
    if isinstance(rows, bool) or not isinstance(rows, int | np.integer) or rows < 1:
        raise InputError("rows must be a positive whole number.")
    require_room(int(rows), columns, "rows")
    return int(rows)
