from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import popmask
from popmask import InputError, PopmaskWarning
from popmask.methods.alteration.labels import Labelling
from popmask.methods.alteration.obfuscation.base import studied
from popmask.tables.frames import from_frame
from tests.hiding.records import LABELS, QUICK, arrays, mixed, series
from tests.samples import every_type

WINDOWS = {"series": "trial", "time": "t", "length": 20, "stride": 10}
OPTIONS = {"pass": QUICK | {"steps": 3}, "adversarial": {"steps": 3, "width": 8}, "distance_transform": {}}


def protect(frame, method="pass", **options):
    return popmask.protect(frame, method, **{"seed": 1, **LABELS, **OPTIONS[method], **options})


@pytest.mark.parametrize("method", OPTIONS)
def test_every_type_and_the_index_survive_and_private_labels_do_not(method, rng):
    frame = every_type(rng).assign(side=rng.integers(2, size=600), kind=rng.integers(2, size=600), seen=[1, 2] * 300)
    frame = frame.set_axis(frame.index[::-1] + 7)
    altered = protect(frame, method, private="SIDE", hidden="seen")
    assert altered.index.equals(frame.index)
    assert altered.dtypes.to_dict() == frame.drop(columns=["side", "seen"]).dtypes.to_dict()
    assert (set(altered.postcode) <= set(frame.postcode), altered["empty"].isna().all()) == (True, True)
    assert altered["with gaps"].isna().any()
    assert altered.equals(protect(frame, method, private="SIDE", hidden="seen"))
    assert not altered.equals(protect(frame, method, private="SIDE", hidden="seen", seed=2))


def test_pass_hides_what_the_baseline_and_a_plain_drop_do_not(rng):
    frame = mixed(rng)
    altered = protect(frame, **QUICK)
    assert popmask.check(frame, altered, **LABELS).passed
    assert (altered.kind == frame.kind).mean() > 0.95
    assert altered.merge(frame).empty
    with pytest.warns(PopmaskWarning, match="adversarial is a baseline"):
        baseline = protect(frame, "adversarial", steps=100)
    assert popmask.check(frame, baseline, **LABELS)["probing"].status == "failed"
    verdict = popmask.check(frame.sort_values("b"), frame, **LABELS)  # the index still says which row is which
    assert (verdict["withheld"].status, verdict["probing"].effect) == ("failed", pytest.approx(1, abs=0.02))


@pytest.mark.parametrize(
    ("shape", "more"), [((12,), {}), ((24,), {"signals": "values"}), ((8, 5), {}), ((6, 6, 3), {})]
)
def test_arrays_are_substituted_whole(shape, more, rng):
    frame, offered = arrays(rng, shape, 400), arrays(rng, shape, 60).drop(columns="side")
    altered = protect(frame, substitutes=offered, steps=100, batch=64, **more)
    assert {cell.tobytes() for cell in altered["values"]} <= {cell.tobytes() for cell in offered["values"]}
    assert (altered.kind == frame.kind).mean() > 0.9
    assert abs(np.corrcoef([cell.mean() for cell in altered["values"]], frame.side == "left")[0, 1]) < 0.25
    changed = protect(frame, "adversarial", **more)["values"][0]
    assert (changed.shape, changed.dtype) == (shape, "float32")
    assert changed == pytest.approx(frame["values"][0], abs=0.5)


def test_windows_are_cut_in_time_order_and_come_back_long(rng):
    frame = series(rng, 6, 45)
    altered = protect(frame.iloc[::-1], "adversarial", windows=WINDOWS, learning_rate=1e-9)
    assert (list(altered), len(altered)) == (["window", "step", "kind", "values"], 6 * 4 * 20)
    last = frame[(frame.trial == 5) & (frame.t >= 25)]  # the five rows that no whole stride reaches are not lost
    assert altered[altered.window == 3]["values"].to_numpy() == pytest.approx(last["values"].to_numpy(), abs=1e-4)
    second = frame[(frame.trial == 5) & frame.t.between(10, 29)]
    assert altered[altered.window == 1]["values"].to_numpy() == pytest.approx(second["values"].to_numpy(), abs=1e-4)


def test_a_saved_model_protects_new_records_without_labels(rng, tmp_path):
    protect(mixed(rng), save=(file := tmp_path / "model.safetensors"), **QUICK)
    new = mixed(rng)
    altered = popmask.protect(new.drop(columns=["side", "kind"]), model=file)
    assert list(altered) == ["a", "b", "c", "colour"]
    assert (
        np.corrcoef(altered.b, new.b)[0, 1]
        > 0.9
        > 0.15
        > abs(np.corrcoef(altered.colour == "red", new.side == "left")[0, 1])
    )
    assert len(popmask.protect(new[:1], model=file)) == 1
    assert file.stat().st_mode & 0o077 == 0
    for odd, message in (new.assign(extra=1), "not fitted with 'extra'"), (new.assign(a="x"), "'a' is not of the type"):
        with pytest.raises(InputError, match=message):
            popmask.protect(odd, model=file)
    for content, message in [
        (file.read_bytes()[:-10], "is damaged"),
        (file.read_bytes().replace(rb"format_version\":1", rb"format_version\":2"), "newer format"),
        (b"", "is damaged|is empty"),
    ]:
        file.write_bytes(content)
        with pytest.raises(InputError, match=message):
            popmask.protect(new, model=file)


