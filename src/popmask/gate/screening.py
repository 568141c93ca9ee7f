"""What is asked of a source before any method runs, by a run and by the Python functions alike."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from popmask.core.errors import InputError, RefusedError, quoted
from popmask.gate import policy
from popmask.gate.advice import plain_names
from popmask.gate.overrides import Overrides, config_line
from popmask.gate.proxies import check_proxies
from popmask.gate.reference import Reference
from popmask.gate.strata import check_thin_strata
from popmask.gate.verdict import Check, Status, Verdict, not_applicable
from popmask.gate.wording import WAIVED
from popmask.marking.learning import rules_on_marked, studied_rows
from popmask.marking.marking import Marking
from popmask.marking.pairing import is_constant_within
from popmask.metrics.identifiers import counts_members, counts_survive, identifier_columns, repeats_in_clusters
from popmask.metrics.roles import household_columns, is_called_a_household, weight_columns
from popmask.tables.encode import Encoder
from popmask.tables.hashes import MISSING, value_hashes
from popmask.tables.parts import Parts

_IDENTIFIER_ROWS = 2_000_000


def screen(reference: Reference, dropped: pa.Table) -> list[Check]:
    """The checks on a marked source. `dropped` has the identifiers of its first rows, in any coding."""
    require_variation(reference)
    marking = reference.require_marking()
    suspects = identifiers_in(reference.all_rows, marking.unit)
    refused = [name for name in suspects if name not in reference.overrides.keep]
    clusters, unnamed = check_clusters(reference, dropped, suspects), unnamed_design(reference, dropped, suspects)
    others = {name: reason for name, reason in suspects.items() if name not in unnamed.values()}
    checks = [
        check_identifiers(others, reference.overrides, marking),
        check_design(unnamed, reference.overrides),
        clusters,
    ]
    # Until the unit is named, whatever else a household shares would seem to give its value back.
    if clusters.status is not Status.FAILED and "unit" not in unnamed:
        checks.append(check_proxies(reference, refused))
    thin = check_thin_strata(reference)
    if thin is not None:
        checks.append(thin)
    if Verdict.of(checks).status is not Status.FAILED:
        require_no_rule_on_marked(reference)
    return checks


def require_passed(checks: Sequence[Check], *remarks: str) -> None:
    if failed := [check.summary for check in checks if check.status is Status.FAILED]:
        raise RefusedError(" ".join([*failed, *remarks]))


def unnamed_design(reference: Reference, dropped: pa.Table, suspects: Collection[str]) -> dict[str, str]:
    """The column that looks like the survey's weight, and like its household, where the holder has named none."""
    marking, rows = reference.require_marking(), reference.all_rows.head(policy.SAMPLE_ROWS)
    ordinary = {*reference.overrides.keep, *(name for name in rows.column_names if name not in marking.free)}
    ordinary |= {*marking.spec.within, *marking.spec.given}
    found = {"weight": [] if marking.weight else [name for name in weight_columns(rows) if name not in ordinary]}
    if not marking.unit:
        named = [name for name in rows.column_names if name in suspects or is_called_a_household(name)]
        hashes = {name: value_hashes(rows[name]) for name in named if name not in ordinary}
        # Once its number is dropped, a household matters only to a marked value that its members share.
        marked = [value_hashes(column) for column in marking.forward(rows).select(marking.marked).columns]
        for name in dropped.column_names:
            codes = value_hashes(dropped[name][: len(rows)])
            if any(is_constant_within(pd.factorize(codes)[0], values) for values in marked):
                hashes[name] = codes
        found["unit"] = household_columns(hashes, [*suspects, *dropped.column_names])
    return {role: names[0] for role, names in found.items() if names}


def check_design(unnamed: Mapping[str, str], overrides: Overrides) -> Check:
    harms = {
        "weight": "a survey weight, and weighted totals would be wrong",
        "unit": "the number of a household or other unit, whose members would be torn apart",
    }
    sentences = [
        f"'{name}' looks like {harms[role]}. Name it with {overrides.line(role, name)}"
        + f", or say that it is an ordinary column with {overrides.keeping([name])}"
        * (name not in overrides.identifiers)
        + "."
        for role, name in unnamed.items()
    ]
    summary = " ".join(sentences) or "No survey weight or household is left unnamed."
    advice = f"State the role with {config_line(data=dict(unnamed))}."
    ordinary = [name for name in unnamed.values() if name not in overrides.identifiers]
    if ordinary:
        advice += f" For ordinary columns, write {config_line(data=overrides.data(keeping=ordinary))} instead."
    return Check(
        name="design",
        status=policy.status_of(failed=bool(unnamed)),
        summary=summary,
        columns=tuple(unnamed.values()),
        advice=advice,
    )


def require_no_rule_on_marked(reference: Reference) -> None:
    """Refuse to mask a variable that decides to whom another applies, without that other."""
    marking, overrides = reference.require_marking(), reference.overrides
    if marking.spec.skips == "ignore" or reference.limits.allow_proxies:
        return
    rules = rules_on_marked(marking, studied_rows(marking, reference.all_rows))
    if rules:
        followers = list(dict.fromkeys(rule.variable for rule, _ in rules))
        together = list(
            dict.fromkeys([*marking.spec.marked, *(name for _, names in rules for name in names), *followers])
        )
        raise InputError(
            f"The marked {quoted(rules[0][1])} decides who has a value of {quoted(followers)}, so masking would make "
            f"impossible records. Mask them together with {overrides.line('marked', together)}, or accept that with "
            f"{overrides.line('skips', 'ignore')}."
        )


