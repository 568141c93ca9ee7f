"""What became of a run, why, and what to do next. It needs only the run's record, which outlasts the source."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from popmask.gate.verdict import Check, Status
from popmask.release.guidance import listed
from popmask.release.record import CandidateRecord, Outcome, RunRecord

SOURCE = "the source"
_FORECASTS = {Outcome.PUBLISHED: "publish it", Outcome.HELD: "hold it for review"}
_FIGURES = re.compile(r"((?<!\w)'.*?'(?!\w))|\d[\d.,]*")


@dataclass(frozen=True)
class Objection:
    """A failed or inconclusive check, with every candidate for which it means the same."""

    checks: dict[str, Check]
    """By the candidate's label, or `SOURCE`."""

    @property
    def check(self) -> Check:
        return next(iter(self.checks.values()))

    @property
    def title(self) -> str:
        verb = "failed" if self.check.status is Status.FAILED else "inconclusive"
        return f"{_words(self.check.name).capitalize()}: {verb} for {listed(list(self.checks))}"

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for check in self.checks.values() for name in check.columns))


def objections(record: RunRecord) -> list[Objection]:
    """Those to the source, then to the featured candidate, then to the others."""
    candidates = sorted(record.candidates, key=lambda candidate: candidate is not record.featured)
    verdicts = [(SOURCE, record.screening), *((candidate.label, candidate.verdict) for candidate in candidates)]
    alike: dict[tuple[str, ...], dict[str, Check]] = {}
    for label, verdict in verdicts:
        for check in sorted(verdict.checks if verdict is not None else (), key=lambda check: check.status):
            if not check.passed:
                alike.setdefault((check.name, check.meaning, check.remedy), {})[label] = check
    return [Objection(checks) for checks in alike.values()]


def counted_in(checks: Collection[str]) -> str:
    """What a release with these checks consists of. Only rows have a schema to keep."""
    return "rows" if "schema" in checks else "squares" if "squares" in checks else "cells"


def size_of(candidate: CandidateRecord) -> str:
    checks = candidate.verdict.all_checks if candidate.verdict is not None else ()
    tables = f"{len(candidate.tables)} linked tables with " if candidate.tables else ""
    return f"{tables}{candidate.rows or 0:,} {counted_in([check.name for check in checks])}"


def standing(candidate: CandidateRecord, record: RunRecord) -> str:
    """Why the gate let a candidate through."""
    waiver = f"the config waives the check on {listed(record.waived)}, which the source fails"
    if candidate.status == Status.PASSED:
        but = f"its own checks, but {waiver}" if record.waived else "every check that applied"
        return f"{candidate.label} passed {but}"
    also = f", and {waiver}" * bool(record.waived)
    return f"{candidate.label} is independent by construction, but {_words(candidate.objection)}{also}"


def tone(record: RunRecord) -> str:
    """The status whose colour a published run's decision has."""
    return Status.INCONCLUSIVE if record.waived else record.featured.status if record.featured else Status.PASSED


def decision(record: RunRecord) -> str:
    """The outcome as the run ends, in one sentence. `review.with_decision` puts a reviewer's in its place."""
    name, chosen = record.name, record.featured if record.chosen or record.published else None
    if record.would_be is Outcome.REFUSED:
        return f"This was a dry run, and a real run would be refused: {_cause(record)}."
    if record.would_be in _FORECASTS and chosen and record.remark == chosen.passage:
        forecast = _FORECASTS[record.would_be]
        return f"This was a dry run of {name}, and a real run would {forecast}: {standing(chosen, record)}."
    if record.would_be:
        return _first_sentence(record.headline.replace(". A real", ", and a real", 1)) + "."
    if record.refusal:
        return f"Nothing was published: {_cause(record)}."
    if record.is_held:
        why = standing(chosen, record) if chosen else "it has an earlier version's rows, described anew"
        return f"{name} was held for review: {why}."
    if record.awaiting:
        return f"Nothing new was published: run {record.awaiting}, on the same input and config, was held for review."
    if record.published and chosen:
        return f"{name} was published{' with a note' * (tone(record) != Status.PASSED)}: {standing(chosen, record)}."
    return _first_sentence(record.headline) + "."


