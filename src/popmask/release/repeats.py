"""What the ledger allows a run to do: nothing new, a batch to append, a fresh release, or no release."""

import hashlib
import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from popmask.config import Config
from popmask.ledger.entries import Entry, Ledger, State, batches_of, obstacle
from popmask.ledger.fingerprints import Fingerprints, column_key
from popmask.ledger.overlap import Overlap, overlap, rows_beyond
from popmask.ledger.views import whole_views
from popmask.release import shelf
from popmask.release.history import all_entries
from popmask.release.record import Outcome
from popmask.release.store import Run
from popmask.storage.places import write_text
from popmask.tables.frames import content_hash
from popmask.tables.kinds import plain


class Plan(BaseModel):
    """What publication needs to know of the comparison."""

    request: str
    lineage: str
    extends: str | None = None
    compared: list[str] = []
    """Runs."""
    shares_rows_with: list[str] = []


@dataclass(frozen=True)
class Stop:
    outcome: Outcome
    reason: str
    entry: Entry | None = None


def plan_of(run: Run) -> Plan:
    return Plan.model_validate_json((run.work / "plan.json").read_bytes())


def is_fingerprinted(config: Config) -> bool:
    """A generator with a fresh seed never draws the same sample twice."""
    return isinstance(config.data.source, str) or config.seed is not None


def fingerprints_of(run: Run) -> tuple[Fingerprints, Fingerprints | None]:
    """Of the rows to protect and, when those are a batch, of the whole source."""
    rows = Fingerprints.of(run.table("cells"), run.store.ledger.key)
    return (rows, None) if (is_new := run.batch()) is None else (rows.rows(is_new), rows)


def make_plan(run: Run) -> tuple[Stop | None, list[str]]:
    """Why the run should end here, if it should, and warnings. For an append, the new rows are set aside."""
    run.widen()
    config, source, ledger = run.config(), run.table("source"), run.store.ledger
    rows = Fingerprints.of(run.table("cells"), ledger.key)
    plan = Plan(request=ledger.digest(_request(run, source, rows)), lineage=ledger.digest(_lineage(config)))
    with run.store.ledger_locked():
        entries = all_entries(run.store)
        own = [entry for entry in entries if entry.name == config.name]
        public = [e for e in own if e.state is State.PUBLISHED and shelf.is_whole(run.releases / e.version)]
        latest = public[-1] if public else None
        stop, hindrance, warnings = _as_before(plan, own, latest, entries), None, list[str]()
        if stop is None and latest and config.refresh == "append":
            is_new = _new_rows(ledger, batches_of(latest, entries), rows)
            hindrance = _hindrance(config, plan, latest, source, is_new)
            if is_new is not None and hindrance is None:
                stop = _too_few(config, latest, int(is_new.sum()))
                if stop is None:
                    _set_aside(run, latest, is_new)
                    plan.extends, rows = latest.version, rows.rows(is_new)
        if stop is None and is_fingerprinted(config):
            stop, warnings = _judge(config, plan, compare(run, plan, rows, entries), hindrance)
    if unknown := sum(entry.run is None for entry in entries):
        warnings.append(
            f"{unknown:,} version(s) in this store are older than its ledger, which cannot tell whether they came from "
            "these rows. Make sure that they did not."
        )
    write_text(run.work / "plan.json", plan.model_dump_json())
    return stop, warnings


def compare(run: Run, plan: Plan, rows: Fingerprints, entries: list[Entry]) -> list[tuple[Entry, Overlap]]:
    """With each entry that the plan has not met yet. Call it under the ledger's lock."""
    ledger, found = run.store.ledger, []
    for entry in entries:
        if entry.run and entry.key_check and entry.run not in (run.id, *plan.compared):
            is_remainder = plan.extends is not None and entry.name == run.name
            found.append((entry, shared := overlap(ledger.views(entry), rows, is_remainder=is_remainder)))
            plan.compared.append(entry.run)
            plan.shares_rows_with += [entry.run] * bool(shared.evidence)
    return found


def _lineage(config: Config) -> str:
    """Defaults are left out here and below, so that a key added in a later popmask changes nothing."""
    data = config.data.model_dump(mode="json", exclude_defaults=True, exclude={"source", "target", "keep"})
    return json.dumps([data, config.marking and config.marking.model_dump(exclude_defaults=True)], sort_keys=True)


