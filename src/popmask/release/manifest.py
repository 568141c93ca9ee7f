"""datapackage.json: a Frictionless Data Package that describes a release and lets a recipient verify it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, Field, ValidationError

from popmask.core.errors import InputError, quoted
from popmask.core.storage.locations import Location, names_in, sha256_of
from popmask.tables.arrays import is_array
from popmask.tables.kinds import Kind, stored_kind
from popmask.tables.labels import POSITION
from popmask.tables.write import NEUTRALISATION

MANIFEST = "datapackage.json"
FORMAT_VERSION = 1
MEDIA_TYPES = {
    "parquet": "application/vnd.apache.parquet",
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "dta": "application/x-stata-dta",
    "sav": "application/x-spss-sav",
    "html": "text/html",
}
_CSV_DIALECT = {"delimiter": ",", "doubleQuote": True, "skipInitialSpace": False}  # or a reader would guess it
DESKTOP_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


@dataclass(frozen=True)
class Contents:
    rows: int
    schemas: Mapping[str, pa.Schema]
    """Of each data file, by its name."""
    titles: Sequence[str]
    """Of each column; empty where it has none."""


def write_manifest(
    folder: Path, files: Mapping[str, str], contents: Contents, header: Mapping[str, str], facts: Mapping[str, Any]
) -> None:
    """`files` has each file's SHA-256. `facts` go under the key `popmask`."""
    resources = [_resource(folder / name, digest, contents) for name, digest in sorted(files.items())]
    extension = {"format_version": FORMAT_VERSION, "rows": contents.rows, **facts}
    if "data.csv" in files:
        extension["csv_neutralisation"] = NEUTRALISATION
    package = {**header, "resources": resources, "popmask": extension}
    (folder / MANIFEST).write_text(json.dumps(package, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def _resource(path: Path, digest: str, contents: Contents) -> dict[str, Any]:
    form = path.suffix.removeprefix(".")
    resource: dict[str, Any] = {
        "name": path.name.replace(".", "-"),
        "path": path.name,
        "format": form,
        "mediatype": MEDIA_TYPES[form],
        "bytes": path.stat().st_size,
        "hash": f"sha256:{digest}",
    }
    if path.name not in contents.schemas:
        return resource
    schema = contents.schemas[path.name]
    titles = [contents.titles[int((field.metadata or {}).get(POSITION, at))] for at, field in enumerate(schema)]
    fields = [
        {"name": field.name, **({"title": title} if title else {}), **_field_type(field.type)}
        for field, title in zip(schema, titles, strict=True)
    ]
    resource["schema"] = {"fields": fields, "missingValues": [""]}
    if form == "csv":
        return {**resource, "encoding": "utf-8", "dialect": _CSV_DIALECT, "rows": contents.rows}
    # Frictionless checks the size and hash of a file, but not of a binary table, and its readers miscount their rows.
    return {**resource, "type": "file"}


def _hash_of(path: Location) -> str:
    return f"sha256:{sha256_of(path)}"


def _field_type(arrow_type: pa.DataType) -> dict[str, str]:
    if is_array(arrow_type):
        return {"type": "array"}
    kind = stored_kind(arrow_type)
    if kind is Kind.DATETIME:
        return {"type": "datetime", "format": "any"}
    return {"type": "string" if kind is Kind.CATEGORY else str(kind)}


class _Resource(BaseModel):
    path: str = Field(pattern=r"^[^/\\.][^/\\:]*$")
    hash: str
    bytes: int = 0

    def describes(self, file: Location) -> bool:
        return self.path == file.name and self.hash == _hash_of(file)


class _Facts(BaseModel):
    format_version: int
    rows: int
    method: str = ""


class Manifest(BaseModel):
    """The part that verification and listings need."""

    name: str
    version: str
    resources: list[_Resource] = Field(min_length=1)
    popmask: _Facts


def read_manifest(folder: Location) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} has no {MANIFEST}. Give the folder of one version, OUT/public/NAME/VERSION.")
    try:
        content = json.loads(path.read_bytes())
        if content["popmask"]["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} has a newer format than this popmask reads. Upgrade popmask.")
        return Manifest.model_validate(content)
    except InputError:
        raise
    except (ValidationError, ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or is not a popmask manifest. Download it again.") from None


def differences(folder: Location, manifest: Manifest) -> list[str]:
    """Every way in which the folder is not what its manifest describes."""
    found = []
    for resource in manifest.resources:
        path = folder / resource.path
        if not path.is_file():
            found.append(f"{resource.path} is missing.")
        elif not resource.describes(path):
            found.append(f"{resource.path} does not match its SHA-256.")
        elif _rows_in(path) not in (None, manifest.popmask.rows):
            found.append(f"{resource.path} does not have the manifest's {manifest.popmask.rows:,} rows.")
    listed = {MANIFEST, *DESKTOP_LITTER, *(resource.path for resource in manifest.resources)}
    if strangers := [name for name in names_in(folder) if name not in listed]:
        found.append(f"The manifest does not list {quoted(strangers)}.")
    return found


def _rows_in(path: Location) -> int | None:
    if path.name == "data.parquet":
        with path.open("rb") as file:
            return int(pq.read_metadata(file).num_rows)
    if path.name == "data.csv":
        lines = quotes = 0
        with path.open("rb") as file:
            while block := file.read(1 << 24):
                pieces = block.split(b'"')  # line breaks inside quotes belong to a cell
                lines += sum(piece.count(b"\n") for piece in pieces[quotes % 2 :: 2])
                quotes += len(pieces) - 1
        return lines - 1
    return None
