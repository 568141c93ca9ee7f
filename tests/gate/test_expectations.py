import doctest
import inspect
import logging
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import great_expectations as gx
import numpy as np
import pyarrow as pa
import pytest
from great_expectations.data_context import project_manager

import popmask
from benchmarks import planted
from popmask import gate
from popmask.gate import (
    Check,
    ExpectMaskingCheckToPass,
    Status,
    expectations,
    policy,
    register_source,
    sources,
    validation,
)
from popmask.gate.checks import CHECKS
from popmask.gate.comparison import Comparison
from popmask.gate.policy import GateConfig
from popmask.gate.reference import MARKING_KEYWORDS, reference_for_frame

SECRET = "Quillhaven"


@pytest.fixture(scope="module")
def source():
    people = planted.people(np.random.default_rng(0), 600)[["region", "age", "height", "weight"]]
    return people.assign(region=people["region"].mask(people.index < 60, SECRET).mask(people.index == 599, "Far"))


@pytest.fixture(scope="module")
def masked(source):
    return popmask.mask(source, ["weight"], seed=0)


@pytest.fixture
def file(source, tmp_path):
    source.to_csv(tmp_path / "people.csv", index=False)
    return tmp_path / "people.csv"


@pytest.fixture
def validate():
    asset = gx.get_context(mode="ephemeral").data_sources.add_pandas("mine").add_dataframe_asset("rows")
    batches = asset.add_batch_definition_whole_dataframe("all")

    def run(frame, *suite, **options):
        """The check behind each result."""
        results = (
            batches.get_batch({"dataframe": frame}).validate(gx.ExpectationSuite("mine", suite), **options).results
        )
        checks = [Check.model_validate(result.result["details"]) for result in results]
        assert [result.success for result in results] == [check.passed for check in checks]
        return checks

    return run


@pytest.fixture
def comparison(source, masked):
    return Comparison(reference_for_frame(source, 0, {"marked": ["weight"]}), pa.table(masked))


def test_each_named_expectation_passes_a_good_release_and_fails_its_own_fault(source, masked, validate):
    common = masked[masked["region"] != "Far"].reset_index(drop=True)
    faults = {
        gate.ExpectGroupsToBeIndependent: source,
        gate.ExpectMarginalsToBePreserved: masked.assign(age=masked["age"] + 15),
        gate.ExpectJointDistributionsToBePreserved: masked.assign(height=masked["height"] + 30),
        gate.ExpectMissingRatesToBePreserved: masked.assign(height=masked["height"].mask(masked.index < 200)),
        gate.ExpectSourcePairsToNotSurvive: source,
        gate.ExpectRowOrderToNotRevealValues: source.assign(weight=np.roll(source["weight"], 1)),
        gate.ExpectRowsToNotBeCopies: source,
        gate.ExpectRareLabelsToBeAbsent: masked,
        gate.ExpectSchemaToMatchSource: masked.drop(columns="age"),
        gate.ExpectValuesToBeInSourceRange: masked.assign(height=masked["height"] + 1),
        gate.ExpectEditRulesToHold: masked.assign(age=-masked["age"]),
    }
    name, proxies = register_source(source, ["weight"], rules=["age >= 0"]), gate.ExpectMarkedVariablesToHaveNoProxies
    assert {*faults, proxies} == set(ExpectMaskingCheckToPass.__subclasses__())
    assert [
        own for own in validate(common, *(kind(source=name) for kind in [*faults, proxies])) if not own.passed
    ] == []
    for kind, release in faults.items():
        (check,) = validate(release, kind(source=name))
        assert check.status is Status.FAILED, kind
        assert "could not run" not in check.summary
    told = register_source(source.assign(pounds=source["weight"] * 2.2), ["weight"])
    assert "'pounds'" in validate(masked, proxies(source=told))[0].summary


def test_the_batchs_index_counts_as_an_order(source, validate):
    donors = np.random.default_rng(1).permutation(len(source))
    release = source.assign(weight=source["weight"].to_numpy()[donors]).set_axis(donors).sample(frac=1, random_state=2)
    expectation = gate.ExpectRowOrderToNotRevealValues(source=register_source(source, ["weight"]))
    assert validate(release, expectation)[0].status is Status.FAILED
    assert validate(release.reset_index(drop=True), expectation)[0].passed


@pytest.mark.parametrize(
    ("arguments", "rows", "status", "reason"),
    [
        ({"check": "independence", "source": "people-2019"}, 600, "failed", "neither a file nor registered"),
        ({"check": "independance"}, 600, "failed", "Did you mean 'independence'"),
        ({"check": "independence"}, 600, "failed", "needs a marking or a target"),
        ({"check": "order", "marked": "wieght"}, 600, "failed", "Did you mean 'weight'"),
        ({"check": "marginals", "max_marginal": 2}, 600, "failed", "max_marginal"),
        ({"check": "order", "marked": ["weight"]}, 30, "inconclusive", "too few"),
        ({"check": "weights", "marked": ["weight"]}, 600, "not applicable", "no survey weights"),
    ],
)
def test_a_check_that_does_not_pass_says_why(file, masked, validate, arguments, rows, status, reason):
    (check,) = validate(masked[:rows], ExpectMaskingCheckToPass(**{"source": file} | arguments))
    assert check.status == status
    assert reason in check.summary


