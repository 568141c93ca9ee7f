import pytest

from popmask import InputError
from popmask.core.sections import validated
from popmask.release.config import Config

PRIVATE = {"method": "marginals", "epsilon": 1, "domain": {"a": {"min": 0, "max": 1}}}
MASKED = {"methods": [{"steps": [PRIVATE, "swap"]}], "marking": {"marked": "a"}}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"methods": [PRIVATE, PRIVATE | {"method": "dpgan"}]}, "choosing among them"),
        ({"methods": ["cart", PRIVATE]}, "choosing among them"),
        ({"methods": [PRIVATE | {"epsilon": [1, 1.0]}]}, "an epsilon of its own"),
        ({"methods": ["cart"], "budget": {"epsilon": 1}}, "none of the methods"),
        ({"methods": [{"steps": ["cart", PRIVATE]}]}, "must be the first step"),
        ({"methods": [{"steps": [PRIVATE, "cart"]}]}, "only swap may follow"),
        ({"marking": {"marked": "a"}}, "unless swap follows"),
        ({"evaluation": {"holdout": 100}}, "fitted to every row"),
        ({"constraints": {"derived": {"a": "b + c"}}}, "outside any privacy budget"),
        (MASKED | {"data": {"source": "a.csv", "weight": "w"}}, "like any other column"),
        (MASKED | {"refresh": "append"}, "set a budget"),
        (MASKED | {"marking": {"marked": "r", "variables": {"r": "a / b", "b": "b"}}}, "precision from the source"),
    ],
)
def test_what_would_break_the_guarantee_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        validated(Config, {"name": "test", "data": {"source": "a.csv"}, "methods": [PRIVATE]} | keys)
