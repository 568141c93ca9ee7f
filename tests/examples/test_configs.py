"""Every file in configs/ goes through its flow."""

import pytest
import yaml

from benchmarks.public_data import CONFIGS
from tests.examples.outcomes import require_success
from tests.examples.stand_ins import place

pytestmark = pytest.mark.usefixtures("prefect_server")


def named(path):
    return str(path.relative_to(CONFIGS))


@pytest.mark.parametrize("config", sorted(path for path in CONFIGS.rglob("*") if path.is_file()), ids=named)
def test_a_config_runs(config, cli, tmp_path):
    require_success(cli, *place(config, tmp_path), tmp_path / "out")


@pytest.mark.drill
@pytest.mark.parametrize("config", sorted(CONFIGS.glob("*.yaml")), ids=named)
def test_a_release_runs_at_full_size_on_its_own_data(config, cli, tmp_path, public_table):
    content = yaml.safe_load(config.read_text()) | {"seed": 1}
    if isinstance(content["data"]["source"], str):
        source = CONFIGS / content["data"]["source"]
        content["data"]["source"] = str(source if source.exists() else public_table(source.name))
    (tmp_path / config.name).write_text(yaml.safe_dump(content, sort_keys=False))
    require_success(cli, tmp_path / config.name, content, tmp_path / "out")
