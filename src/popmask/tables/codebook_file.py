"""Reading a codebook from YAML, JSON or a table."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from popmask.core.errors import InputError, quoted, suggestion, warn
from popmask.core.sections import validated
from popmask.core.yaml_file import read_yaml
from popmask.tables.files import file_name, is_url, require_file
from popmask.tables.hierarchy import codes_of
from popmask.tables.labels import HEADINGS
from popmask.tables.read import read_stored
from popmask.tables.reading import Reading

_IS_MISSING = dict.fromkeys(["yes", "y", "true", "x", "1"], True) | dict.fromkeys(["no", "n", "false", "0", ""], False)


def read_codebook(location: str) -> dict[str, Any]:
    """The file's entries, as a config would hold them."""
    try:
        if is_url(location):
            raise InputError("give a file on this machine, not a URL.")
        require_file(location)
        is_keyed = Path(location).suffix.lower() in (".yaml", ".yml", ".json")
        entries = read_yaml(Path(location), "codebook") if is_keyed else _entries_in(location)
    except InputError as error:
        raise InputError(f"data.codebook: {error}") from None
    return {
        name: entry.model_dump(exclude_defaults=True)
        for name, entry in validated(Reading, {"codebook": entries}, file_name(location)).codebook.items()
    }


def _entries_in(location: str) -> dict[str, Any]:
    """A row with a code labels that code, and one without describes the column. A blank column is the one above."""
    entries: dict[str, Any] = {}
    name = ""
    for number, row in enumerate(_rows(location), 1):
        name, place = row["column"] or name, f"{file_name(location)}, row {number}"
        is_missing = _IS_MISSING.get(row["missing"].lower())
        if not name:
            raise InputError(f"{place} names no column. Give its name under 'column'.")
        if is_missing is None or (is_missing and not row["code"]):
            raise InputError(f"{place}: for '{name}', write a code under 'code', and yes or nothing under 'missing'.")
        entry = entries.setdefault(name, {"label": "", "note": "", "values": {}, "missing": {}})
        if row["code"] in {*entry["values"], *entry["missing"]}:
            raise InputError(f"{place} repeats a code of '{name}'. Give each code one row.")
        if row["code"]:
            entry["missing" if is_missing else "values"][row["code"]] = row["label"]
        elif entry["label"] and row["label"]:
            raise InputError(f"{place} labels '{name}' a second time. Give the row a code, or take it out.")
        else:
            entry["label"] = entry["label"] or row["label"]
        if row["note"]:
            entry["note"] = f"{entry['note']} {row['code'] + ': ' if row['code'] else ''}{row['note']}"
    return entries


def _rows(location: str) -> Iterator[Mapping[str, str]]:
    table, file = read_stored(location, Reading(header=True, footer=0), as_written=True).table, file_name(location)
    headings = [name.strip().lower() for name in table.column_names]
    others = [heading for heading in headings if heading not in HEADINGS]
    for heading in others:
        if get_close_matches(heading, set(HEADINGS) - set(headings)):
            raise InputError(f"{file} has an unknown heading, '{heading}'. {suggestion(heading, HEADINGS)}")
    if "column" not in headings or len(set(headings)) < len(headings):
        raise InputError(f"{file} needs the heading 'column', and may have {', '.join(HEADINGS[1:])}, once each.")
    if others:
        warn(f"data.codebook: {file} has {quoted(others)}, but only {quoted(HEADINGS)} are read.")
    for cells in zip(*(codes_of(column).fill_null("").to_pylist() for column in table.columns), strict=True):
        yield dict.fromkeys(HEADINGS, "") | dict(zip(headings, map(str.strip, cells), strict=True))