def identifiers_in(source: Parts, unit: str | None = None) -> dict[str, str]:
    """The columns that look like identifiers, each with the reason. A unit gets new numbers, so it is none."""
    found = identifier_columns(source.stretches(_IDENTIFIER_ROWS))
    return {name: reason for name, reason in found.items() if name != unit}


def check_identifiers(suspects: Mapping[str, str], overrides: Overrides, marking: Marking | None = None) -> Check:
    found = [name for name in suspects if name not in overrides.keep]
    summary = "No column looks like an identifier" + f", other than {quoted(suspects)}" * bool(suspects) + "."
    advice = ""
    if found:
        listed = "; ".join(f"'{name}' looks like an identifier: {suspects[name]}" for name in found)
        needed = [name for name in found if marking and (name not in marking.free or name == marking.weight)]
        spare = [name for name in found if name not in needed]
        remedies = [f"Drop with {overrides.dropping(spare)}, or release with {overrides.keeping(found)}."] * bool(spare)
        remedies += [f"The masking needs {quoted(needed)}: release with {overrides.keeping(needed)}."] * bool(needed)
        summary = " ".join([f"{listed}.", *remedies])
        advice = _for_identifiers(overrides, spare, needed)
    status = policy.status_of(failed=bool(found))
    return Check(name="identifiers", status=status, summary=summary, columns=tuple(found), advice=advice)


def _for_identifiers(overrides: Overrides, spare: Sequence[str], needed: Sequence[str]) -> str:
    line = config_line(data=overrides.data(dropping=spare, keeping=needed))
    if needed:
        dropped = f" and drop {quoted(spare)}" * bool(spare)
        return f"The masking needs {quoted(needed)}. If that identifies no one, release it{dropped} with {line}."
    kept = config_line(data=overrides.data(keeping=spare))
    return f"Drop {quoted(spare)} with {line}. Only what identifies no one may be released, with {kept}."


def check_clusters(
    reference: Reference, dropped: pa.Table, suspects: Collection[str], released: pa.Table | None = None
) -> Check:
    """Check that no household's value is masked row by row. Another tool's release is asked whether it was.

    The unit is never assumed: a release by units shows which rows belong together, which only the holder may allow.
    """
    marking, overrides = reference.require_marking(), reference.overrides
    rows = reference.all_rows.head(policy.SAMPLE_ROWS)
    variables = marking.forward(rows)
    table = Encoder(variables).encode(variables)
    clusters = {name: value_hashes(dropped[name][: len(rows)]) for name in dropped.column_names}
    clusters |= {name: value_hashes(rows[name]) for name in suspects}
    clusters = {name: codes for name, codes in clusters.items() if name not in (*marking.marked, marking.unit)}
    by_row = [name for group in marking.groups[1:] if group not in marking.unit_groups for name in group]
    units = {name: unit for name in by_row for unit in clusters if counts_members(table.column(name), clusters[unit])}
    free = table.select(marking.free)
    clustered = [name for name in by_row if name in units or repeats_in_clusters(table.column(name), free)]
    if clustered and released is not None:
        masked = marking.forward(released)
        clustered = [name for name in clustered if counts_survive(variables[name], masked[name])]
    if not clustered:
        return Check(name="clusters", status=Status.PASSED, summary="No value's count tells the size of a household.")
    problem = (
        f"{quoted(clustered)} repeats in clusters, as a household's value does. "
        "How often a value occurs then tells the cluster's size, even after masking."
    )
    if reference.limits.allow_proxies:
        return not_applicable("clusters", WAIVED).model_copy(update={"notes": (problem,)})
    advice = ""
    if units:
        unit = next(iter(units.values()))
        remedy = f"Mask it once for each with {overrides.line('unit', unit)}"
        advice = f"Mask it once for each cluster with {config_line(data={'unit': unit})}."
    elif marking.unit:
        remedy = f"Make it the same for every member of a '{marking.unit}'"
        advice = f"{remedy} in the source."
    else:
        remedy = f"Add a column that names the clusters, and give it as {overrides.line('unit', 'COLUMN')}"
    summary = f"{problem} {remedy}, or accept it with {overrides.line('allow_proxies', True)}."
    return Check(
        name="clusters", status=Status.FAILED, summary=summary, columns=plain_names(clustered, marking), advice=advice
    )


def require_variation(reference: Reference) -> None:
    """Refuse a marking whose marked or free variables never vary, since masking would then hide nothing."""
    marking = reference.require_marking()
    constant = _constant(marking, reference.source)
    if constant and reference.whole is not None:
        firsts = pa.concat_tables(reference.whole.map(partial(_first_of_each_value, marking, list(constant))))
        constant = _constant(marking, firsts)
    if unvarying := [name for name in marking.marked if name in constant]:
        state = "is empty" if constant[unvarying[0]] else "has one value"
        raise InputError(
            f"marked: '{unvarying[0]}' {state} in every row, so masking it would hide nothing. "
            "Check its name and how it was read, or drop it."
        )
    if constant.keys() >= set(marking.free) and len(marking.groups) == 2:
        raise InputError("No free column varies, so masking would only put the real rows in another order.")


def _constant(marking: Marking, table: pa.Table) -> dict[str, bool]:
    """The variables that never vary, each with whether it is empty."""
    variables = marking.forward(table)
    hashes = {name: value_hashes(variables[name]) for name in variables.column_names}
    return {name: bool(column[0] == MISSING) for name, column in hashes.items() if (column == column[0]).all()}


def _first_of_each_value(marking: Marking, names: list[str], part: pa.Table) -> pa.Table:
    variables = marking.forward(part)
    hashes = (value_hashes(variables[name]) for name in names)
    return part.take([0, *(np.argmax(column != column[0]) for column in hashes)])