def next_steps(record: RunRecord) -> Iterator[str]:
    """Sentences, with commands and config lines in backticks."""
    rest = (record.refusal or record.remark or "").partition(". ")[2]
    yield from [f"{rest.rstrip('.')}."] * bool(rest)
    if record.outcome is Outcome.REJECTED:
        yield "Its files were discarded. Mend what the reviewer objected to, and run it again."
    elif record.refusal or record.would_be is Outcome.REFUSED:
        yield from _mending(record, is_told=bool(rest))
    elif record.would_be in _FORECASTS:
        yield "Nothing has left this store. To go ahead, run the same config without `--dry-run`."
    elif record.is_held:
        yield "Read the data sheet that recipients would get. Their files stay in `release/` until you decide."
        yield f"To publish them, approve the run on the review site or with `popmask approve {record.run}`."
        yield "Add `--reject` to discard them. What recipients have downloaded cannot be taken back."
    elif record.awaiting:
        yield f"The decision belongs to run {record.awaiting}. Read its report."
    elif record.outcome is Outcome.PUBLISHED:
        yield f"Give recipients the folder `public/{record.name}/{record.version}`. Its report is their data sheet."
        yield (
            f"If it proves wrong, `popmask releases {record.name} --withdraw {record.version}` stops further "
            "downloads. Copies that were made cannot be taken back."
        )
    elif Outcome.WAITING in (record.outcome, record.would_be):
        yield "Run it again when the source has more new rows."
    else:
        yield f"Nothing: version {record.version} stands." if record.version else "Nothing."


def said_once(notes: Iterable[str], record: RunRecord) -> list[str]:
    """Of notes that differ only in their candidate and their figures, the featured candidate's."""
    names = {name for candidate in record.candidates for name in (candidate.label, candidate.method)}
    alike: dict[tuple[bool, str], dict[str, str]] = {}
    for note in notes:
        subject, rest = re.fullmatch(r"([^ :]*)(.*)", note, re.DOTALL).groups()  # type: ignore[union-attr]
        key = _FIGURES.sub(r"\1", rest) if subject in names else note
        alike.setdefault((subject in names, key), {}).setdefault(subject, note)
    said, featured = [], record.featured and record.featured.label
    for group in alike.values():
        first, *others = sorted(group, key=lambda subject: subject != featured)
        said.append(group[first] + f" Much the same holds for {listed(others)}." * bool(others))
    return said


def _cause(record: RunRecord) -> str:
    considered = [c for c in record.candidates if f"{c.label} {c.objection}" in (record.refusal or "").split("; ")]
    if len(considered) > 1:
        return "no candidate passed the gate"
    if considered:
        return f"{considered[0].label} {_failing(considered[0].objection)}"
    if record.screening is not None and not record.screening.passed:
        return f"{SOURCE} {_failing(record.screening.objection)}"
    return _first_sentence(record.refusal or record.remark or "")


def _mending(record: RunRecord, *, is_told: bool) -> Iterator[str]:
    found = [] if record.chosen else objections(record)
    yield from (f"{c.label} gave no candidate. {c.failure}" for c in record.candidates if c.verdict is None)
    if found:
        yield found[0].check.remedy
        yield "Then run it again." + " The checks below give other remedies." * (
            len({o.check.remedy for o in found}) > 1
        )
    elif not is_told:
        yield "Mend that, and run it again."


def _first_sentence(text: str) -> str:
    return text.partition(". ")[0].rstrip(".")


def _failing(objection: str) -> str:
    return re.sub("^failed", f"failed the check{'s' * (',' in objection)} on", _words(objection))


def _words(names: str) -> str:
    return names.replace("_", " ")
