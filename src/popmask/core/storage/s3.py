"""What s3fs's defaults get wrong for a store: deleting for good, signing links, and asking as a stranger."""

import errno
from typing import Any

import fsspec
from upath import UPath

PROTOCOLS = ("s3", "s3a")
_KEYS_IN_A_REQUEST = 1000
_PERMISSIONS = "s3:DeleteObject, and in a versioned bucket s3:ListBucketVersions and s3:DeleteObjectVersion"

_Objects = list[dict[str, str]]


def erase(place: UPath) -> None:
    """Delete a file or a folder with all its old versions, and raise unless they are gone.

    s3fs's `rm` drops the errors of single keys, and in a versioned bucket only hides a file behind a marker.
    """
    fs: Any = place.fs
    keys = [fs.split_path(path)[1] for path in fs.find(place.path)]
    # This hides the files at once, so that deleting the newest version never uncovers an older one.
    _delete(place, [{"Key": key} for key in keys])
    try:
        versions, markers = _versions(place)
    except OSError as error:
        if not isinstance(error, PermissionError) and error.errno != errno.ENOSYS:
            raise
        # Listing versions is not allowed, or not offered. A bucket that keeps them says so when it deletes.
        key = keys[0] if keys else fs.split_path(place.path)[1]
        is_left = fs.call_s3("delete_object", Bucket=place.drive, Key=key).get("DeleteMarker")
    else:
        _delete(place, versions)
        _delete(place, markers)
        is_left = versions and _versions(place)[0]
    if is_left or fs.exists(place.path):
        raise _refusal(place, "files or their old versions remain")


def _versions(place: UPath) -> tuple[_Objects, _Objects]:
    """The stored versions of every file there, and the delete markers."""
    fs: Any = place.fs
    bucket, key, _ = fs.split_path(place.path)
    pages = [fs.call_s3("list_object_versions", Bucket=bucket, Prefix=key)]
    while (last := pages[-1]).get("IsTruncated"):
        after = {name: last[f"Next{name}"] for name in ("KeyMarker", "VersionIdMarker") if last.get(f"Next{name}")}
        pages.append(fs.call_s3("list_object_versions", Bucket=bucket, Prefix=key, **after))

    def listed(kind: str) -> _Objects:
        found = (item for page in pages for item in page.get(kind, []) if f"{item['Key']}/".startswith(f"{key}/"))
        return [{"Key": item["Key"], "VersionId": item["VersionId"]} for item in found]

    return listed("Versions"), listed("DeleteMarkers")


def _delete(place: UPath, objects: _Objects) -> None:
    fs: Any = place.fs
    errors = []
    for start in range(0, len(objects), _KEYS_IN_A_REQUEST):
        request = {"Objects": objects[start : start + _KEYS_IN_A_REQUEST], "Quiet": True}
        errors += fs.call_s3("delete_objects", Bucket=place.drive, Delete=request).get("Errors", [])
    if errors:
        raise _refusal(place, f"the bucket refused to delete {len(errors):,} object(s) ({errors[0]['Code']})")


def _refusal(place: UPath, finding: str) -> OSError:
    return OSError(errno.EACCES, f"{finding}. Lift any object lock, and allow {_PERMISSIONS}", str(place))


def presigned(place: UPath, seconds: int) -> str:
    """With Signature Version 4, for the bucket's own region. botocore would use version 2, which new buckets refuse."""
    settings = fsspec.config.conf.get("s3", {}).get("config_kwargs", {}) | {"signature_version": "s3v4"}
    signer = fsspec.filesystem("s3", config_kwargs=settings, cache_regions=True)
    return str(signer.sign(place.path, expiration=seconds))


def is_open_to_anyone(place: UPath) -> bool:
    """Whether a request with no credentials gets the file. Only the server's own refusal counts as no."""
    try:
        fsspec.filesystem("s3", anon=True).cat_file(place.path, 0, 1)
    except OSError as error:
        answer = getattr(error.__cause__, "response", None) or {}
        if 400 <= answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) < 500:
            return False
        raise
    return True
