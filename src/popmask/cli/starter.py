"""The init command: a commented config with the types that were inferred."""

import json
import os
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from popmask.cli.output import Output
from popmask.config import release_name
from popmask.errors import InputError, require_columns
from popmask.metrics.identifiers import identifier_columns
from popmask.tables.kinds import kind_of, plain
from popmask.tables.read import is_url, read_file

_TEMPLATE = """\
name: {name}

data:
  source: {source}
  # Never released. To release one after all, move it to `keep`.
  identifiers:{identifiers}
  keep: []
  # Codes that mean no value, such as ["?", -8]. An empty cell always does.
  missing: {missing}
  # weight: w                   # survey weights
  # unit: household             # rows that belong together
  # columns: [a, b]             # use only these columns
  # where: age >= 20            # use only these rows
  # target: {{rehearse: 200}}     # or a masked sample's path; estimators need one

  # As inferred. To change a type, uncomment `types` and its line.
  # The types are number, integer, category, boolean, date and datetime.
  # types:
{types}

marking:
  # The columns to make independent of all the others.
  marked: {marked}
  # within: [age_group]         # mask only among rows that agree on these
  # To mark a formula, define as many variables as the columns that they use, and mark it by name:
  # variables:
  #   bmi: weight / (height / 100) ** 2
  #   size: height * weight

methods: [swap]                 # also resample and population, and transport given a target
# rows: 100000                  # for every method but swap

publish:
  formats: [parquet, csv]
  disclose_marking: false       # whether recipients are told what is marked
"""


def write_starter(data: str, path: Path | None, marked: list[str], missing: list[str], output: Output) -> None:
    name = release_name(data)
    path = path or Path(f"{name}.yaml")
    table = read_file(data, missing=missing)
    require_columns(marked, table.column_names, "--marked")
    identifiers = {column: why for column, why in identifier_columns(table).items() if column not in marked}
    text = _TEMPLATE.format(
        name=_yaml(name),
        source=_yaml(data if is_url(data) else os.path.relpath(Path(data).resolve(), path.resolve().parent)),
        identifiers="".join(f"\n    - {_yaml(column)}  # {why}" for column, why in identifiers.items()) or " []",
        missing=_yaml_list(missing),
        types="\n".join(_type_line(table, field) for field in table.schema),
        marked=_yaml_list(marked),
    )
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} exists already. Choose another name with --output.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    types = {field.name: kind_of(field) for field in table.schema}
    output.facts |= {"config": path, "rows": table.num_rows, "types": types, "identifiers": list(identifiers)}
    output.say(
        f"Wrote {path} for {table.num_rows:,} rows and {table.num_columns} columns.",
        f"Check it{'' if marked else ', fill in marking.marked'}, then: popmask run {path}",
    )


def _type_line(table: pa.Table, field: pa.Field) -> str:
    column = plain(table[field.name])
    gaps = f", {column.null_count:,} missing" * bool(column.null_count)
    entry = f"{_yaml(field.name)}: {kind_of(field)}"
    return f"  #   {entry:<30} # {pc.count_distinct(column).as_py():,} distinct{gaps}"


def _yaml(text: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_./][\w./-]*", text) and text.lower() not in (
        "true",
        "false",
        "null",
        ".inf",
        ".nan",
    )
    return text if is_plain else json.dumps(text, ensure_ascii=False)


def _yaml_list(texts: list[str]) -> str:
    return f"[{', '.join(map(_yaml, texts))}]"
