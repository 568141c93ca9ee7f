"""The commands that act on what has been staged or published: releases, approve and reproduce."""

from pathlib import Path

from popmask.cli.output import Output
from popmask.core.errors import InputError, RefusedError, suggestion
from popmask.core.storage.locations import location_of
from popmask.release import history
from popmask.release.ledger.entries import Act
from popmask.release.ledger.spending import Charge, Spending
from popmask.release.links import download_links
from popmask.release.provenance import NOT_KEPT
from popmask.release.review import approve, find_run, reject, store_holding
from popmask.release.store import Store
from popmask.tables.files import absolute, file_name


def list_releases(name: str | None, out: str, output: Output) -> None:
    store = Store.at(out)
    lines = history.history(store)
    charges = Spending(store.ledger).charges()
    tiers = {charge.release for charge in charges if charge.name == name}
    names = {line.name for line in lines} | {charge.name for charge in charges}
    if name and name not in names:
        raise InputError(f"There is no release '{name}'. {suggestion(name, sorted(names)) if names else ''}".strip())
    lines = [line for line in lines if name in (None, line.name) or line.name in tiers]
    output.facts["releases"] = [line.model_dump(mode="json") for line in lines]
    table = [["name", "edition", "version", "state", "method", "rows", ""], *map(_cells, lines)]
    if not any(line.edition for line in lines):
        table = [[name, *rest] for name, _, *rest in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    text = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
    output.say(*text if lines else ["Nothing has been published."])
    _list_spending([charge for charge in charges if name in (None, charge.name, charge.release)], output)


def _list_spending(charges: list[Charge], output: Output) -> None:
    if charges:
        output.facts["spending"] = [
            charge.model_dump(mode="json", exclude={"key_check", "spellings"}) for charge in charges
        ]
        output.say("", "Privacy budget spent, whether or not the run was published:")
    for name in dict.fromkeys(charge.name for charge in charges):
        spent = [charge for charge in charges if charge.name == name]
        epsilon, delta = sum(charge.epsilon for charge in spent), sum(charge.delta for charge in spent)
        output.say(f"{name}: epsilon {epsilon:g} and delta {delta:g} in {len(spent):,} run(s)")


def _cells(line: history.Line) -> list[str]:
    state = "replaced" if line.replaced_by and line.state == "published" else line.state
    return [line.name, line.edition or "", line.version, state, line.method, f"{line.rows:,}", _remarks(line)]


def _remarks(line: history.Line) -> str:
    remarks = [f"{'reissues' if line.is_reissue else 'adds to'} {line.extends}"] if line.extends else []
    remarks += [f"replaces {line.replaces} ({line.erratum})"] * bool(line.replaces and not line.is_reissue)
    remarks += [f"replaced by {line.replaced_by}"] * bool(line.replaced_by)
    if line.source:
        remarks.append(f"from {file_name(line.source.location)}")
    elif not line.provenance and line.state in ("published", "withdrawn"):
        remarks.append(NOT_KEPT)
    if line.shares_rows_with:
        more = len(line.shares_rows_with) - 1
        remarks.append(f"shares rows with {line.shares_rows_with[-1]}" + f" and {more:,} more" * bool(more))
    if line.state in ("held", "superseded", "interrupted"):
        remarks.append(f"run {line.run}")
    acts = line.approval, line.rejection, line.withdrawal, line.write_off
    for verb, act in zip(("approved", "rejected", "withdrawn", "fingerprints written off"), acts, strict=True):
        if act:
            remarks.append(f"{verb} by {act.by} on {act.at:%Y-%m-%d}" + f" ({act.reason})" * bool(act.reason))
    return "; ".join(remarks)


def _named(store: Store, name: str | None, version: str) -> tuple[str, str]:
    """From NAME and VERSION, NAME/VERSION, or a version that only one release has."""
    if "/" in version.strip("/"):
        name, version = version.strip("/").split("/")[-2:]
    if name is not None:
        return name, version
    owners = [line.name for line in history.history(store) if line.version == version]
    if not owners:
        raise InputError(f"There is no version '{version}'. 'popmask releases' lists them.")
    if len(owners) > 1:
        raise InputError(f"More than one release has that version. Write {owners[0]}/{version}, for instance.")
    return owners[0], version


def reinstate(name: str | None, version: str, out: str, output: Output) -> None:
    store = Store.at(out)
    entry = history.reinstate(store, *_named(store, name, version))
    output.facts |= {"name": entry.name, "reinstated": entry.version}
    output.say(f"{entry.title} is published again.")


def withdraw(name: str | None, version: str, out: str, act: Act, output: Output) -> None:
    store = Store.at(out)
    entry, holding = history.withdraw(store, *_named(store, name, version), act)
    output.facts |= {
        "name": entry.name,
        "withdrawn": entry.version,
        "also_withdrawn": [later.version for later in holding],
    }
    output.say(
        f"Withdrew {entry.title}. Its files are in {store.private / entry.name / 'withdrawn'}.",
        *(f"Withdrew {later.title} too, which holds its rows." for later in holding),
        "Copies that were downloaded remain, so the ledger still counts its rows as released.",
    )
    store.require_private()  # last, since a withdrawal cannot wait for it


def start_new_ledger(name: str | None, out: str, act: Act, output: Output) -> None:
    if name is not None:
        raise InputError("A ledger serves the whole store, so give --new-ledger no NAME.")
    unknown = [entry.title for entry in history.start_new_ledger(Store.at(out), act)]
    output.facts["written_off"] = unknown
    output.say(
        "Started a new ledger from what was left. Released rows and spent budget that were lost no longer count.",
        *(f"Nothing will stop a second release of the rows of {title}." for title in unknown),
    )


def review(text: str, out: str, act: Act, is_rejected: bool, output: Output) -> None:
    run = find_run(store_holding(text, out), text)
    entry = (reject if is_rejected else approve)(run, act)
    output.facts |= {"name": entry.name, "run": run.id, "by": act.by, "outcome": run.record().outcome}
    if is_rejected:
        output.say(f"Rejected run {run.id}. Nothing was published.")
        return
    folder = run.releases / entry.version
    output.facts |= {"version": entry.version, "release": folder, "links": download_links(folder)}
    output.say(f"Published {entry.title}, approved by {(entry.approval or act).by}.", f"Release: {folder}")


def reproduce(folder: str, out: str, source: str | None, output: Output) -> None:
    from popmask.release import reproduction

    output.progress("Making the rows again")
    made = reproduction.reproduce(location_of(folder), Store.at(out), source and absolute(source, Path.cwd()))
    found, changes = made.differences, made.software_changes
    output.facts |= {"name": made.entry.name, "version": made.entry.version, "reproduced": not found}
    output.facts |= {"differences": found, "software_changes": changes, "rows_file": made.file}
    output.say(
        *found or [f"{made.entry.title} is reproduced: all {made.entry.rows:,} rows are the same."],
        *(f"Since it was made, {change}." for change in changes),
        f"Rows made again: {made.file}",
    )
    if found:
        raise RefusedError(f"{made.entry.title} is not reproduced.")


def act_of(by: str | None, reason: str | None) -> Act:
    return Act(by=by.strip(), reason=reason) if by and by.strip() else Act(reason=reason)
