"""Run a study of configs/studies on the public tables: python -m benchmarks.estimators NAME OUT [KEY=VALUE ...]

`only=A,B` keeps those populations, and any other key replaces the study's own.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks import public_data


def run_study(study, out, settings):
    changes = dict(setting.split("=", 1) for setting in settings)
    if only := changes.pop("only", None):
        study["populations"] = [subject for subject in study["populations"] if subject["name"] in only.split(",")]
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / f"{study['name']}.yaml"
        config.write_text(
            yaml.safe_dump(study | {key: yaml.safe_load(text) for key, text in changes.items()}, sort_keys=False)
        )
        return subprocess.run([sys.executable, "-m", "popmask", "study", config, "--out", out]).returncode


def main(name, out, *settings):
    study = yaml.safe_load((public_data.CONFIGS / "studies" / f"{name}.yaml").read_text())
    for subject in study["populations"]:
        if isinstance(subject["source"], str):
            subject["source"] = str(public_data.require(Path(subject["source"]).name))
    return run_study(study, out, settings)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
