"""A lower confidence bound on each private method's epsilon: python -m benchmarks.audit

Each method is run many times on two tables that differ by one row. An attacker who knows both tables, and all the
randomness but the noise, learns from half the releases to tell which table was used. Its errors on the other half give
the bound (Jagielski et al., 2020). A bound above the claimed epsilon proves a fault; one below it proves nothing.
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.stats import beta
from sklearn.ensemble import ExtraTreesClassifier

from popmask.methods.base import Inputs
from popmask.methods.privacy.columns import learn_columns
from popmask.methods.privacy.curator import Curator
from popmask.methods.privacy.noise import SecureNoise, SeededNoise
from popmask.methods.registry import make_method

DELTA, CONFIDENCE = 1e-5, 0.95
# Few steps and whole batches leave one row as much influence as it can have.
SETTINGS = {
    "marginals": {"steps": 60},
    "dpgan": {"steps": 10, "batch": 1000, "learning_rate": 0.02},
    "pategan": {"steps": 10, "teachers": 2, "batch": 20, "learning_rate": 0.02},
}
LEVELS, DRAWN = 3, 2000


class Cheat(Curator):
    """Accounts for the full noise, and adds less."""

    def __init__(self, epsilon, noise, factor):
        super().__init__(epsilon, DELTA, noise)
        self.factor = factor

    def _spend(self, mechanism, share):
        return super()._spend(mechanism, share) / self.factor


def as_table(rows):
    return pa.table(list(np.transpose(rows)), list("abc"[: len(rows[0])]))


def whole(method, is_member, curator):
    """The whole method. Twenty people have two values between them, and the target has a third."""
    rng, rows = np.random.default_rng(0), [(0, 0), (1, 1)] * 10 + [(2, 2)] * is_member
    drawn = method.fit(Inputs(as_table(rows)), rng, curator)(DRAWN, rng)
    return clues(*(column.fill_null(LEVELS).to_numpy() for column in drawn.columns), curator)


def links(method, is_member, curator):
    """The method's own mechanism, with the whole budget, since the histograms' noise would hide a fault in it."""
    return clues(*linked(method, is_member, curator, 2).T, curator)


def triples(method, is_member, curator):
    """The same with a third column, so that `marginals` chooses among pairs and a triple."""
    a, b, c = linked(method, is_member, curator, 3).T
    return clues(2 * a + b, c, curator)


def linked(method, is_member, curator, width):
    rng, public = np.random.default_rng(0), as_table([[0] * width, [1] * width] * 10)
    domain = dict.fromkeys(public.column_names, method.domain["a"])
    columns, _ = learn_columns(public, domain, Curator(1e6, DELTA, SeededNoise(rng)), 1, 1)
    columns = [replace(own, level_counts=np.ones(2), level_variances=np.full(2, 10.0)) for own in columns]
    curator.rows, levels = 2, np.array([[0] * width] + [[0] + [1] * (width - 1)] * is_member)
    return method.joint(columns, levels, curator, rng)(DRAWN, rng)


def clues(a, b, curator):
    """The table of a release's two columns, and what is left of that beyond their margins."""
    shares = np.histogram2d(a, b, [range(LEVELS + 2)] * 2)[0] / DRAWN
    margins = shares.sum(axis=1), shares.sum(axis=0)
    return np.concatenate([shares.ravel(), *margins, (shares - np.outer(*margins)).ravel(), [curator.rows]])


def epsilon_bound(positives, negatives, runs):
    """From how many runs of each kind were flagged, by Clopper and Pearson's intervals."""
    tail = (1 - CONFIDENCE) / 2
    found = np.nan_to_num(beta.ppf(tail, positives, runs - positives + 1))
    mistaken = np.nan_to_num(beta.isf(tail, negatives + 1, runs - negatives), nan=1)
    return np.log(np.maximum((found - DELTA) / mistaken, 1))


def audit(name, release, runs, epsilon=1, factor=1, noise=SecureNoise):
    """`runs` are made on each table."""
    domain = {name: {"values": range(LEVELS)} for name in "ab"}
    method = make_method(name, {"epsilon": epsilon, "delta": DELTA, "domain": domain, **SETTINGS[name]})
    releases = np.array(
        [[release(method, own, Cheat(epsilon, noise(), factor)) for own in (0, 1)] for _ in range(runs)]
    )
    known, fresh = (own.reshape(-1, releases.shape[2]) for own in np.split(releases, 2))
    is_member = np.arange(runs) % 2 == 1
    attacker = ExtraTreesClassifier(200, min_samples_leaf=5, bootstrap=True, oob_score=True, random_state=0)
    attacker.fit(known, is_member)
    cuts = np.unique(attacker.oob_decision_function_[:, 1])

    def bounds(beliefs):
        """For each cut, of calling those above it members, and then those below it not."""
        above = [(beliefs[own][:, None] >= cuts).sum(axis=0) for own in (is_member, ~is_member)]
        half = runs // 2
        return np.append(epsilon_bound(*above, half), epsilon_bound(half - above[1], half - above[0], half))

    return float(bounds(attacker.predict_proba(fresh)[:, 1])[bounds(attacker.oob_decision_function_[:, 1]).argmax()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", default=list(SETTINGS), choices=list(SETTINGS))
    parser.add_argument("--runs", type=int, default=1000, help="On each table. A multiple of 10.")
    parser.add_argument("--epsilon", type=float, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.methods:
        for release in [whole, links] + [triples] * (name == "marginals"):
            trials = {"as it is": (options.runs, 1), "a tenth of the noise": (options.runs // 5, 10)}
            trials["a hundredth"] = options.runs // 5, 100
            found = {key: audit(name, release, runs, options.epsilon, cut) for key, (runs, cut) in trials.items()}
            print(name, release.__name__, *(f"{key}: {own:.2f}" for key, own in found.items()), sep="; ", flush=True)


if __name__ == "__main__":
    main()
