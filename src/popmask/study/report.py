"""A study's report."""

from collections import defaultdict
from itertools import cycle
from typing import Any

import pandas as pd

from popmask.release.html import render
from popmask.study import paper, summary
from popmask.study.charts import Chart, Series, line_chart
from popmask.study.design import Study
from popmask.study.results import SOURCE, TARGET
from popmask.study.summary import Summary

# Okabe and Ito's palette, which colour-blind readers can tell apart, and two more.
_COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#5b3f9e", "#8c6d31"]
_BASELINES = {TARGET: "#1c2430", SOURCE: "#8b95a3"}


def study_report(study: Study, results: pd.DataFrame) -> str:
    methods = [method for method in results.method.unique() if method not in _BASELINES]
    colours, sweeps = _BASELINES | dict(zip(methods, cycle(_COLOURS))), defaultdict(list)
    summaries = summary.summaries(results)
    for line in summaries:
        title = "{population}, {marking}: {dimensions} columns, {source_rows:,} source rows".format(**line.case)
        sweeps[title].append(line)
    return render(
        "study.html",
        package="popmask.study",
        study=study,
        sweeps=[(title, _charts(title, lines, colours), lines) for title, lines in sweeps.items()],
        judged=[line for line in summaries if line.verdicts],
        leaky=summary.LEAKY,
        leaky_runs=int((results.verdict.notna() & (results.leak > summary.LEAKY)).sum()),
        comparisons=summary.comparisons(results),
        rankings=summary.rankings(results),
        figure_4=paper.figure_4(),
        figure_7=paper.figure_7(),
    )


def _charts(sweep: str, lines: list[Summary], colours: dict[str, str]) -> list[Chart]:
    sizes = sorted({line.case["target_rows"] for line in lines})
    across: dict[str, Any] = {"xlabel": "Target rows", "xscale": "log", "xticks": sizes, "xlim": _around(sizes)}
    errors, leaks = (_series(lines, measure, colours) for measure in ("error", "leak"))
    ends = [end for series in errors for interval in series.intervals for end in interval]
    highest = max([1.05, *(min(high, 2) for series in leaks for _, high in series.intervals)])
    return [
        line_chart("Error", errors, sweep, **across, ylabel="Energy distance to T", yscale="log", ylim=_around(ends)),
        line_chart("Leak", leaks, sweep, **across, ylabel="Share of the dependence left", ylim=(0, highest)),
    ]


def _around(values: list[float]) -> tuple[float, float]:
    """Limits for a logarithmic axis."""
    positive = [value for value in values if value > 0] or [1]
    return min(positive) / 1.4, max(positive) * 1.4


def _series(lines: list[Summary], measure: str, colours: dict[str, str]) -> list[Series]:
    found = []
    for method, colour in colours.items():
        own = sorted((line for line in lines if line.method == method), key=lambda line: line.case["target_rows"])
        known = {line.case["target_rows"]: value for line in own if (value := getattr(line, measure))}
        if known and (method, measure) != (TARGET, "leak"):  # a few rows cannot show their own leak
            values, intervals = [e.value for e in known.values()], [(e.low, e.high) for e in known.values()]
            found.append(Series(method, colour, list(known), values, intervals, is_dashed=method in _BASELINES))
    return found