def _request(run: Run, source: pa.Table, rows: Fingerprints) -> str:
    config = run.config()
    target = config.data.target
    publish = config.publish.model_dump(exclude_defaults=True, exclude={"approval", "allow_repeats"})
    parts = [
        hashlib.sha256(np.sort(rows.over(map(column_key, source.column_names))).tobytes()).hexdigest(),
        content_hash(run.table("target")).hex() if isinstance(target, str) else target and target.rehearse,
        [[method.name, method.model_dump(exclude_defaults=True)] for method in config.methods],
        [_lineage(config), config.rows, config.seed, config.gate.model_dump(exclude_defaults=True), publish],
    ]
    return json.dumps(parts, sort_keys=True)


def _as_before(plan: Plan, own: list[Entry], latest: Entry | None, entries: list[Entry]) -> Stop | None:
    if latest and latest.request == plan.request:
        return Stop(Outcome.UNCHANGED, f"the input and config are those of version {latest.version}", latest)
    for entry in (entry for entry in own if entry.request == plan.request):
        if entry.state is State.HELD and not obstacle(entry, entries):
            return Stop(Outcome.HELD, f"run {entry.run}, on the same input and config, awaits approval", entry)
        if entry.state is State.WITHDRAWN:
            return Stop(Outcome.REFUSED, f"the input and config are those of {entry.title}, which was withdrawn")
    return None


def _new_rows(ledger: Ledger, batches: list[Entry], rows: Fingerprints) -> np.ndarray | None:
    """By every column of the file if possible, since those tell equal rows apart, or else by the released ones."""
    if not all(entry.key_check for entry in batches):
        return None
    views = [whole_views(ledger.views(entry)) for entry in batches]
    by_file = rows_beyond([each[0] for each in views], rows)
    return by_file if by_file is not None else rows_beyond([each[-1] for each in views], rows)


def _hindrance(config: Config, plan: Plan, latest: Entry, source: pa.Table, is_new: np.ndarray | None) -> str | None:
    """Why new rows cannot be appended to the latest version."""
    if latest.lineage != plan.lineage or set(latest.columns) != set(source.column_names) or not latest.batch_sha256:
        return "the columns, the data section or the marking have changed"
    if is_new is None:
        return "some of the earlier rows have been changed or removed"
    named = config.publish.method
    if not any(m.name == latest.method and named in (None, label) for label, m in config.candidates.items()):
        return f"the earlier rows were made by {latest.method}, which this run would not publish"
    if config.data.unit:
        units = plain(source[config.data.unit])
        if pc.any(pc.is_in(units.filter(is_new), pc.unique(units.filter(~is_new)))).as_py():
            return "some new rows belong to a unit that was released"
    return None


def _too_few(config: Config, latest: Entry, count: int) -> Stop | None:
    if not count:
        return Stop(Outcome.UNCHANGED, f"there are no new rows since version {latest.version}", latest)
    if count < config.min_new_rows:
        reason = f"{count:,} row(s) are new since version {latest.version}, and a batch needs {config.min_new_rows:,}"
        return Stop(Outcome.WAITING, reason, latest)
    return None


def _set_aside(run: Run, latest: Entry, is_new: np.ndarray) -> None:
    """One method makes every batch, and draws as many rows for each source row as it did before."""
    config = run.config()
    labels = [label for label, method in config.candidates.items() if method.name == latest.method]
    rows = max(round(latest.rows * int(is_new.sum()) / latest.source_rows), 1)
    run.narrow(is_new, config.overridden(labels, rows))


def _judge(
    config: Config, plan: Plan, found: list[tuple[Entry, Overlap]], hindrance: str | None
) -> tuple[Stop | None, list[str]]:
    released = [(entry, shared) for entry, shared in found if entry.is_released]
    warnings = [
        f"{shared.equal_rows:,} source row(s) equal rows behind {entry.title}, which is about what chance gives. "
        "An identifier column in the file would settle it."
        for entry, shared in released
        if shared.equal_rows and not shared.evidence and not (plan.extends and entry.name == config.name)
    ]
    repeats = [(entry, shared) for entry, shared in released if shared.evidence]
    if not repeats:
        return None, warnings
    entry, shared = max(reversed(repeats), key=lambda repeat: repeat[1].equal_rows)
    finding = f"the source {shared.evidence} that of {entry.title}"
    if config.publish.allow_repeats:
        return None, [
            *warnings,
            f"As publish.allow_repeats accepts, {finding}. Comparing the two can undo the masking.",
        ]
    remedy = "To accept that risk, set publish: {allow_repeats: true}, or give mask --allow-repeats"
    if hindrance:
        remedy = f"Appending is not possible, because {hindrance}. {remedy}"
    elif (entry.name, entry.lineage) == (config.name, plan.lineage) and config.refresh != "append" and config.marking:
        remedy = f"If the table has only grown, set refresh: append. {remedy}"
    return Stop(Outcome.REFUSED, f"{finding}, and comparing two releases can give rows away. {remedy}"), warnings
