import os
import tempfile

# Before any library reads them.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    OMP_NUM_THREADS="1",
    OPENBLAS_NUM_THREADS="1",
    PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL",
)
os.environ.pop("PREFECT_API_URL", None)
if "PYTEST_XDIST_WORKER" not in os.environ:  # a worker shares its controller's, with the server's password in it
    _PREFECT_HOME = tempfile.TemporaryDirectory(prefix="popmask-tests-")
    os.environ["PREFECT_HOME"] = _PREFECT_HOME.name

import gc
import json
import logging
import secrets
import threading
from dataclasses import dataclass
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import settings
from typer.testing import CliRunner

from benchmarks import planted, public_data
from popmask.cli import app
from tests.samples import fix_key
from tests.service.running import until

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")
gc.set_threshold(100_000)  # the libraries make millions of lasting objects, which are slow to collect among


def pytest_make_parametrize_id(val, argname):
    """A compressed file holds its time, so as an id it could differ between the test processes."""
    return argname if isinstance(val, bytes) else None


def pytest_configure_node(node):
    """The controller starts one Prefect server for all the test processes, while they collect."""
    from popmask.flows.server import embedded_server

    node.workerinput["prefect_api"] = embedded_server()[1]


def pytest_collection_modifyitems(items):
    """A file stays in one process, which makes its fixtures once. The long files go first, so both end together."""
    with_flows = {item.path for item in items if "prefect_server" in item.fixturenames}
    items.sort(key=lambda item: (item.path.parent.name != "service", item.path not in with_flows))
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def people(rng):
    return planted.people(rng, 1500)


@pytest.fixture
def survey(rng):
    """Narrow, so that a flow is quick, and with an identifier."""
    return planted.people(rng, 1500)[["sex", "age", "weight"]].assign(id=[f"p{number}" for number in range(1500)])


@pytest.fixture
def public_table():
    def find(name):
        return public_data.find(name) or pytest.skip(f"POPMASK_TEST_DATA does not hold {name}")

    return find


@pytest.fixture(scope="session")
def prefect_server(pytestconfig):
    """The server's folder. Another process uses the server meanwhile, so a test must look only at its own runs."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from popmask.flows.server import answers, prefect_api

    url = getattr(pytestconfig, "workerinput", {}).get("prefect_api")
    if url:
        until(lambda: answers(url))
    with temporary_settings({PREFECT_API_URL: url}), prefect_api():
        yield Path(os.environ["PREFECT_HOME"])


@pytest.fixture
def own_runs(prefect_server):
    """Gives a filter for this test's flow runs, once the server has recorded their tasks."""
    from prefect import get_client, tags
    from prefect.client.schemas.filters import FlowRunFilter

    from popmask.flows.server import _settle

    def recorded():
        own = FlowRunFilter(tags={"all_": [tag]})
        with get_client(sync_client=True) as client:
            _settle([run.id for run in client.read_flow_runs(flow_run_filter=own)])
        return own

    with tags(tag := secrets.token_hex(8)):
        yield recorded


@pytest.fixture(scope="session")
def cli():
    return lambda *arguments: CliRunner().invoke(app, [str(argument) for argument in arguments])


@dataclass
class Outcome:
    status: int
    text: str
    error: str
    out: Path

    @property
    def releases(self):
        return sorted(self.out.glob("public/*/*"))

    @property
    def release(self):
        return self.releases[-1]

    @property
    def run(self):
        return max(self.out.glob("private/*/*/metrics.json"), key=lambda path: path.stat().st_mtime_ns).parent

    @property
    def metrics(self):
        return json.loads((self.run / "metrics.json").read_text())

    @property
    def manifest(self):
        return json.loads((self.release / "datapackage.json").read_text())


@pytest.fixture(scope="session")
def run_in(prefect_server, cli):
    """Run the release flow on a frame or a path (or `data`'s own source), with the given config keys."""

    def run(folder, source, data=None, flags=(), **config):
        if isinstance(source, pd.DataFrame):
            source.to_csv(folder / "source.csv", index=False)
            source = "source.csv"
        content = {"name": "test", "data": {"source": source and str(source), **(data or {})}, "seed": 1, **config}
        (folder / "config.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        fix_key(folder / "out")
        result = cli("run", folder / "config.yaml", "--out", folder / "out", *flags)
        return Outcome(result.exit_code, result.stdout, result.stderr, folder / "out")

    return run


@pytest.fixture
def mask_survey(run_flow):
    def run(rows, identifiers=("id",), **config):
        return run_flow(rows, {"identifiers": list(identifiers)}, **{"marking": {"marked": ["weight"]}} | config)

    return run


@pytest.fixture
def run_flow(run_in, tmp_path):
    return lambda *arguments, **keywords: run_in(tmp_path, *arguments, **keywords)


@dataclass
class Bucket:
    url: str
    writes: list[str]
    """The path of each PUT that the server has carried out, in order."""


@pytest.fixture(scope="session")
def s3_server():
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    app, writes, one_at_a_time = DomainDispatcherApplication(create_backend_app), [], threading.Lock()

    def recording(request, respond):
        with one_at_a_time:  # S3's conditional writes are atomic, and moto's are not
            answer = app(request, respond)  # first, since it has yet to read the body from a client that may be killed
            writes.extend([request["PATH_INFO"]] * (request["REQUEST_METHOD"] == "PUT"))
            return answer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, recording, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.port}")
        for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
            patch.setenv(name, "testing")
        yield writes
    server.shutdown()


@pytest.fixture
def bucket(s3_server):
    fsspec.filesystem("s3").mkdir(name := f"bucket-{secrets.token_hex(4)}")
    s3_server.clear()
    return Bucket(f"s3://{name}", s3_server)
