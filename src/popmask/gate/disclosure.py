"""Checks on what no masking can hide: identifiers, proxies, and the free records themselves."""

from collections.abc import Collection

import numpy as np

from popmask.errors import quoted
from popmask.gate import policy
from popmask.gate.lookup import Matches
from popmask.gate.reference import Reference
from popmask.gate.verdict import Check
from popmask.marking.pairing import first_rows
from popmask.metrics.arithmetic import shared_combination
from popmask.metrics.identifiers import identifier_columns
from popmask.metrics.proxies import DETERMINED, Proxy, find_proxy
from popmask.metrics.trees import rows_for_trees
from popmask.tables.encode import Encoder
from popmask.tables.parts import Parts

_PROXY_ROWS = 10_000
_IDENTIFIER_ROWS = 2_000_000


def identifiers_in(source: Parts) -> dict[str, str]:
    return identifier_columns(source.stretches(_IDENTIFIER_ROWS))


def check_identifiers(source: Parts, kept: Collection[str]) -> Check:
    found = {name: reason for name, reason in identifiers_in(source).items() if name not in kept}
    summary = "No column looks like an identifier."
    if found:
        listed = "; ".join(f"'{name}' looks like an identifier: {reason}" for name, reason in found.items())
        summary = f"{listed}. Drop with data.identifiers (--identifiers), or release with data.keep (--keep)."
    return Check(name="identifiers", status=policy.status_of(failed=bool(found)), summary=summary)


def check_proxies(reference: Reference) -> Check:
    marking = reference.require_marking()
    rng, source = reference.streams.generator("gate", "proxies"), reference.source
    rows = rng.permutation(source.num_rows)
    if marking.unit:
        # One member of each unit, or a model would "predict" a unit's value from having seen a fellow member.
        rows = rows[np.sort(first_rows(marking.units(source)[rows]))]
    count = rows_for_trees(_PROXY_ROWS, source.num_columns)
    variables = marking.forward(source).take(rows[:count])
    table = Encoder(variables).encode(variables)
    searched = [
        (name, other) for group in marking.groups[1:] for other in marking.groups if other != group for name in group
    ]
    proxies = [proxy for name, other in searched if (proxy := find_proxy(name, table, list(other)))]
    complete = [proxy for proxy in proxies if proxy.defeats_masking]
    failed = bool(complete) and not reference.limits.allow_proxies
    notes = [_describe(proxy) for proxy in proxies if not (failed and proxy in complete)]
    if not complete and (key := shared_combination(table.select(marking.marked), table.select(marking.free), 0.995)):
        notes.append(
            f"The marked {quoted(key[0])} and the free {quoted(key[1])} give one and the same quantity, "
            "so a reader can use it to match the groups up again. Move them into one group, or drop one."
        )
    if failed:
        remedy = "Mark or drop those too, or accept it with gate.allow_proxies (--allow-proxies)."
        summary = " ".join([*map(_describe, complete), remedy])
    else:
        summary = "Proxies are allowed by the config." if complete else "The free variables determine no marked one."
    return Check(
        name="proxies",
        status=policy.status_of(failed=failed),
        summary=summary,
        effect=max((proxy.score for proxy in complete), default=None),
        tolerance=DETERMINED,
        details=(f"A random sample of {count:,} rows was searched",) * (len(rows) > count),
        notes=tuple(notes),
    )


def real_record_notes(free_records: Matches, source_rows: int) -> tuple[str, ...]:
    """What it means that the candidate's free records are the source's own, if they are."""
    if not free_records.singles or free_records.found_unique < 0.25 * free_records.singles:
        return ()
    return (
        f"Masking is not anonymisation: the free records are real, and {free_records.singles / source_rows:.1%} of "
        "them are unique in the source. To hide who is in the data, use the population method, whose rows are new.",
    )


def _describe(proxy: Proxy) -> str:
    if not proxy.is_formula:
        return f"{quoted(proxy.given)} gives '{proxy.variable}' away for {proxy.share:.0%} of rows, even after masking."
    extent = f" for {proxy.share:.0%} of rows" * (proxy.share < 0.995)
    return f"'{proxy.variable}' can be recomputed from {quoted(proxy.given)}{extent} (score {proxy.score:.3f})."


def published_summary_note(reference: Reference) -> list[str]:
    inputs = [name for system in reference.marking.systems for name in system.grids] if reference.marking else []
    note = (
        f"Publish no source summary of {quoted(inputs)}, here or elsewhere: "
        "with the release, a mean and a spread are enough to recover the hidden relation."
    )
    return [note] if inputs else []
