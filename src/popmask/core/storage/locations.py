"""Reading and writing a location, which is a local path or an fsspec URL, and the random keys kept at one."""

import errno
import hashlib
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from upath import UPath

from popmask.core.errors import InputError, PopmaskError
from popmask.core.storage import s3

Location = Path | UPath
_KEY_BYTES = 32


def location_of(location: str | Path) -> Location:
    """An absolute location."""
    text = str(location)
    if "://" not in text or text.startswith(("file://", "local://")):  # fsspec would write these for all to read
        return Path(text.split("://", 1)[-1]).resolve()
    parts = urlsplit(text)
    if parts.password or parts.query:
        raise InputError("Prefect stores a store's address, so give its credentials in the environment, not the URL.")
    # Other processes write here too. As an option, it survives pickling. SFTP keeps no listings, and rejects it.
    options: dict[str, Any] = {} if parts.scheme in ("sftp", "ssh") else {"use_listings_cache": False}
    try:
        place: UPath = UPath(text, **options)
        _ = place.fs  # imports the protocol's package
    except (ImportError, ValueError):
        package = "popmask's s3 extra" if parts.scheme.startswith("s3") else "the fsspec package for that protocol"
        raise InputError(
            f"Cannot open {parts.scheme}:// addresses. Check the spelling, or install {package}."
        ) from None
    return place


def is_object_store(place: Location) -> bool:
    """Such a store has no folders, and shows a file only once it is whole."""
    return not isinstance(place, Path) and bool(place.fs.async_impl)


def make_folder(folder: Location, mode: int = 0o700) -> None:
    if isinstance(folder, Path):
        if not folder.is_dir():
            make_folder(folder.parent, mode)
            folder.mkdir(mode, exist_ok=True)
    elif not is_object_store(folder):  # where this would make a misspelt bucket
        folder.fs.makedirs(folder.path, exist_ok=True)


def names_in(folder: Location) -> list[str]:
    try:
        return sorted(child.name for child in folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


@contextmanager
def owner_only(place: Location, *, is_durable: bool = True) -> Iterator[Path]:
    """A local file to write, which moves to the location only when it is complete."""
    make_folder(place.parent)
    handle, name = tempfile.mkstemp(dir=place.parent if isinstance(place, Path) else None, prefix=".")
    os.close(handle)  # Windows cannot rename an open file
    draft = Path(name)
    try:
        yield draft
        if isinstance(place, Path):
            if is_durable:
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
            draft.replace(place)
        else:
            with _whole(place) as path:
                place.fs.put_file(name, path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def owner_only_folder(place: Location, drafted_in: Location) -> Iterator[Path]:
    """A local folder to fill, whose files replace the location's and are then read-only."""
    nearby = drafted_in if isinstance(drafted_in, Path) else None
    with tempfile.TemporaryDirectory(dir=nearby, prefix=".") as parent:
        (draft := Path(parent) / "draft").mkdir(0o700)
        yield draft
        remove(place)
        for file in draft.iterdir():
            file.chmod(0o400)
            if not isinstance(place, Path):
                with _whole(place / file.name) as path:
                    place.fs.put_file(str(file), path)
        if isinstance(place, Path):
            draft.rename(place)


@contextmanager
def _whole(place: UPath) -> Iterator[str]:
    make_folder(place.parent)
    if is_object_store(place):
        yield place.path
    else:
        yield (hidden := place.with_name(f".{secrets.token_hex(8)}").path)
        place.fs.mv(hidden, place.path)


def read_bytes(place: Location) -> bytes:
    """In one request, so that a file that is being replaced is seen in one state or the other."""
    return place.read_bytes() if isinstance(place, Path) else bytes(place.fs.cat_file(place.path))


def write_text(place: Location, text: str) -> None:
    with owner_only(place) as draft:
        draft.write_text(text, encoding="utf-8")


def create(place: Location, text: str) -> bool:
    """Write a file unless it exists. Of several processes that try at once, one succeeds."""
    make_folder(place.parent)
    if place.exists():
        return False
    try:
        if isinstance(place, Path):
            write_text(draft := place.with_name(f".{secrets.token_hex(8)}"), text)
            try:
                place.hardlink_to(draft)
            finally:
                draft.unlink()
        else:
            place.fs.pipe_file(place.path, text.encode(), mode="create")
    except OSError:
        if not place.exists():
            raise
    with suppress(FileNotFoundError):
        return read_bytes(place) == text.encode()
    return False


def copy(source: Location, destination: Location) -> None:
    if isinstance(source, UPath) and isinstance(destination, UPath) and is_object_store(destination):
        destination.fs.cp_file(source.path, destination.path)
        return
    with source.open("rb") as reading, owner_only(destination) as draft, draft.open("wb") as writing:
        shutil.copyfileobj(reading, writing, 1 << 20)


def remove(place: Location) -> None:
    """A file or a whole folder, if it is there. Raises an OSError if any of it remains."""
    if not isinstance(place, Path) and place.protocol in s3.PROTOCOLS:
        s3.erase(place)
        return
    with suppress(FileNotFoundError):
        if not isinstance(place, Path):
            place.fs.rm(place.path, recursive=True)
        elif place.is_dir() and not place.is_symlink():
            shutil.rmtree(place)
        else:
            place.unlink()
    if place.exists():
        raise OSError(errno.EACCES, "it could not be deleted", str(place))


def read_parquet(place: Location) -> pa.Table:
    return pq.ParquetFile(arrow_input(place), page_checksum_verification=True).read()


def arrow_input(place: Location) -> pa.NativeFile:
    return pa.OSFile(str(place)) if isinstance(place, Path) else pa.BufferReader(read_bytes(place))


def sha256_of(place: Location) -> str:
    with place.open("rb") as file:
        return hashlib.file_digest(cast(BufferedIOBase, file), "sha256").hexdigest()


def signed_url(place: Location, seconds: int) -> str | None:
    """A link that needs no credentials until it expires, where the file system offers one."""
    if isinstance(place, Path):
        return None
    if place.protocol in s3.PROTOCOLS:
        return s3.presigned(place, seconds)
    with suppress(NotImplementedError):
        return str(place.fs.sign(place.path, expiration=seconds))
    return None


def stored_key(place: Location, remedy: str) -> bytes:
    """A random key, made on first use."""
    create(place, json.dumps({"format_version": 1, "key": secrets.token_hex(_KEY_BYTES)}))
    with suppress(ValueError, KeyError, TypeError):
        key = bytes.fromhex(json.loads(place.read_bytes())["key"])
        if len(key) == _KEY_BYTES:
            return key
    raise PopmaskError(f"{place} is damaged. {remedy}")