def test_a_model_of_format_1_still_opens(rng):
    altered = popmask.protect(new := mixed(rng), model=Path(__file__).with_name("format-1.safetensors"), seed=0)
    assert (altered.kind == new.kind).mean() > 0.9


@pytest.mark.filterwarnings("error::popmask.PopmaskWarning")
@pytest.mark.parametrize("more", [{}, {"substitutes": "source"}])
def test_continuous_and_entangled_labels_are_for_the_report_and_give_no_warning(more, rng):
    frame = mixed(rng).drop(columns="side")
    assert "b" not in protect(frame, private="b", **more)
    *_, finding = studied(from_frame(frame, "It"), Labelling(private="b", useful="kind"))
    assert all(own in finding.text for own in ("If nothing of 'b' is left, at most", "classes of 'b' are quartiles"))


def test_a_continuous_label_may_not_be_read_within_its_quartiles(rng):
    frame = pd.DataFrame({"pay": rng.random(600), "kind": rng.integers(2, size=600)})
    frame = frame.assign(band=frame.pay * 4 // 1, detail=frame.pay * 4 % 1, style=frame.kind + rng.normal(0, 0.1, 600))
    found = popmask.check(frame, frame.drop(columns="pay").assign(band=0), private="pay", useful="kind")["probing"]
    assert (found.status, "reads 'pay within its quartile'" in found.summary) == ("failed", True)


def test_source_records_among_the_substitutes_are_not_published(rng):
    frame = mixed(rng)
    assert protect(frame, substitutes=pd.concat([frame[:300], mixed(rng, 100)])).merge(frame).empty


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (None, {"useful": ["kind", "Side"]}, "'side' cannot be both private and useful"),
        (None, {"useful": []}, "needs private"),
        (None, {"private": "sid"}, "private: there is no column 'sid'"),
        (None, {"group": "side"}, "group cannot be the label"),
        (None, {"substitutes": {"method": "swap"}}, "swap cannot make substitutes"),
        (None, {"substitutes": "absent.csv"}, "absent.csv"),
        (None, {"signals": "a"}, "does not hold arrays"),
        (lambda frame: frame.assign(side=["odd", *frame.side[1:]]), {}, r"1 class\(es\) with one record"),
        (lambda frame: frame.assign(kind=1), {}, "only one class"),
        (lambda frame: frame[["side", "kind"]], {}, "nothing to protect"),
        (lambda frame: frame.assign(e=[[1.0, 2]] * 900), {}, "Set substitutes"),
        (lambda frame: frame.assign(e=[[1.0, 2]] * 899 + [[1.0]]), {}, "'e', row 900: the array is not of"),
        (lambda frame: frame.assign(e=[np.ones((2, 2))] * 899 + [np.ones((2, 3))]), {}, "'e', row 900"),
        (lambda frame: frame.assign(e=[[1.0, np.nan]] * 900), {}, "finite numbers, with no gaps"),
    ],
)
def test_bad_input_is_named(change, options, message, rng):
    with pytest.raises(InputError, match=message):
        protect(change(mixed(rng)) if change else mixed(rng), **options)


@pytest.mark.parametrize(
    ("windows", "message"),
    [
        ({"series": "trial", "time": "t"}, "unequal length.* from 29 to 30 rows"),
        (WINDOWS | {"length": 31}, "no series has over 30 rows"),
        ({"time": "t", "length": 5}, "'t' repeats"),
        ({"stride": 5}, "give a length"),
    ],
)
def test_bad_windows_are_named(windows, message, rng):
    with pytest.raises(InputError, match=message):
        protect(series(rng, 20, 30)[1:], windows=windows, substitutes="source")


def test_unsuitable_substitutes_are_refused(rng):
    frame, other = mixed(rng), mixed(rng)
    for offered, message in [
        (frame[100:], "set substitutes: source"),
        (other[other.kind > 0], r"lack 1 class\(es\) of the useful label 'kind'"),
        (other.drop(columns="a"), "lack the column 'a'"),
    ]:
        with pytest.raises(InputError, match=message):
            protect(frame, substitutes=offered)
    with pytest.raises(InputError, match="set substitutes: source"):
        protect(doubled := pd.concat([frame, frame]), substitutes=doubled)
    novel = protect(
        frame.astype({"colour": "category"}), substitutes=other.assign(colour=pd.Categorical(["new"] * 900))
    )
    assert set(novel.colour) == {"new"}


def test_each_function_takes_its_own_methods(people):
    with pytest.raises(InputError, match="cart does not alter rows"):
        popmask.protect(people, "cart")
    with pytest.raises(InputError, match=r"use popmask\.protect"):
        popmask.synthesize(people, "distance_transform")
