"""Which version a run may revise, and which edition it may publish."""

from popmask.core.editions import edition_order
from popmask.core.errors import InputError, suggestion
from popmask.release.ledger.entries import Entry, Request, State
from popmask.release.lineage import current
from popmask.release.tiers import RunConfig


def version_to_revise(config: RunConfig, wanted: str, request: Request, past: list[Entry]) -> Entry:
    """`wanted` is a version, its folder, or its edition. `past` has the entries of the config's name."""
    released, public = [entry for entry in past if entry.is_released], _current(past)
    known = {entry.edition: entry for entry in public if entry.edition} | {entry.version: entry for entry in past}
    if (entry := known.get(text := wanted.rstrip("/").split("/")[-1])) is None:
        hint = suggestion(text, known) if known else "Nothing has been published under that name."
        raise InputError(f"{config.name} has no version '{text}' to revise. {hint}")
    cannot, edition = f"Version {entry.version} cannot be revised", config.publish.edition
    if entry.state is State.WITHDRAWN:
        raise InputError(f"{cannot}: it was withdrawn. 'popmask releases --reinstate' puts it back.")
    if entry.state is not State.PUBLISHED:
        raise InputError(f"{cannot}: it is {entry.state}, and not published.")
    if later := next((other for other in released if other.builds_on == entry.version), None):
        how = "Reinstate and revise" if later.state is State.WITHDRAWN else "Revise"
        raise InputError(f"{cannot}: version {later.version} has its rows, and is newer. {how} that one.")
    is_same_source = entry.request is not None and entry.request.inputs == request.inputs
    if edition == entry.edition:
        if is_same_source:
            raise InputError(f"{cannot}: the source has not changed since, so there is nothing to correct.")
    elif entry.edition and not (edition and is_same_source):
        raise InputError(
            f"{cannot} by this config, since it is of edition {entry.edition}. "
            f'Name its source, and set publish: {{edition: "{entry.edition}"}}.'
        )
    else:
        require_unused(edition, [other for other in public if other is not entry])
        if not entry.edition and any(not other.edition for other in public[public.index(entry) + 1 :]):
            raise InputError(f"With an edition, {entry.version} would become latest ahead of newer ones. Leave it out.")
    return entry


def latest_for(edition: str | None, public: list[Entry]) -> Entry | None:
    """The version that a run is compared with: the newest of its edition, or else of all."""
    return next(reversed(_of_edition(edition, public) or public), None)


def is_of_edition(entry: Entry, edition: str | None) -> bool:
    return edition_order(entry.edition) == edition_order(edition)


def require_unused(edition: str | None, public: list[Entry]) -> None:
    if edition and (taken := _of_edition(edition, public)):
        raise InputError(
            f"Edition {taken[-1].edition} is published already, as version {taken[-1].version}. For a new period, "
            f"change publish.edition. To correct that version, add --revise {taken[-1].version} --reason TEXT."
        )


def _of_edition(edition: str | None, entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if is_of_edition(entry, edition)]


def _current(past: list[Entry]) -> list[Entry]:
    return current(entry for entry in past if entry.state is State.PUBLISHED)
