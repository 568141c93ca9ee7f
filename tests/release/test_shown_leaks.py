"""A leak is shown as a figure only if it was measured, and is below the source's."""

from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from popmask.cli.output import Output
from popmask.cli.releasing import _summary
from popmask.core.sections import validated
from popmask.gate.comparison import Comparison
from popmask.gate.independence import check_independence
from popmask.gate.reference import reference_for_frame
from popmask.gate.verdict import NEW_DEPENDENCE, NO_BETTER, Check, Verdict
from popmask.release.candidates import select_among
from popmask.release.config import Config
from popmask.release.record import CandidateRecord, RunRecord
from popmask.release.reports import private_report
from popmask.study import summary
from popmask.study.report import study_report
from popmask.study.results import SOURCE, TARGET
from popmask.tables.frames import from_frame


def independence(before, after):
    rng = np.random.default_rng(0)
    source, rows = (
        pd.DataFrame(rng.multivariate_normal([0, 0], [[1, link], [link, 1]], 500), columns=["x", "y"])
        for link in (before, after)
    )
    reference = reference_for_frame(source, 0, {"marked": "x"})
    return check_independence(Comparison(reference, from_frame(rows, "The release")))


def candidate(label, error=0.0, **figures):
    verdict = Verdict.of([Check(name="independence", status="failed", summary="", **figures)])
    return CandidateRecord(label=label, method="gan", rows=9, error=error, verdict=verdict, publishable=True)


def test_dependence_that_the_source_lacks_fails_with_no_figure():
    check = independence(0, 0.6)
    assert (check.status, check.effect, check.leak_in_words) == ("failed", None, NEW_DEPENDENCE)
    assert Check.model_validate_json(check.model_dump_json()) == check


def test_a_leak_above_one_keeps_its_figure_and_is_put_in_words():
    check = independence(0.5, 0.9)
    assert (check.status, check.effect > 1.2, check.leak_in_words) == ("failed", True, NO_BETTER)
    assert NO_BETTER in check.summary


def test_an_older_records_stand_in_is_read_as_unmeasured():
    stand_in, measured = candidate("a", effect=1.0, uncertainty=None), candidate("b", effect=1.0, uncertainty=0.1)
    assert (stand_in.leak, stand_in.leak_in_words) == (None, NEW_DEPENDENCE)
    assert (measured.leak, "lacks_baseline" in measured.model_dump_json()) == (1, False)


def test_an_unmeasured_leak_does_not_win_as_none_would():
    candidates = [candidate("unmeasured", lacks_baseline=True), candidate("measured", error=1.0, effect=0.25)]
    assert select_among(candidates, None, leak_first=True).label == "measured"


def test_the_terminal_and_the_private_report_show_the_words(tmp_path, capsys):
    candidates = [candidate("swap", lacks_baseline=True), candidate("b", effect=1.37), candidate("c", effect=0.25)]
    record = RunRecord(name="n", run="r", started=datetime.now(UTC), candidates=candidates, refusal="none passed")
    config = validated(Config, {"name": "n", "data": {"source": "n.csv"}, "marking": {"marked": "x"}})
    _summary(SimpleNamespace(record=lambda: record, report=tmp_path, folder=tmp_path), Output(as_json=False))
    for text in capsys.readouterr().out, private_report(record, config, {}, 0):
        assert all(shown in text for shown in (NEW_DEPENDENCE, NO_BETTER, "0.25"))
        assert not any(hidden in text for hidden in ("1.00", "1.37", "137.0%"))


@pytest.mark.parametrize(("dependence", "words"), [(0.1, None), (0.9, NO_BETTER)])
def test_a_study_puts_its_baseline_and_a_leak_above_it_in_words(dependence, words):
    place = dict.fromkeys(["population", "marking", "dimensions", "source_rows", "target_rows", "seed", "error"], 1)
    table = pd.DataFrame({**place, "method": [TARGET, SOURCE, "one"], "dependence": [0, 0.4, dependence]})
    table = table.assign(failure=None, verdict=None, leak=np.nan, energy=np.nan)
    assert [line.leak_in_words for line in summary.summaries(table)] == [None, "the baseline", words]
    if words:
        page = study_report(SimpleNamespace(name="n", seeds=1), table)
        assert all(f'<td class="number">{shown}</td>' in page for shown in ("the baseline", words))
