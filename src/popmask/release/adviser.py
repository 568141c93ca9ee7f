"""The adviser: from a table and its marked columns to the settings of a sound release, each with its reason.

It asks what a run would ask, of the same rows, so a config that it writes is not refused.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from popmask.core.errors import listening, quoted, require_columns
from popmask.core.randomness import Streams
from popmask.gate.reference import Reference, sampled
from popmask.gate.remedies import ProxySearch, Remedy
from popmask.gate.strata import small_strata
from popmask.marking.build import build_marking
from popmask.marking.constraints import Constraints
from popmask.marking.learning import rules_on_marked, studied_rows
from popmask.marking.marking import Marking
from popmask.marking.spec import MarkingSpec
from popmask.marking.structure.discovery import discover
from popmask.marking.structure.search import spread_rows
from popmask.metrics.identifiers import identifier_columns
from popmask.metrics.implausible import Values, implausible_pairs
from popmask.metrics.roles import household_columns, replicate_columns, sampling_columns, weight_columns
from popmask.tables.encode import Encoder
from popmask.tables.hashes import value_hashes
from popmask.tables.kinds import Kind, from_numbers, kind_of, missing_mask, to_numbers
from popmask.tables.labels import reason_columns
from popmask.tables.names import all_spelt_as, spelt_as
from popmask.tables.rare import without_rare_labels

_ROUNDS = 4
_RANKED, _IMPLAUSIBLE, _ANALYSED = 8, 3, 10
_FEW_VALUES = 24
_YEARS = 1850, 2100
_NOTABLE = 0.005
_STUDIED_ROWS, _LISTED = 50_000, 12


@dataclass
class Advice:
    """Settings, which start as what the holder has said, and what each means for the release."""

    marking: MarkingSpec
    weight: str | None = None
    unit: str | None = None
    identifiers: dict[str, str] = field(default_factory=dict)
    """The columns never to release, each with the reason."""
    keep: list[str] = field(default_factory=list)
    where: str | None = None
    design: Mapping[str, str] = field(default_factory=dict)
    analyses: list[dict[str, Any]] = field(default_factory=list)
    could_be_given: list[str] = field(default_factory=list)
    findings: dict[str, list[str]] = field(default_factory=dict)
    """Sentences by topic. They describe the source, so they are as private as it is."""
    is_sound: bool = True

    def say(self, topic: str, *lines: str) -> None:
        self.findings.setdefault(topic, []).extend(lines)


def advise(table: pa.Table, advice: Advice, *, studies_marking: bool = True) -> Advice:
    """Complete what the holder has said. A table that may yet be read another way is no basis for a marking."""
    names = table.column_names
    advice.marking = advice.marking.spelt_as(names)
    advice.weight, advice.unit = (name and spelt_as(name, names) for name in (advice.weight, advice.unit))
    advice.identifiers = {spelt_as(name, names): reason for name, reason in advice.identifiers.items()}
    advice.keep = all_spelt_as(advice.keep, names)
    roles: dict[str, Iterable[str | None]] = {
        "marked": advice.marking.marked,
        "weight": [advice.weight],
        "unit": [advice.unit],
    }
    for flag, given in (roles | {"identifiers": advice.identifiers, "keep": advice.keep}).items():
        require_columns(filter(None, given), names, f"--{flag}")
    _find_units(table, advice)
    table = _find_weight(table, advice)
    if advice.marking.marked and studies_marking:
        _describe(_make_sound(table, advice), advice)
    if studies_marking:
        _find_structure(table, advice)
    return advice


def _find_structure(table: pa.Table, advice: Advice) -> None:
    """What a synthesizer would keep. The skip patterns of a marking have a topic of their own."""
    table = table.drop_columns([name for name in table.column_names if name in (*advice.identifiers, advice.unit)])
    table = table.take(spread_rows(table.num_rows, _STUDIED_ROWS))
    with listening():  # which labels a model would pool is for a run to say
        modelled = without_rare_labels(table, Streams.derive(0, b"adviser").generator("structure"))
    found = discover(table, modelled, Constraints(), {}, rows_are_people=not advice.unit).findings
    found = [finding for finding in found if finding.kind != "skips" or not advice.marking.marked]
    if found:
        more = len(found) - _LISTED
        advice.say(
            "Structure",
            *(f"{quoted(finding.columns)}: {finding.statement}." for finding in found[:_LISTED]),
            *[f"And {more} more."] * (more > 0),
            "A synthesizer of single rows keeps these, unless it is private. Masking keeps only those within a group.",
        )


def _find_units(table: pa.Table, advice: Advice) -> None:
    suspects, spec = identifier_columns(table), advice.marking
    needed = {*spec.marked, *spec.given, *spec.within, advice.weight}
    advice.keep += [name for name in suspects if name in needed and name not in advice.keep]
    hashes = {name: value_hashes(table[name]) for name in table.column_names if name not in {*advice.keep, *needed}}
    advice.unit = advice.unit or next(iter(household_columns(hashes, suspects)), None)
    found = {name: reason for name, reason in suspects.items() if name not in (*advice.keep, advice.unit)}
    advice.identifiers = found | advice.identifiers
    if found:
        advice.say("Identifiers", *(f"'{name}' is left out: {reason}." for name, reason in found.items()))
    if advice.unit:
        count = len(np.unique(value_hashes(table[advice.unit])))
        advice.say(
            "Households",
            f"'{advice.unit}' names {count:,} households or other units. Each stays whole and gets a new number, and "
            "a marked value that its members share moves as one.",
        )


def _find_weight(table: pa.Table, advice: Advice) -> pa.Table:
    """Gives the rows that have a weight."""
    ordinary = {*advice.keep, *advice.identifiers, *advice.marking.marked}
    weights = [name for name in weight_columns(table) if name not in ordinary]
    has_value = np.any([~missing_mask(table[name]) for name in advice.marking.marked], axis=0)
    # An examination's own weight is 0 for those who were not examined, who have no measurement either.
    fitting = [
        name
        for name in weights
        if advice.marking.marked
        and (unweighted := ~(to_numbers(table[name]) > 0)).any()
        and not has_value[unweighted].any()
    ]
    advice.weight = advice.weight or next(iter([*fitting, *weights]), None)
    if advice.weight is None:
        return table
    complete = [name for name in table.column_names if name not in ordinary and not table[name].null_count]
    advice.design = sampling_columns(complete)
    advice.say(
        "Weights",
        f"'{advice.weight}' is the survey weight. Every record keeps its own, and the marked columns keep their "
        "weighted totals and shares." + " One that a household shares keeps them over households." * bool(advice.unit),
    )
    others = [name for name in [*weights, *replicate_columns(table.column_names)] if name != advice.weight]
    if others:
        advice.say(
            "Weights", f"{quoted(others, 4)} also stays with its record. If analysts use it most, give it as --weight."
        )
    lacking = missing_mask(table[advice.weight])
    if lacking.any():
        advice.where = f"not missing(`{advice.weight}`)"
        advice.say("Weights", f"{lacking.sum():,} rows have no weight, and are left out by data.where.")
    return table.filter(~lacking)


def _make_sound(table: pa.Table, advice: Advice) -> Reference:
    """Mark and drop columns until a run would find nothing to refuse."""
    for _ in range(_ROUNDS):
        reference = _reference(table, advice)
        marking = reference.require_marking()
        rules = (
            []
            if advice.marking.skips == "ignore"
            else rules_on_marked(marking, studied_rows(marking, reference.all_rows))
        )
        followers = [rule for rule, _ in rules if rule.variable not in (advice.weight, *advice.marking.given)]
        if followers:
            advice.say("Skip patterns", *(f"{rule.statement}, so it is marked too." for rule in followers))
            _mark(advice, [rule.variable for rule in followers])
            continue
        if small_strata(reference) and advice.marking.within and advice.marking.thin != "merge":
            advice.say("Strata", "Some strata are too thin to hide in, and are merged with a neighbour.")
            advice.marking = advice.marking.model_copy(update={"thin": "merge"})
            continue
        search = ProxySearch(reference)
        if not search.found[1]:
            best = max(search.found[0], key=lambda proxy: proxy.score, default=None)
            if best:
                advice.say(
                    "Proxies",
                    f"The free columns predict '{best.variable}' with a score of {best.score:.2f}. "
                    "The limit is 0.9, and 1 is a copy.",
                )
            break
        advice.say("Proxies", *(problem.sentence for problem in search.found[1]))
        remedy = search.remedy()
        if remedy is None:
            advice.is_sound = False
            advice.say("Proxies", "No choice of columns to mark or drop mends that, so a run will be refused.")
            break
        advice.say("Proxies", *_ranking(search, remedy))
        _mark(advice, remedy.marked)
        advice.identifiers |= dict.fromkeys(remedy.dropped, "it gives a marked value back")
    else:
        reference = _reference(table, advice)
    if problems := small_strata(reference):
        advice.is_sound = False
        advice.say("Strata", *problems)
    return reference


def _reference(table: pa.Table, advice: Advice) -> Reference:
    reasons = reason_columns(table.column_names)
    dropped = [
        column for name in advice.identifiers if name != advice.unit for column in (name, reasons.get(name)) if column
    ]
    source = table.drop_columns(list(dict.fromkeys(dropped)))
    marking = build_marking(source, advice.marking, advice.weight, advice.unit)
    return sampled(Reference(source, Streams.derive(0, b"adviser"), marking))


def _mark(advice: Advice, names: Sequence[str]) -> None:
    advice.marking = advice.marking.model_copy(update={"marked": list(dict.fromkeys([*advice.marking.marked, *names]))})


def _ranking(search: ProxySearch, remedy: Remedy) -> Iterator[str]:
    """A table of the columns to move, the most telling first."""
    moved, free = [*remedy.marked, *remedy.dropped], search.marking.free
    variables = list(dict.fromkeys(problem.variable for problem in search.found[1]))
    width = max(map(len, [*moved, "column"]))
    yield f"  {'column':<{width}}  choice  score after  score alone"
    for at, name in enumerate(moved):
        if at < _RANKED or at == len(moved) - 1:
            left, alone = (
                search.score(variables, known) for known in ([n for n in free if n not in moved[: at + 1]], [name])
            )
            yield f"  {name:<{width}}  {'mark' if name in remedy.marked else 'drop':<6}  {left:<11.2f}  {alone:.2f}"
        elif at == _RANKED:
            yield f"  and {len(moved) - _RANKED - 1} more, in the config"
    yield (
        "'score after' is what the free columns still tell once that one and those above it are marked or dropped. "
        "'score alone' is what it tells by itself. To list it under marking.given lowers no score, and publishes that."
    )
    if remedy.marked:
        yield f"What is marked too keeps its relation to {quoted(search.marking.marked)}, and loses that to the rest."


def _describe(reference: Reference, advice: Advice) -> None:
    marking = reference.require_marking()
    advice.design = {role: name for role, name in advice.design.items() if name in marking.free}
    if marking.skips:
        advice.say("Skip patterns", *(f"{skip}." for skip in marking.skips))
        advice.say(
            "Skip patterns",
            "These hold in the release, which so discloses them. To mask them too, set marking.skips: ignore.",
        )
    source = reference.all_rows.table() if marking.unit else reference.source
    masked = marking.masked(source, reference.streams.generator("trial"))
    _implausible(marking, source, masked, advice)
    for name in (name for group in marking.unit_groups for name in group if kind_of(source.field(name)).is_quantity):
        before, after = (marking.weights(table) @ np.nan_to_num(to_numbers(table[name])) for table in (source, masked))
        if abs(after - before) > _NOTABLE * abs(before):
            advice.say(
                "Households",
                f"'{name}' keeps its total over units. Over their members it moves by about {after / before - 1:+.0%}, "
                "unless the column that has the unit's size is given.",
            )
    for name in advice.marking.marked[:_ANALYSED]:
        distinct = len(np.unique(value_hashes(source[name])))
        if distinct <= _FEW_VALUES:
            advice.analyses.append({"table": [name]})
        elif kind_of(source.field(name)) in (Kind.NUMBER, Kind.INTEGER):
            values = to_numbers(source[name])
            are_years = _YEARS[0] <= np.nanmin(values) and np.nanmax(values) <= _YEARS[1]
            advice.analyses += [{"quantiles": name}] if are_years else [{"total": name}, {"mean": name}]
    advice.say(
        "Disclosure",
        "Recipients are told which columns are marked. With no formula that gives nothing away, "
        "and they need it to know which analyses hold.",
    )


def _implausible(marking: Marking, source: pa.Table, masked: pa.Table, advice: Advice) -> None:
    encoder, design = Encoder(source), {marking.weight, *weight_columns(source), *advice.design.values()}
    free = [name for name in marking.free if name in source.column_names and name not in design]
    found = implausible_pairs(encoder.encode(source), encoder.encode(masked), advice.marking.marked, free)[
        :_IMPLAUSIBLE
    ]

    def written(values: Values) -> str:
        levels, kind = encoder.levels(values.name), source.field(values.name)
        value = (
            from_numbers(np.array([values.value]), kind)[0] if levels is None else levels[int(values.value)]
        ).as_py()
        return f"{values.name} {values.relation} {f'{value:,.6g}' if isinstance(value, float) else value}"

    for pair in found:
        advice.say(
            "Implausible records",
            f"Of the {pair.rows:,} rows with {written(pair.free)}, about {pair.after:,} will have "
            f"{written(pair.marked)}. In the source that is {pair.before:,}.",
        )
    advice.could_be_given = [pair.free.name for pair in found if pair.free.name not in advice.marking.given]
    if advice.could_be_given:
        advice.say(
            "Implausible records",
            "That is what cutting a link means. To keep one that may be public, list its column under marking.given.",
        )
