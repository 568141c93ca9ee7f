"""Notes on what masking leaves in sight by its nature."""

from popmask.core.errors import quoted
from popmask.gate.lookup import Matches
from popmask.gate.reference import Reference


def real_record_notes(free_records: Matches, source_rows: int) -> tuple[str, ...]:
    """What it means that the candidate's free records are the source's own, if they are."""
    if not free_records.singles or free_records.found_unique < 0.25 * free_records.singles:
        return ()
    return (
        f"Masking is not anonymisation: the free records are real, and {free_records.singles / source_rows:.1%} of "
        "them are unique in the source. To hide who is in the data, use the population method, whose rows are new.",
    )


def published_summary_note(reference: Reference) -> list[str]:
    inputs = [name for system in reference.marking.systems for name in system.grids] if reference.marking else []
    note = (
        f"Publish no source summary of {quoted(inputs)}, here or elsewhere: "
        "with the release, a mean and a spread are enough to recover the hidden relation."
    )
    return [note] if inputs else []
