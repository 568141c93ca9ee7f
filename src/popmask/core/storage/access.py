"""Who else can read a location."""

import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

from popmask.core.errors import InputError
from popmask.core.storage import s3
from popmask.core.storage.locations import Location, signed_url

_SECONDS = 30


def close_to_others(folder: Path, remedy: str) -> None:
    """Make a folder owner-only, and see that it is. FAT, and Windows drives under WSL, accept a mode and ignore it."""
    with suppress(OSError):
        folder.chmod(0o700)
    if folder.stat().st_mode & 0o077:
        raise InputError(f"Other users can read {folder}, and its mode cannot be changed. {remedy}.")


def is_open_to_anyone(place: Location) -> bool:
    """Whether a file in a bucket can be fetched with no credentials. Raises an OSError if there is no answer."""
    if not isinstance(place, Path) and place.protocol in s3.PROTOCOLS:
        return s3.is_open_to_anyone(place)
    url = signed_url(place, _SECONDS)
    if not (url and url.startswith("http")):
        return False
    try:
        with urllib.request.urlopen(url.split("?")[0], timeout=_SECONDS) as answer:
            return bool(answer.read() == place.read_bytes())
    except urllib.error.HTTPError as error:
        if error.code >= 500:
            raise
        return False
