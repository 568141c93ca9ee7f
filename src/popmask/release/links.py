"""Where a published version can be downloaded, and where a run is reviewed."""

import os

from popmask.core.storage.locations import Location, names_in, signed_url

DOWNLOAD_URL, REVIEW_URL = "POPMASK_DOWNLOAD_URL", "POPMASK_REVIEW_URL"
_WEEK = 7 * 86_400  # the longest that S3 allows


def download_links(version: Location) -> dict[str, str]:
    """By file name: on the download server if there is one, or else presigned. A plain folder has none."""
    files = names_in(version)
    if server := os.environ.get(DOWNLOAD_URL, "").rstrip("/"):
        base = f"{server}/{version.parent.name}/{version.name}"
        return {archive_name(version): f"{base}.zip"} | {name: f"{base}/{name}" for name in files}
    return {name: url for name in files if (url := signed_url(version / name, _WEEK))}


def review_link(run: Location) -> str | None:
    """The page of the run in this folder, if there is a review site."""
    site = os.environ.get(REVIEW_URL, "").rstrip("/")
    return f"{site}/runs/{run.parent.name}/{run.name}/" if site else None


def archive_name(version: Location) -> str:
    return f"{version.parent.name}-{version.name}.zip"