def test_a_check_that_raises_fails_without_its_text(file, masked, validate, monkeypatch):
    monkeypatch.setitem(CHECKS, "schema", lambda comparison: int(SECRET))
    (check,) = validate(masked, gate.ExpectSchemaToMatchSource(source=file))
    assert check.status is Status.FAILED
    assert "ValueError" in check.summary
    assert SECRET not in check.summary


def test_a_suite_shares_its_work_and_sees_a_changed_file(file, source, masked, validate, monkeypatch):
    made = []
    for name in "read_file", "Comparison":
        real = getattr(sources, name)
        monkeypatch.setattr(sources, name, lambda *a, name=name, real=real, **k: made.append(name) or real(*a, **k))
    suite = gate.ExpectMarginalsToBePreserved(source=file), gate.ExpectMissingRatesToBePreserved(source=file)
    assert all(own.passed for own in validate(masked, *suite, gate.ExpectValuesToBeInSourceRange(source=file)))
    assert made == ["read_file", "Comparison", "Comparison"]  # the last has a limit of its own

    before = file.stat()
    source.assign(age=source["age"] % 10 + 10).to_csv(file, index=False)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert file.stat().st_size == before.st_size
    assert not validate(masked, *suite)[0].passed


def test_arguments_override_the_registered_ones_and_may_be_suite_parameters(source, masked, validate):
    frame, older = source.copy(), masked.assign(age=masked["age"] + 15)
    assert register_source(frame, name="people", max_marginal=0.9) == "people"
    frame["age"] = 0
    kind = gate.ExpectMarginalsToBePreserved
    suite = kind(source="people"), kind(source={"$PARAMETER": "table"}, max_marginal={"$PARAMETER": "limit"})
    checks = validate(older, *suite, expectation_parameters={"table": "people", "limit": 0.1})
    assert [(check.passed, check.tolerance) for check in checks] == [(True, 0.9), (False, 0.1)]


def test_files_are_read_as_told_and_a_target_may_be_one(source, masked, tmp_path, validate):
    for name, frame in {"source": source, "target": masked.assign(age=masked["age"] + 15)}.items():
        frame.to_csv(tmp_path / name, index=False, header=False)
    files = {"source": tmp_path / "source", "reading": {"header": list(source.columns)}}
    suite = [gate.ExpectMarginalsToBePreserved(**files, target=target) for target in (None, tmp_path / "target")]
    plain, against_target = validate(masked, *suite)
    assert plain.passed
    assert "'age' changed" in against_target.summary


def test_a_large_source_is_sampled_and_counts_still_see_every_row(file, masked, validate, monkeypatch):
    monkeypatch.setattr(policy, "LARGE_ROWS", 300)
    monkeypatch.setattr(policy, "SAMPLE_ROWS", 50)
    monkeypatch.setitem(CHECKS, "strata", lambda own: Check(name="", status="passed", summary=str(len(own.rows))))
    release = masked.assign(height=masked["height"].mask(masked.index == 7, 300))
    suite = ExpectMaskingCheckToPass(source=file, check="strata"), gate.ExpectValuesToBeInSourceRange(source=file)
    sample, outside = validate(release, *suite)
    assert sample.summary == "50"
    assert outside.effect == pytest.approx(1 / 600)


def test_every_key_of_the_marking_and_the_gate_is_a_keyword(source):
    keywords = inspect.signature(register_source).parameters.keys() - {"original", "name", "seed", "method_limits"}
    assert keywords == set(ExpectMaskingCheckToPass.success_keys) - {"source", "check", "reading"}
    assert keywords | sources._MethodLimits.__optional_keys__ >= MARKING_KEYWORDS | GateConfig.model_fields.keys()
    with pytest.raises(popmask.InputError, match="Did you mean 'max_leak'"):
        register_source(source, ["weight"], max_leek=0.1)


def test_an_expectation_refuses_what_a_suite_must_not_store(source):
    address = f"s3://me:{SECRET}@bucket/people.csv"
    for arguments in {"source": source}, {"target": source}, {"source": address}, {"seed": 7}:
        with pytest.raises(ValueError, match=r"register_source|credentials|extra fields") as caught:
            gate.ExpectGroupsToBeIndependent(**{"source": "people"} | arguments)
        assert SECRET not in str(caught.value)
    with pytest.raises(ValueError, match="register_source"):
        gate.ExpectGroupsToBeIndependent(source="people").source = source


