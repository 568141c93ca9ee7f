import os
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import popmask
from popmask.core.randomness import Streams


def test_a_seed_reproduces_and_the_frame_is_untouched(people):
    before = people.copy()
    assert popmask.mask(people, "weight", seed=1).equals(popmask.mask(people, ["weight"], seed=1))
    assert not popmask.mask(people, ["weight"]).equals(popmask.mask(people, ["weight"]))
    pd.testing.assert_frame_equal(people, before)


def test_the_seed_alone_does_not_give_the_permutation():
    frame = pd.DataFrame({"a": np.arange(50), "b": np.arange(50) * 37 % 50, "c": np.arange(50) % 2})
    mask = partial(popmask.mask, seed=1, keep=["a", "b"], allow_proxies=True)
    first, second = (mask(table, ["b"]) for table in (frame, frame.assign(c=1 - frame.c)))
    assert not first.a.equals(second.a)
    assert not first.a.equals(mask(frame, ["b", "c"]).a)


def test_streams_depend_on_every_ingredient_and_never_print():
    ingredients = [(1, b"table", b"key"), (2, b"table", b"key"), (1, b"other", b"key"), (1, b"table", b"other")]
    draws = {Streams.derive(*given).generator(purpose).random() for given in ingredients for purpose in "ab"}
    assert len(draws) == 8
    assert repr(Streams.derive(1, b"table")) == "Streams()"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda frame: popmask.mask(frame.head(0), ["weight"]), "empty"),
        (lambda frame: popmask.mask("people.csv", ["weight"]), "read_table"),
        (lambda frame: popmask.mask(frame, ["wieght"]), "Did you mean 'weight'"),
        (lambda frame: popmask.mask(frame, ["weight"], rows=5), "resample"),
        (lambda frame: popmask.mask(frame, ["weight"], method="resample", rows=0), "positive"),
        (lambda frame: popmask.mask(frame, ["weight"], method="transport"), "does not work from a marking"),
        (lambda frame: popmask.mask(frame.assign(age=np.inf), ["weight"]), "infinite values in 'age'"),
        (lambda frame: popmask.mask(frame.assign(age=[1, "a", 2] * 500), ["weight"]), "'age' mixes types"),
        (lambda frame: popmask.check(frame, frame, ["weight"], max_laek=0.2), "Did you mean 'max_leak'"),
        (lambda frame: popmask.estimate(frame, frame, "transport", map="curved"), "option map"),
        (lambda frame: popmask.read_table("nowhere.csv"), "does not exist"),
    ],
)
def test_bad_arguments(people, call, message):
    with pytest.raises(popmask.InputError, match=message):
        call(people)


def test_telemetry_is_off_and_nothing_connects_anywhere():
    code = """
import os, sys
attempts = []
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        attempts.append(event)
        raise OSError
sys.addaudithook(refuse)
import popmask, pandas
frame = pandas.DataFrame({"a": [*range(10)] * 3, "b": [0, 1] * 15})
popmask.check(frame, popmask.mask(frame, ["b"], allow_proxies=True), ["b"])
assert "prefect" not in sys.modules
from prefect.settings import get_current_settings
settings = get_current_settings()
print(attempts, os.environ["GX_ANALYTICS_ENABLED"], settings.server.analytics_enabled,
      settings.cloud.enable_orchestration_telemetry)
"""
    eager = {"GX_ANALYTICS_ENABLED": "true", "PREFECT_SERVER_ANALYTICS_ENABLED": "true"}
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | eager)
    assert result.stdout.strip() == "[] false False False", result.stderr


def test_estimate_hands_the_weight_to_its_method(people, monkeypatch):
    table, seen = people[["height", "weight", "age"]], []
    target = popmask.mask(table, "weight", seed=1)[:100]
    monkeypatch.setattr("popmask.api._fit", lambda method, inputs, *rest: seen.append(inputs.weight))
    popmask.estimate(table, target, weight="Age")
    assert seen == ["age"]
    with pytest.raises(popmask.InputError, match="weight: there is no column 'w'"):
        popmask.estimate(table, target, weight="w")
