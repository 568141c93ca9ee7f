"""Both reports and the terminal's summary, for each kind of release, and in a browser."""

import re

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe

from benchmarks import planted
from tests.browser import browsing, needs_chromium
from tests.samples import PEOPLE_DOMAIN, correlated

COLUMNS = ["sex", "age", "weight"]
MARKED = {"marking": {"marked": ["weight"]}}
DOMAIN = {name: PEOPLE_DOMAIN[name] for name in COLUMNS}
# For each kind: its config, and words of its private report that no other kind's may have.
KINDS = {
    "masking": (MARKED | {"analyses": [{"mean": "weight", "by": "sex"}]}, "The marked values are real too"),
    "refusal": (MARKED | {"methods": ["parametric"]}, "Independence: failed for parametric"),
    "estimate": ({"methods": ["recovery"], "data": {"target": "target.csv"}}, "links that the target sample lacks"),
    "synthesis": ({"methods": ["cart"]}, "new rows in place of real records"),
    "private": ({"methods": [{"method": "marginals", "epsilon": 2, "domain": DOMAIN}]}, "ε = 2 and δ = 10⁻⁹"),
    "table": ({"tables": [{"by": ["age", "sex"]}], "methods": ["cell_suppression"]}, "The loss is"),
}
UNROUNDED = r"\de-\d|\b0\.0000|\b0\.000\b|\.\d*[1-9]\d{3}"
FAULTS = """() => [
    ...[...document.querySelectorAll('figure')].filter(own => !own.querySelector('svg path, .bars div, .shares div')),
    ...[...document.querySelectorAll('td, li, p, pre, .levels > *')].filter(it => it.scrollWidth > it.clientWidth + 1),
    ...document.documentElement.scrollWidth > innerWidth ? [document.body] : [],
].map(own => own.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def outcomes(run_in, tmp_path_factory):
    rng, found = np.random.default_rng(0), {}
    people = planted.people(rng, 1500)[COLUMNS]
    for kind, (config, _) in KINDS.items():
        folder = tmp_path_factory.mktemp(kind)
        correlated(rng, 400, 0).to_csv(folder / "target.csv", index=False)
        found[kind] = run_in(folder, correlated(rng, 2000, 0.8) if kind == "estimate" else people, **config)
        assert found[kind].status == 3 * (kind == "refusal"), found[kind].error
    return found


def test_each_report_speaks_of_its_own_method(outcomes):
    for kind, outcome in outcomes.items():
        report = (outcome.run / "report.html").read_text()
        assert [other for other, (_, words) in KINDS.items() if words in report] == [kind]
        assert outcome.metrics["run"] in report
        assert ("source.csv" in report, str(outcome.out.parent) in report) == (True, False)


def test_the_terminal_counts_cells_and_gives_each_remedy_once(outcomes):
    assert re.search(r"candidate +loss +verdict.*Published \d+ cells", outcomes["table"].text, re.DOTALL)
    assert "leak" not in outcomes["synthesis"].text
    refusal = outcomes["refusal"].text
    assert (refusal.count(": failed for parametric"), refusal.count("`methods: [swap]`")) == (2, 1)


@needs_chromium
def test_the_reports_are_readable_on_a_wide_and_a_narrow_screen(outcomes):
    folders = [folder for outcome in outcomes.values() for folder in (outcome.run, *outcome.releases)]
    with browsing(bypass_csp=True) as (page, _):
        for folder in folders:
            page.goto((folder / "report.html").as_uri())
            page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
            for width in 1280, 375:
                page.set_viewport_size({"width": width, "height": 900})
                assert page.evaluate(FAULTS) == [], (folder, width)
            assert Axe().run(page).response["violations"] == [], folder
            text = page.inner_text("main").partition("\nSoftware")[0]  # whose versions are no figures
            assert re.findall(UNROUNDED, text) == [], folder