def test_a_saved_checkpoint_runs_in_a_new_process_and_stores_no_cell(file, source, tmp_path):
    release = source.copy()
    release.loc[60:, "weight"] = np.random.default_rng(0).permutation(source["weight"][60:])
    release.sample(frac=1, random_state=0).to_csv(tmp_path / "release.csv", index=False)
    reference = reference_for_frame(source, 0, {"marked": ["weight"]})
    assert SECRET in str(CHECKS["surviving_pairs"](Comparison(reference, pa.table(release))).details)
    context = gx.get_context(mode="file", project_root_dir=tmp_path)
    gate.add_to_project(context)
    asset = context.data_sources.add_pandas("mine").add_csv_asset("release", tmp_path / "release.csv")
    suite = [
        gate.ExpectMarginalsToBePreserved(source=file, marked=["weight"]),
        gate.ExpectSourcePairsToNotSurvive(source=file, marked=["weight"]),
        ExpectMaskingCheckToPass(source="<b>people</b>", check="strata"),
    ]
    definition = gx.ValidationDefinition(
        name="release",
        data=asset.add_batch_definition_whole_dataframe("all"),
        suite=context.suites.add(gx.ExpectationSuite("release", suite)),
    )
    checkpoint = gx.Checkpoint(
        name="release",
        validation_definitions=[context.validation_definitions.add(definition)],
        actions=[gx.checkpoint.UpdateDataDocsAction(name="docs")],
        result_format="COMPLETE",
    )
    context.checkpoints.add(checkpoint)

    program = """import sys, great_expectations as gx
(run,) = gx.get_context(mode="file", project_root_dir=sys.argv[1]).checkpoints.get("release").run().run_results.values()
print([result.success for result in run.results])"""
    done = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, text=True, check=False)
    assert done.stdout.strip() == "[True, False, False]", done.stderr

    stored = [path for path in (tmp_path / "gx").rglob("*") if path.is_file()]
    assert [path for path in stored if SECRET.encode() in path.read_bytes()] == []
    (page,) = (tmp_path / "gx/uncommitted/data_docs/local_site/validations").rglob("*.html")
    text = " ".join(re.sub(r"<[^>]*>", "", page.read_text()).split())
    assert f"Each variable must have the distribution that it has in {file}. With marked weight." in text
    assert "rows still hold a source pair" in text
    assert "(limit 0.005, chance" in text
    assert text.count("&lt;b&gt;people") == 2  # in the sentence, and in the reason


def test_the_atomic_renderer_has_the_same_sentence():
    expectation = gate.ExpectGroupsToBeIndependent(source="people.csv", groups=[["a", "b"], ["c"]])
    expectation.render()
    (content,) = expectation.rendered_content
    assert content.value.template.endswith("independent of the rest. With groups $groups.")
    assert content.value.params["groups"]["value"] == "(a, b), (c)"


def test_gates_in_two_threads_overlap_and_touch_nothing_of_the_callers(comparison, caplog, capsys):
    context, barrier = gx.get_context(mode="ephemeral"), threading.Barrier(2, timeout=60)
    caplog.set_level(logging.DEBUG, "great_expectations")

    def gate_of(label):
        def meet(_):
            barrier.wait()
            assert project_manager.get_current_project() is context
            assert logging.getLogger("great_expectations").level == logging.DEBUG
            return Check(name="meet", status=Status.PASSED, summary=label)

        return expectations.run_gate(comparison, {"meet": meet, "raises": lambda _: int(SECRET)})

    with ThreadPoolExecutor(2) as pool:
        verdicts = list(pool.map(gate_of, "ab"))
    assert [verdict["meet"].summary for verdict in verdicts] == ["a", "b"]
    assert [verdict.objection for verdict in verdicts] == ["failed raises"] * 2
    assert SECRET not in caplog.text
    assert capsys.readouterr() == ("", "")


def test_an_error_inside_great_expectations_quotes_no_value(caplog):
    caplog.set_level(logging.DEBUG, "great_expectations")
    expectation = gx.expectations.ExpectColumnValuesToBeBetween(column="town", min_value=2)
    with pytest.raises(popmask.PopmaskError, match="withheld") as caught:
        validation.validate(pa.table({"town": [SECRET]}), [expectation])
    assert caught.value.__context__ is None
    assert SECRET not in caplog.text


def test_the_gates_own_suite_uses_the_named_expectations(comparison, monkeypatch):
    seen = []
    monkeypatch.setattr(expectations, "validate", lambda rows, own: seen.extend(own) or validation.validate(rows, own))
    assert expectations.run_gate(comparison, {name: CHECKS[name] for name in ("marginals", "strata")}).passed
    assert list(map(type, seen)) == [gate.ExpectMarginalsToBePreserved, ExpectMaskingCheckToPass]


def test_the_docs_name_every_expectation():
    section = (Path(__file__).parents[2] / "docs/how-to/check-any-release.md").read_text()
    for kind in ExpectMaskingCheckToPass.__subclasses__():
        assert getattr(gate, kind.__name__) is kind
        assert f"| `{kind.__name__}` | `{kind(source='people').check}` |" in section


@pytest.mark.parametrize("module", [expectations, sources])
def test_the_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed
