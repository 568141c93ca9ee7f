"""The package as users install it, away from the checkout. Its dependencies are this environment's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.drill
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_package_runs_the_demo(origin, tmp_path):
    def run(*command, **environment):
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment, text=True)

    pip, options = [sys.executable, "-m", "pip"], ["--quiet", "--no-deps", "--no-build-isolation"]
    package = f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        run(*pip, "wheel", *options, package)
        (package,) = tmp_path.glob("*.whl")
    run(*pip, "install", *options, "--target", "site", package)
    own = {"PYTHONPATH": str(tmp_path / "site"), "PREFECT_HOME": str(tmp_path / "prefect")}
    assert run(sys.executable, "-c", "import popmask.flows as f; print(f.__file__)", **own).startswith(str(tmp_path))
    answer = json.loads(run(sys.executable, "site/bin/popmask", "demo", "--json", **own))
    provenance = json.loads(Path(answer["report"]).with_name("provenance.json").read_text())
    commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip() if origin == "git" else None
    assert (answer["outcome"], provenance["software"]["commit"]) == ("published", commit)
