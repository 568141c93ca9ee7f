"""Households, their people and the people's visits."""

import numpy as np
import pandas as pd

from popmask.marking.linked.keys import Keys, without_keys
from popmask.tables.frames import from_frame

LINKS = {"people.home": "homes.id", "visits.person": "people.id"}
KEYS = {
    "homes": Keys("id"),
    "people": Keys("id", "homes", "home"),
    "visits": Keys("id", "people", "person", time="day"),
}


def clinic(seed=0, homes=600):
    """Income goes with the home's region, the number of visits, and their cost. A visit's cost follows the last."""
    rng = np.random.default_rng(seed)
    region = rng.integers(0, 3, homes)
    home = np.repeat(np.arange(homes), rng.integers(1, 5, homes))
    wealth = rng.normal(region[home] / 2, 1)
    person = np.repeat(np.arange(len(home)), rng.poisson(np.exp(0.9 + 0.25 * wealth)))
    by_person = pd.Series(rng.integers(5, 60, len(person))).groupby(person)
    cost = pd.Series(rng.normal(size=len(person))).groupby(person).cumsum() + 0.5 * wealth[person]
    people = {"age": rng.integers(18, 90, len(home)), "income": np.exp(10 + wealth / 2).round()}
    visits = {
        "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(by_person.cumsum(), "D"),
        "cost": (100 + 10 * cost).round(1),
        "ward": rng.choice(["eye", "heart", "skin"], len(person)),
    }
    return {
        "homes": pd.DataFrame({"id": np.arange(homes) + 1, "region": np.array(["east", "north", "west"])[region]}),
        "people": pd.DataFrame({"id": np.arange(len(home)) + 1, "home": home + 1, **people}),
        "visits": pd.DataFrame({"id": np.arange(len(person)) + 1, "person": person + 1, **visits}),
    }


def as_tables(frames):
    return {name: from_frame(frame, name) for name, frame in frames.items()}


def as_linked(frames, keys=KEYS):
    return without_keys(as_tables(frames), keys)
