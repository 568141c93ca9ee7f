"""Every fenced block of the README and the docs is run, or, where it cannot be, read by the code that would run it."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import great_expectations as gx
import numpy as np
import pytest
import yaml
from mkdocs.__main__ import cli as mkdocs
from typer.main import get_command

import popmask
from popmask.cli import app
from popmask.methods.settings import DataConfig
from tests.examples import stand_ins
from tests.examples.blocks import TUTORIAL, blocks_of
from tests.examples.outcomes import require_success
from tests.examples.stand_ins import ROOT
from tests.samples import fix_key

PAGES = [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


BLOCKS = [block for page in PAGES if page != TUTORIAL for block in blocks_of(page)]
"""The tutorial's depend on each other, so test_tutorial.py runs them."""


def blocks(kind):
    return [block for block in BLOCKS if block.kind == kind]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand_ins.data_folder(tmp_path, rows=700)
    return tmp_path


def test_every_block_is_of_a_kind_that_is_tested():
    """`text` is for what no program reads, such as a diagram."""
    assert [str(block) for block in BLOCKS if block.kind not in ("python", "yaml", "sh", "toml", "text")] == []


def test_the_blocks_include_a_run_on_dask_and_one_on_s3():
    assert any(yaml.safe_load(block.text).get("engine") == "dask" for block in WHOLE)
    assert any(re.search(r"popmask run .*--out s3://bucket", block.text) for block in blocks("sh"))


def given_names():
    """What the pages' prose introduces, and their Python then uses."""
    table, rng = stand_ins.people(900)[["sex", "height", "weight"]], np.random.default_rng(0)
    suite = gx.get_context(mode="ephemeral").suites.add(gx.ExpectationSuite("mine"))
    names = {"popmask": popmask, "original": table, "source": table[:700]}
    names |= {"target": stand_ins.masked(table[700:], "weight", rng), "suite": suite}
    return names | {"labels": table[["sex"]], "vectors": rng.normal(size=(900, 4)), "consents": table.index < 100}


@pytest.mark.parametrize("page", dict.fromkeys(block.page for block in blocks("python")))
def test_the_python_of_a_page_runs_from_top_to_bottom(page, folder):
    stand_ins.data_folder(folder)
    names = {"__name__": "__main__", **given_names()}
    for block in blocks("python"):
        if block.page == page:
            stand_ins.supply(block.text, folder, page)
            exec(compile("\n" * block.line + block.text, ROOT / page, "exec"), names)  # noqa: S102


def is_whole(config):
    says_what_to_do = {"marking", "methods", "steps", "tables"} & config.keys() or "target" in config.get("data", {})
    return "populations" in config or ("source" in config.get("data", {}) and bool(says_what_to_do))


WHOLE = [block for block in blocks("yaml") if is_whole(yaml.safe_load(block.text))]


@pytest.mark.parametrize("block", WHOLE, ids=str)
def test_a_whole_config_runs(block, folder, cli, prefect_server):
    config = stand_ins.quick(yaml.safe_load(block.text))
    (path := folder / "configs/example.yaml").parent.mkdir()
    path.write_text(yaml.safe_dump(config, sort_keys=False))
    stand_ins.supply(block.text, path.parent, block.page)
    require_success(cli, path, config, folder / "out")


@pytest.mark.parametrize("block", [block for block in blocks("yaml") if block not in WHOLE], ids=str)
def test_a_part_of_a_config_is_valid_in_one(block, folder, cli):
    """A config is validated before its source is looked for, so only that may be wrong."""
    part, marking = yaml.safe_load(block.text), {"marked": ["weight"]}
    part = {"marking": marking | part} if "variables" in part else part
    errors = []
    if "source" in part.get("data", {}):
        DataConfig(source=part["data"]["source"])
    for rest in {}, {"marking": marking}, {"methods": ["cart"]}:
        config = rest | part | {"data": part.get("data", {}) | {"source": "absent.csv"}}
        (folder / "part.yaml").write_text(yaml.safe_dump(config))
        errors.append(json.loads(cli("run", "part.yaml", "--json").stdout)["error"])
    assert any("absent.csv does not exist" in error for error in errors), errors


