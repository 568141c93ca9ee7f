import json

import fsspec
import httpx
import pytest
import yaml
from starlette.testclient import TestClient

from popmask.cli.service.downloads import download_app
from popmask.release import versions
from popmask.release.store import Store


@pytest.fixture
def release_to(bucket, prefect_server, cli, tmp_path):
    def run(rows, **config):
        rows.to_csv(f"{bucket.url}/in/survey.csv.gz", index=False, compression={"method": "gzip", "mtime": 0})
        data = {"source": f"{bucket.url}/in/survey.csv.gz", "identifiers": ["id"]}
        (tmp_path / "job.yaml").write_text(yaml.safe_dump({"data": data, "marking": {"marked": "weight"}, **config}))
        return json.loads(cli("run", tmp_path / "job.yaml", "--out", f"{bucket.url}/out", "--json").stdout)

    return run


@pytest.mark.drill
def test_a_store_in_a_bucket(release_to, bucket, survey, cli, tmp_path, monkeypatch):
    out, copy, copied = f"{bucket.url}/out", versions.copy, []
    downloads = TestClient(download_app(Store.at(out).public, None, "http://testserver"), follow_redirects=False)

    def cut_short(source, destination):
        if copied:
            raise OSError(28, "No space left")
        copied.append(copy(source, destination))

    with monkeypatch.context() as patch:
        patch.setattr(versions, "copy", cut_short)
        assert release_to(survey[:500])["exit_status"] == 1
    assert downloads.get("/index.json").json() == {"releases": []}
    assert "interrupted" in cli("releases", "--out", out).stdout
    assert release_to(survey[:501])["exit_status"] == 3  # one file is public, so its rows are spent

    result = release_to(survey[:500])
    assert (result["warnings"], "gate-swap" in result["reused"]) == ([], True)
    assert [path for path in bucket.writes if "/public/job/" in path][-1].endswith("/datapackage.json")
    for name, url in result["links"].items():
        assert httpx.get(url.split("?")[0]).status_code == 403
        (tmp_path / "download").mkdir(exist_ok=True)
        (tmp_path / "download" / name).write_bytes(httpx.get(url).raise_for_status().content)
    assert cli("verify", tmp_path / "download").exit_code == cli("verify", result["release"]).exit_code == 0

    signed = downloads.get(f"/job/{result['version']}/data.csv").headers["location"]
    assert httpx.get(signed, headers={"Range": "bytes=0-2"}).text == "sex"
    assert not fsspec.filesystem("s3").glob(f"{out}/private/**/*.arrow")
    assert cli("releases", "job", "--withdraw", result["version"], "--out", out).exit_code == 0
    assert not fsspec.filesystem("s3").find(f"{out}/public")
    assert cli("verify", f"{out}/private/job/withdrawn/{result['version']}").exit_code == 0


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("s3://no-such-bucket/out", "bucket does not exist"),
        ("s3://key:secret@bucket/out", "credentials in the environment"),
        ("s4://bucket", "Cannot open s4://"),
        (__file__, "a file is in the way"),
    ],
)
def test_an_unusable_store_is_named_before_any_work(s3_server, cli, out, message):
    result = cli("mask", __file__, "--marked", "a", "--out", out)
    assert (result.exit_code, message in result.stderr, "secret@" in result.stderr) == (2, True, False)
