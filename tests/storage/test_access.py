"""A private folder that others can read is closed to them, or stops the work."""

import errno
import json
import shutil
from pathlib import Path

import fsspec
import pytest
from moto.s3.responses import S3Response

from popmask import InputError
from popmask.core.storage.locations import write_text
from popmask.release.store import Store

STORE = Path(__file__).parents[1] / "released/be6949d/store"


def call(bucket, method, **arguments):
    fsspec.filesystem("s3").call_s3(method, Bucket=bucket.url[5:], **arguments)


def open_to_anyone(bucket, pattern):
    resource = f"arn:aws:s3:::{bucket.url[5:]}/{pattern}"
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": resource}
    call(bucket, "put_bucket_policy", Policy=json.dumps({"Statement": [statement]}))


@pytest.mark.parametrize("pattern", ["*", "*.parquet", "*/report.html"])
def test_a_bucket_that_shows_private_files_stops_a_run_until_it_shows_only_public_ones(bucket, cli, pattern):
    open_to_anyone(bucket, pattern)
    result = cli("mask", __file__, "--marked", "a", "--out", bucket.url)
    assert (result.exit_code, f"Allow anonymous access to {bucket.url}/public alone" in result.stderr) == (2, True)
    assert fsspec.filesystem("s3").find(bucket.url) == []
    open_to_anyone(bucket, "public/*")
    Store.at(bucket.url).require_writable()


def test_a_key_that_was_opened_by_itself_is_found(bucket):
    store = Store.at(bucket.url)
    write_text(store.key_file, "key")
    store.require_writable()
    call(bucket, "put_object_acl", Key="private/.key.json", ACL="public-read")
    with pytest.raises(InputError, match="Anyone can read"):
        store.require_writable()


def test_no_answer_does_not_pass_for_a_refusal(bucket, monkeypatch):
    def answer(self, request, *arguments, original=S3Response._key_response):
        if "Authorization" in request.headers:
            return original(self, request, *arguments)
        return 501, {}, "<Error><Code>NotImplemented</Code><Message>No answer</Message></Error>"

    monkeypatch.setattr(S3Response, "_key_response", answer)
    with pytest.raises(InputError, match="No answer"):
        Store.at(bucket.url).require_writable()


@pytest.fixture
def store(tmp_path):
    store = Store.at(shutil.copytree(STORE, tmp_path / "store"))
    store.private.chmod(0o755)
    return store


@pytest.mark.parametrize("scheme", ["", "file://", "local://"])
def test_a_folder_that_others_can_read_is_closed(store, scheme):
    Store.at(f"{scheme}{store.root}").require_writable()
    assert store.private.stat().st_mode & 0o777 == 0o700


def refuse(*_):
    raise PermissionError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("chmod", [lambda *_: None, refuse], ids=["ignored", "refused"])
def test_a_file_system_that_keeps_no_modes_stops_all_but_a_withdrawal(store, cli, monkeypatch, chmod):
    real = Path.chmod
    monkeypatch.setattr(Path, "chmod", lambda path, mode: (chmod if path == store.private else real)(path, mode))
    (version,) = (store.public / "cells").iterdir()
    for command in [
        ("mask", __file__, "--marked", "a"),
        ("approve", store.runs("held")[0].id),
        ("releases", "cells", "--withdraw", version.name),
    ]:
        result = cli(*command, "--out", store.root)
        assert (result.exit_code, f"Other users can read {store.private}" in result.stderr) == (2, True)
    assert (version.exists(), (store.public / "held").exists()) == (False, False)
