import json
import pickle
import subprocess
import sys

import fsspec
import httpx
import pytest
from moto.s3.exceptions import AccessDeniedByLock
from moto.s3.models import S3Backend

from popmask.core.errors import InputError, PopmaskError
from popmask.core.storage.locations import location_of, names_in, remove, signed_url, write_text
from popmask.release import versions
from popmask.release.ledger.entries import Entry, State
from popmask.release.store import Store

FILES = ["data.csv", "datapackage.json", "report.html"]


def call(bucket, method, **arguments):
    return fsspec.filesystem("s3").call_s3(method, Bucket=bucket.url[5:], **arguments)


def deny_deletes(bucket, pattern):
    resource = f"arn:aws:s3:::{bucket.url[5:]}/{pattern}"
    statement = {"Effect": "Deny", "Principal": "*", "Action": "s3:DeleteObject", "Resource": resource}
    call(bucket, "put_bucket_policy", Policy=json.dumps({"Statement": [statement]}))


def keep_versions(bucket):
    call(bucket, "put_bucket_versioning", VersioningConfiguration={"Status": "Enabled"})


def stored(bucket, prefix):
    listing = call(bucket, "list_object_versions", Prefix=prefix)
    return sorted(item["Key"] for item in listing.get("Versions", []) + listing.get("DeleteMarkers", []))


def published(bucket):
    version, kept = location_of(f"{bucket.url}/public/job/1"), location_of(f"{bucket.url}/private/withdrawn")
    for name in FILES:
        write_text(version / name, name)
    return version, kept


@pytest.mark.parametrize("refused", ["data.csv", "datapackage.json"])
def test_a_refused_delete_fails_the_withdrawal_until_it_is_allowed(bucket, refused):
    version, kept = published(bucket)
    deny_deletes(bucket, f"public/job/1/{refused}")
    with pytest.raises(PopmaskError, match=r"The withdrawal failed.*AccessDenied"):
        versions.take_down(version, kept)
    assert names_in(version) == [refused]
    call(bucket, "delete_bucket_policy")
    versions.take_down(version, kept)
    assert (stored(bucket, "public"), names_in(kept)) == ([], FILES)


def test_a_withdrawal_removes_old_versions_and_nothing_else(bucket, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")  # several pages
    keep_versions(bucket)
    published(bucket)
    version, kept = published(bucket)
    call(bucket, "delete_object", Key="public/job/1/report.html")
    write_text(version.with_name("1-2") / "data.csv", "a later version")
    versions.take_down(version, kept)
    assert stored(bucket, "public") == ["public/job/1-2/data.csv"]


def test_a_locked_old_version_fails_the_withdrawal(bucket):
    call(bucket, "delete_bucket")
    call(bucket, "create_bucket", ObjectLockEnabledForBucket=True)
    version, kept = published(bucket)
    call(bucket, "put_object_legal_hold", Key="public/job/1/data.csv", LegalHold={"Status": "ON"})
    with pytest.raises(PopmaskError, match="The withdrawal failed"):
        versions.take_down(version, kept)


def test_only_a_versioned_bucket_needs_the_right_to_list_versions(bucket, monkeypatch):
    def forbidden(*_, **__):
        raise AccessDeniedByLock  # whose code is the plain AccessDenied

    monkeypatch.setattr(S3Backend, "list_object_versions", forbidden)
    version, _ = published(bucket)
    remove(version)
    assert names_in(version) == []
    keep_versions(bucket)
    published(bucket)
    with pytest.raises(OSError, match="s3:ListBucketVersions"):
        remove(version)


def test_a_bucket_that_would_keep_the_copy_of_the_source_is_refused_before_any_work(bucket):
    deny_deletes(bucket, "private/*")
    with pytest.raises(InputError, match="refused to delete"):
        Store.at(bucket.url).require_writable()


def test_any_other_file_system_is_checked_too(monkeypatch):
    write_text(file := location_of("memory://removal/file"), "text")
    with monkeypatch.context() as patch:
        patch.setattr(file.fs, "rm", lambda *_, **__: None)
        with pytest.raises(OSError, match="could not be deleted"):
            remove(file.parent)
    remove(file.parent)


def test_links_are_signed_with_version_4_for_the_region_of_the_bucket(bucket):
    call(bucket, "delete_bucket")
    call(bucket, "create_bucket", CreateBucketConfiguration={"LocationConstraint": "eu-central-1"})
    write_text(file := location_of(f"{bucket.url}/data.csv"), "rows")
    url = httpx.URL(signed_url(file, 60))
    assert url.params["X-Amz-Algorithm"] == "AWS4-HMAC-SHA256"
    assert ("/eu-central-1/s3/" in url.params["X-Amz-Credential"], httpx.get(url).text) == (True, "rows")


def test_a_place_that_is_sent_to_another_process_sees_new_files(bucket):
    program = (
        "import pickle, sys; folder = pickle.load(sys.stdin.buffer); list(folder.iterdir());"
        "folder.fs.call_s3('put_object', Bucket=folder.drive, Key='work/second'); print(len(list(folder.iterdir())))"
    )
    write_text((folder := location_of(f"{bucket.url}/work")) / "first", "")
    found = subprocess.run([sys.executable, "-c", program], input=pickle.dumps(folder), capture_output=True, check=True)
    assert int(found.stdout) == 2


def test_the_history_follows_a_withdrawal_that_fails_and_is_repeated(bucket, cli):
    version = location_of(f"{bucket.url}/public/job/20260101T000000Z")
    for name in FILES:
        write_text(version / name, name)
    entry = Entry(name="job", version=version.name, state=State.PUBLISHED, method="swap", rows=1)
    Store.at(bucket.url).ledger.save(entry)
    withdraw = "releases", "job", "--withdraw", version.name, "--out", bucket.url
    deny_deletes(bucket, "public/*/data.csv")
    assert cli(*withdraw).exit_code == 1
    assert "partly withdrawn" in cli("releases", "--out", bucket.url).stdout
    call(bucket, "delete_bucket_policy")
    assert cli(*withdraw).exit_code == 0
    write_text(version / "data.csv", "left by a withdrawal that did not check")
    assert ("withdrawn already" in cli(*withdraw).stderr, names_in(version)) == (True, [])