@pytest.mark.parametrize("block", blocks("toml"), ids=str)
def test_the_entry_points_are_in_groups_that_popmask_reads(block):
    groups = tomllib.loads(block.text)["project"]["entry-points"]
    source = "".join(path.read_text() for path in Path(popmask.__file__).parent.rglob("*.py"))
    kinds = re.findall(r'\bfind\(\s*"(\w+)"', source)
    assert set(groups) <= {f"popmask.{kind}s" for kind in kinds} | set(re.findall(r'"(popmask\.\w+)"', source))


ONLY_PARSED = {"demo", "serve", "worker"}
"""These take minutes or never end. They are run in tests/service and tests/drills."""
SURVEY = {"name": "survey", "data": {"source": "survey.csv", "identifiers": ["id"]}, "marking": {"marked": ["income"]}}


class Terminal:
    """Runs popmask's commands in the current folder, with real values for their placeholders."""

    def __init__(self, cli, request):
        self.cli, self.request = cli, request

    def succeed(self, *words):
        answer = json.loads(self.cli(*words, "--json").stdout)
        assert answer["exit_status"] == 0, (words, answer.get("error"))
        return answer

    def release_survey(self, **publish):
        stand_ins.supply("survey.csv", Path())
        Path("survey.yaml").write_text(yaml.safe_dump(SURVEY | {"seed": 1, "publish": publish}))
        return self.succeed("run", "survey.yaml")

    def version(self):
        return next(Path("out/public").glob("*/*"), None) or Path(self.release_survey()["release"])

    def run(self, line):
        stand_ins.supply(line, Path())
        for config in re.findall(r"configs/\S+\.yaml", line):
            stand_ins.place(ROOT / config, Path.cwd())
        if "survey.yaml" in line:
            stand_ins.supply("survey.csv", Path())
            Path("survey.yaml").write_text(yaml.safe_dump(SURVEY | {"seed": 1}))
        if "s3://bucket" in line:
            line = line.replace("s3://bucket", self.request.getfixturevalue("bucket").url)
        if "RUN" in line:
            held = self.release_survey(approval="required", allow_repeats=True)
            line = line.replace("RUN", str(Path(held["report"]).parent))
            Path("survey.csv").write_text(Path("survey.csv").read_text().rsplit("\n", 2)[0] + "\n")
        if "VERSION" in line:
            versions = [*Path("out/private").glob("*/withdrawn/*")] or [self.version()]
            line = line.replace("VERSION", versions[0].name)
        if "[NAME]" in line:
            self.version()
        if "--new-ledger" in line:
            self.version()
            shutil.rmtree("out/private/.ledger")
        answer = self.succeed(*shlex.split(re.sub(r"\[?NAME]?", "survey", line)))
        if answer.get("outcome") == "published":
            self.succeed("verify", answer["release"])


@pytest.mark.parametrize("block", blocks("sh"), ids=str)
def test_the_commands_run(block, folder, cli, prefect_server, request):
    subprocess.run(["sh", "-n"], input=block.text, text=True, check=True)
    fix_key(folder / "out")
    for line in block.text.replace("\\\n", "").splitlines():
        words = [word for word in shlex.split(line, comments=True) if not re.match(r"[A-Z_]+=", word)]
        match words:
            case ["popmask" | "scripts/popmask", command, *arguments] if command in ONLY_PARSED:
                assert not get_command(app).commands[command].make_context(command, arguments).args
            case ["popmask" | "scripts/popmask", *arguments]:
                Terminal(cli, request).run(shlex.join(arguments))
            case [script, *_] if script.startswith("scripts/"):
                assert os.access(ROOT / script, os.X_OK)
            case [".venv/bin/mkdocs", command]:
                assert command in mkdocs.commands
            case _:
                assert words in ([], ["export"]), "This test does not know the program."
