"""The private report's sentences and figures, from records that are made by hand."""

import re
from datetime import UTC, datetime

import pytest

from popmask.core.sections import validated
from popmask.gate.verdict import Check, Verdict, not_applicable
from popmask.gate.wording import WAIVED
from popmask.release.briefing import Briefing
from popmask.release.decision import decision, said_once
from popmask.release.ledger.entries import Act
from popmask.release.record import CandidateRecord, RunRecord
from popmask.release.reports import private_report
from popmask.release.review import with_decision
from popmask.release.rounding import figure, setting, with_figures_rounded
from popmask.release.tiers import RunConfig

MASKING = {"name": "n", "data": {"source": "n.csv"}, "marking": {"marked": "pay"}}
CONFIG = validated(RunConfig, MASKING)


def candidate(label="swap", **statuses):
    checks = [Check(name=name, status=status, summary="") for name, status in ({"schema": "passed"} | statuses).items()]
    return CandidateRecord(label=label, method=label, rows=9, error=0.1, verdict=Verdict.of(checks), publishable=True)


def record(*candidates, **keys):
    return RunRecord(name="n", run="r", started=datetime.now(UTC), candidates=list(candidates), **keys)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        *[(5.6e-17, "0"), (0.00003, "near 0"), (0.000264, "0.00026"), (-0.0996, "-0.10"), (0.9961, "0.996")],
        *[(0.99996, "1.00"), (74.072, "74.1"), (12345.6, "12,300"), (12345, "12,345"), (None, "\N{EN DASH}")],
    ],
)
def test_a_measure_has_two_or_three_figures_and_a_count_all(value, shown):
    assert figure(value) == shown


def test_a_stored_sentence_is_rounded_but_for_its_names_cells_and_limits():
    exact = "'x1.2345' is 250.001, `a: 0.12345`, must be at most 0.12345, v1.2.3456, 1,234 rows, 0.25"
    rule = "Structure kept in 'a': it is 0.00001 * b + 1.2345."
    assert (with_figures_rounded(exact), with_figures_rounded(rule)) == (exact, rule)
    rounded = with_figures_rounded("The source's 0.000, 5.6e-17, 38.34% and 1,234.5, at delta 1e-09.")
    assert rounded == "The source's about 0, 0, 38.3% and 1,230, at delta 10⁻⁹."
    assert (setting(0.125), setting(2.5e-6)) == ("0.125", "2.5 \N{MULTIPLICATION SIGN} 10⁻⁶")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"outcome": "published", "published": "swap"}, "n was published: swap passed every check"),
        ({"outcome": "held", "chosen": "swap", "awaiting": "r"}, "n was held for review: swap passed"),
        ({"outcome": "held", "awaiting": "q"}, "Nothing new was published: run q,"),
        ({"would_be": "held", "chosen": "swap", "remark": "swap passed the gate"}, "a real run would hold it"),
        ({"would_be": "refused", "chosen": "swap", "remark": "it repeats. Set a key"}, "be refused: it repeats."),
        ({"would_be": "unchanged", "chosen": "swap", "remark": "it is v"}, "would publish nothing new: it is v."),
        ({"outcome": "unchanged", "version": "v", "remark": "it is v. More"}, "Nothing new was published: it is v."),
        ({"outcome": "refused", "refusal": "it repeats. Set a key"}, "Nothing was published: it repeats."),
    ],
)
def test_the_decision_is_one_sentence(keys, words):
    sentence = decision(record(candidate(), **keys))
    assert (words in sentence, ". " in sentence) == (True, False)


@pytest.mark.parametrize("status", ["passed", "inconclusive", "failed", "not applicable"])
def test_only_a_check_that_passed_reassures(status):
    briefing = Briefing(record(candidate(independence=status, marginals=status)), CONFIG)
    protected, kept, at_risk = map(" ".join, (briefing.protected, briefing.kept, briefing.at_risk))
    assert ("No dependence" in protected, "Kept," in kept) == (status == "passed",) * 2
    assert ("A check" in at_risk, "A check" in kept) == (status in ("inconclusive", "failed"),) * 2


@pytest.mark.parametrize("chosen", ["swap", None], ids=["new rows", "a reissue"])
@pytest.mark.parametrize(("outcome", "step"), [("published", "--withdraw v"), ("rejected", "were discarded")])
def test_after_a_review_nothing_awaits_a_decision(chosen, outcome, step):
    held = record(*[candidate()] * bool(chosen), outcome="held", chosen=chosen, remark="it awaits approval")
    report, waiting = private_report(held, CONFIG, {}, 0), r"held|await|until you decide|popmask approve|release/"
    reviewed = RunRecord.model_validate(dict(held) | {"outcome": outcome, "version": "v", "review": Act(by="<b>")})
    decided = with_decision(report, reviewed)
    assert re.search(waiting, report)
    assert (re.findall(waiting, decided), step in decided, "by &lt;b&gt;" in decided) == ([], True, True)
    assert with_decision(decided, reviewed) == decided


def test_neither_a_waiver_nor_an_open_check_is_called_a_pass():
    screening = Verdict.of([not_applicable("proxies", WAIVED)])
    report = private_report(record(candidate(), published="swap", screening=screening), CONFIG, {}, 0)
    assert re.search(r'<header class="inconclusive">\s*<h1>[^<]*waives the check on proxies', report)
    assert "every check" not in report
    assert "passed" not in candidate(independence="inconclusive").passage


def test_a_revision_shows_its_edition_and_erratum():
    keys = {"publish": {"edition": "2019"}, "revision": {"version": "v1", "reason": "<i>Ages"}}
    report = private_report(record(candidate(), published="swap"), validated(RunConfig, MASKING | keys), {}, 0)
    assert all(words in report for words in ("<dd>2019</dd>", "replace version v1", "&lt;i&gt;Ages"))


def test_notes_that_differ_only_in_candidate_and_figures_are_said_once():
    run = record(candidate("gan"), candidate("hybrid"), candidate("transport"), chosen="hybrid")
    notes = ["gan found 'x1' in 4 fits.", "hybrid found 'x1' in 5 fits.", "transport found 'x2' in 5 fits."]
    others = ["4 rows lack it.", "5 rows lack it."]
    assert said_once(notes + others, run) == [f"{notes[1]} Much the same holds for gan.", notes[2], *others]
