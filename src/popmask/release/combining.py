"""popmask.combine: valid inference from a synthetic release, for its recipient."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import pandas as pd

from popmask.core.errors import InputError, warn
from popmask.evaluation.fitting import Family, Fitter
from popmask.evaluation.inference import SYNTHESIS, Combined, Syntheses
from popmask.metrics.combining import Rule
from popmask.release.loading import Release


def combine(
    syntheses: Release | Syntheses | pd.DataFrame,
    analysis: str | Callable[[pd.DataFrame], Any],
    *,
    family: Family = "gaussian",
    weight: str | None = None,
    unit: str | None = None,
    fitted_rows: int | None = None,
    rule: Rule = "simple",
    level: float = 0.95,
) -> Combined:
    """Run an analysis on each synthesis, and combine the results into estimates and intervals for the population.

    Parameters
    ----------
    syntheses
        A synthesizer's release from `load`, a fitted model's ``.syntheses(count)``, or a frame in which a column
        ``synthesis`` numbers them. A frame without that column is one synthesis.
    analysis
        A statsmodels formula, such as ``"income ~ age + C(region)"``, or ``"income ~ 1"`` for a mean. It is run as
        Python. Or a function of one synthesis that returns a fitted statsmodels model, or ``(estimates, variances)``
        as numbers, series or arrays. The variances may be a covariance matrix.
    family
        For a formula: ``"gaussian"``, ``"binomial"`` or ``"poisson"``. Of two categories, the later is modelled.
    weight, unit
        For a formula: the column of survey weights, and the one whose rows form a cluster. By default the release's.
    fitted_rows
        For a frame: how many source rows the model was fitted to. Give every synthetic row, since the rule depends
        on the ratio of the two. To analyse a subgroup, choose its rows in a function.
    rule
        With v the mean variance in m syntheses of k rows, and n fitted rows, ``"simple"`` gives the variance
        v (k / n + 1 / m) (Raab, Nowok and Dibben, 2016). ``"partial"`` gives v k / n + b / m, where b is the variance
        between the estimates, and an interval from Student's t (Reiter, 2003).
    level
        Of the intervals.

    Returns
    -------
    Combined
        It prints as a table, and has ``.to_frame()``, and for the holder ``.compare(source)``.

    Raises
    ------
    InputError
        For a release of which the rules do not hold, such as a masked or a differentially private one.

    Examples
    --------
    >>> people = popmask.read_table("data/people.csv")[["sex", "height", "weight"]]
    >>> syntheses = popmask.synthesize(people, seed=1).syntheses(5)
    >>> list(popmask.combine(syntheses, "weight ~ height").to_frame())
    ['estimate', 'standard_error', 'low', 'high']
    >>> mean = popmask.combine(syntheses, lambda rows: (rows.height.mean(), rows.height.sem() ** 2)).to_frame()
    >>> round(mean.standard_error.item() / float(people.height.sem()), 1)
    1.1
    """
    if callable(analysis) and (weight or unit or family != "gaussian"):
        raise InputError("family, weight and unit are for a formula. A function must see to them itself.")
    if isinstance(syntheses, pd.DataFrame):
        syntheses = _of_frame(syntheses, fitted_rows)
    elif not isinstance(syntheses, Release | Syntheses):
        raise InputError("Give a release from popmask.load, a fitted model's .syntheses(count), or a frame.")
    elif fitted_rows is not None:
        raise InputError("fitted_rows is for a frame. These syntheses have their own, so leave it out.")
    elif isinstance(syntheses, Release):
        syntheses = _of_release(syntheses)
    for caveat in syntheses.caveats:
        warn(caveat)
    return Combined(
        syntheses, Fitter(analysis, family, weight or syntheses.weight, unit or syntheses.unit), rule, level
    )


def _of_frame(rows: pd.DataFrame, fitted_rows: int | None) -> Syntheses:
    if not (isinstance(fitted_rows, Integral) and int(fitted_rows) > 0):
        raise InputError(
            "A frame needs fitted_rows: how many source rows its model was fitted to. "
            "A release has that in datapackage.json, under popmask.syntheses."
        )
    if rows.empty:
        raise InputError("The frame has no rows.")
    return Syntheses(rows, int(fitted_rows), SYNTHESIS if SYNTHESIS in rows else None)


def _of_release(release: Release) -> Syntheses:
    facts = release.manifest["popmask"]
    if "syntheses" not in facts or isinstance(release.rows, dict):
        why = (
            "is differentially private, and the combining rules leave out its noise"
            if "privacy" in facts
            else "does not record syntheses. The combining rules are for one synthesizer, with no masking or condition"
        )
        raise InputError(f"{release.name} {release.version} {why}.")
    told = facts["syntheses"]
    if len(release.rows) != sum(told["rows"]):
        raise InputError("Rows were taken out of the release. Load it again, and choose a subgroup in a function.")
    return Syntheses(release.rows, told["fitted_rows"], told["column"], facts["weight"], told["unit"], told["caveats"])
