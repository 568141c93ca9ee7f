import numpy as np
import pytest


def test_analyses_are_in_the_private_report_and_nowhere_else(run_flow, survey, rng, prefect_server):
    rows = survey.assign(w=rng.integers(1, 9, 1500), area=rng.integers(12, size=1500))
    rows["sex"] = rows.sex.replace("male", "<b>male")
    outcome = run_flow(
        rows,
        {"identifiers": ["id"], "weight": "w"},
        marking={"marked": ["weight"]},
        methods=["swap"],
        design={"psu": "area"},
        analyses=[{"mean": "age", "where": "age > 23.456"}, {"median": "Weight", "by": "sex"}],
    )
    assert outcome.status == 0, outcome.error
    kept, cut = outcome.metrics["candidates"][0]["analyses"]["results"]
    adults, (mean,) = rows[rows.age > 23.456], kept["estimates"]
    assert mean["source"]["value"] == pytest.approx(np.average(adults.age, weights=adults.w))
    assert (kept["is_change_meant"], mean["overlap"]) == (False, pytest.approx(1))
    assert cut["is_change_meant"]
    assert max(estimate["overlap"] for estimate in cut["estimates"]) < 0.5

    report = (outcome.run / "report.html").read_text()
    for text in "Median of weight, by sex", "it crosses the masked groups", "12 clusters", "sex = &lt;b&gt;male":
        assert text in report
    elsewhere = [*outcome.release.iterdir(), *prefect_server.glob("*.db*")]
    assert any(file.suffix == ".db" for file in elsewhere)
    for file in elsewhere:
        assert not any(text.encode() in file.read_bytes() for text in ("age > 23.456", "Median of", "is meant"))
