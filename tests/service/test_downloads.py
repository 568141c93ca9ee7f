import shutil
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from popmask.cli.service.downloads import download_app
from popmask.core.storage.locations import copy, location_of

RELEASE = Path(__file__).parents[1] / "release/format-1/release"
OLD, NEW, PARTIAL = "20260101T000000Z-9", "20260101T000000Z-10", "20270101T000000Z"
CSV = (RELEASE / "data.csv").read_bytes()


def stock(out):
    for version in OLD, NEW, PARTIAL:
        for file in RELEASE.iterdir():
            if version != PARTIAL or file.name == "data.csv":
                copy(file, out / "public/job" / version / file.name)
    for name in "private/secret.txt", f"public/job/{NEW}/unlisted.txt", "public/loose.txt":
        copy(Path(__file__), out / name)
    return out / "public"


def client_of(public, credentials=None):
    return TestClient(download_app(public, credentials, "https://Data.test/releases"), "http://127.0.0.1:4201")


@pytest.fixture(params=["disk", "memory"])
def client(request, tmp_path):
    out = tmp_path if request.param == "disk" else location_of(f"memory://{tmp_path.name}")
    return client_of(stock(out))


def test_whole_versions_are_listed_newest_first(client):
    (release,) = client.get("/index.json").json()["releases"]
    assert [version["version"] for version in release["versions"]] == [NEW, OLD]
    assert all(f"{NEW}/data.csv" in client.get(page).text for page in ("/", "/job", "/job/latest/"))


def test_latest_leads_to_the_newest_version(client, cli, tmp_path):
    answer = client.get("/job/latest/data.csv")
    assert (answer.url.path, answer.content) == (f"/job/{NEW}/data.csv", CSV)
    (tmp_path / "got.zip").write_bytes(archive := client.get("/job/latest.zip").content)
    assert cli("verify", tmp_path / "got.zip").exit_code == 0
    (tmp_path / "got.zip").write_bytes(archive[:-100])
    assert "cut short" in cli("verify", tmp_path / "got.zip").stderr


@pytest.mark.parametrize(
    ("asked", "part"),
    [("0-9", slice(10)), ("100-", slice(100, None)), ("-7", slice(-7, None)), ("5-999999", slice(5, None))],
)
def test_ranges(client, asked, part):
    answer = client.get("/job/latest/data.csv", headers={"Range": f"bytes={asked}"})
    start, end, _ = part.indices(len(CSV))
    assert (answer.status_code, answer.content) == (206, CSV[part])
    assert answer.headers["content-range"] == f"bytes {start}-{end - 1}/{len(CSV)}"


def test_a_range_past_the_end_is_refused(client):
    assert client.get(f"/job/{NEW}/data.csv", headers={"Range": f"bytes={len(CSV)}-"}).status_code == 416
    assert client.head(f"/job/{NEW}/data.csv").headers["content-length"] == str(len(CSV))


def test_nothing_else_can_be_reached(client):
    for path in [
        "/%2e%2e/private/secret.txt",
        "/%2e%2e/",
        "/job/%2e%2e/loose.txt",
        f"/job/{NEW}/..%2f..%2f..%2fprivate%2fsecret.txt",
        f"/job/{NEW}/%2e%2e",
        f"/job/{NEW}/unlisted.txt",
        f"/job/{NEW}/data.csv%00",
        f"/job/{PARTIAL}/data.csv",
        f"/job/{PARTIAL}.zip",
        "/loose.txt",
        "/nobody/latest/",
    ]:
        assert client.get(path).status_code == 404, path
    assert client.put(f"/job/{NEW}/data.csv").status_code == 405


def test_links_are_not_followed(tmp_path):
    public = stock(tmp_path)
    (public / "job" / NEW / "data.csv").unlink()
    (public / "job" / NEW / "data.csv").symlink_to(tmp_path / "private/secret.txt")
    shutil.copytree(RELEASE, tmp_path / "private/held" / NEW)
    (public / "held").symlink_to(tmp_path / "private/held")
    (tmp_path / "linked").symlink_to(public)
    client = client_of(tmp_path / "linked")
    paths = f"/job/{OLD}/data.csv", f"/job/{NEW}/data.csv", f"/held/{NEW}/data.csv", "/held/latest.zip"
    assert [client.get(path).status_code for path in paths] == [200, 404, 404, 404]
    assert "held" not in client.get("/").text


def test_a_password_guards_every_address(tmp_path):
    client = client_of(stock(tmp_path), "reader:pässword")
    for path in "/", "/job/latest/data.csv", "/nothing":
        assert {client.get(path, auth=auth).status_code for auth in (None, ("reader", "wrong"))} == {401}
    assert client.get("/job/latest/data.csv", auth=("reader", "pässword")).content == CSV
    assert client.get("/", auth=("reader", "pässword"), headers={"Host": "any.test"}).status_code == 200


def test_with_no_password_it_answers_only_to_its_own_names(tmp_path):
    client = client_of(stock(tmp_path))

    def statuses(*hosts):
        return {client.get(f"/job/{NEW}/data.csv", headers={"Host": host}).status_code for host in hosts}

    assert statuses("localhost", "localhost:9", "127.0.0.1:4201", "[::1]", "[::1]:4201", "data.test:443") == {200}
    assert statuses("example.test:4201", "127.0.0.1.example.test", "example.test@localhost", "[", "") == {403}
