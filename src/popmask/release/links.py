"""Where a published version can be downloaded."""

import os

from popmask.core.storage.locations import Location, names_in, signed_url

DOWNLOAD_URL = "POPMASK_DOWNLOAD_URL"
_WEEK = 7 * 86_400  # the longest that S3 allows


def download_links(version: Location) -> dict[str, str]:
    """By file name: on the download server if there is one, or else presigned. A plain folder has none."""
    files = names_in(version)
    if server := os.environ.get(DOWNLOAD_URL, "").rstrip("/"):
        base = f"{server}/{version.parent.name}/{version.name}"
        return {archive_name(version): f"{base}.zip"} | {name: f"{base}/{name}" for name in files}
    return {name: url for name in files if (url := signed_url(version / name, _WEEK))}


def archive_name(version: Location) -> str:
    return f"{version.parent.name}-{version.name}.zip"
