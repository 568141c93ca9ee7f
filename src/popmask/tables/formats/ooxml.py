"""The zip file that an xlsx workbook is: where its parts lie, and how far its sheets reach."""

import io
import posixpath
import re
import zipfile

from popmask.core import limits
from popmask.core.errors import InputError
from popmask.tables.files import WORKBOOK_INDEX

_RELATION = rb"<(?:\w+:)?Relationship\s[^<>]*>"
_SHARED_PART = rb"""Type=["'][^"']*/(styles|sharedStrings)["']"""
_TARGET = rb"""Target=["']([^"']+)"""
_FILLED_CELL = re.compile(rb"""<(?:\w+:)?c\s(?:[^<>]*?\s)?r=["']([A-Z]{1,3})(\d{1,9})["'][^<>]*(?<!/)>""")
_BLOCK = 2**22


def with_usual_names(content: bytes) -> bytes:
    """The library looks for a workbook's text and styles by name. Without styles, dates would be read as numbers."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    paths = {name: name.replace("\\", "/").lower() for name in archive.namelist()}
    root = next((path.removesuffix(WORKBOOK_INDEX) for path in paths.values() if path.endswith(WORKBOOK_INDEX)), "")
    parts = {path.removeprefix(root): name for name, path in paths.items()}
    moved = {}
    for path in (path for path in parts if path.endswith(".rels")):
        folder = posixpath.dirname(posixpath.dirname(path))
        for relation in re.findall(_RELATION, archive.read(parts[path])):
            if (role := re.search(_SHARED_PART, relation)) and (target := re.search(_TARGET, relation)):
                given = posixpath.normpath(posixpath.join("/", folder, target[1].decode().lower())).lstrip("/")
                usual = posixpath.join(folder, role[1].decode().lower() + posixpath.splitext(given)[1])
                if given != usual and given in parts:
                    moved[usual] = parts[given]
    if not (root or moved):
        return content
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as repacked:
        for path, name in (parts | moved).items():
            repacked.writestr(path, archive.read(name))
    return packed.getvalue()


def require_few_enough_cells(content: bytes, file: str) -> None:
    """One stray cell in a far corner would have every cell before it allocated. A sheet's stated size may be false."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    for name in archive.namelist():
        width = height = 0
        with archive.open(name) as part:
            block = b""
            while more := part.read(_BLOCK):
                block = block[-1000:] + more  # a tag may lie across two blocks
                if cells := _FILLED_CELL.findall(block):
                    columns, rows = map(set, zip(*cells, strict=True))
                    width, height = max(width, *map(_column_number, columns)), max(height, *map(int, rows))
        if width * height > limits.SHEET_CELLS:
            raise InputError(
                f"{file} has a sheet that spans more than {limits.SHEET_CELLS:,} cells. "
                "Delete the rows and columns beyond the table."
            )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters)))
