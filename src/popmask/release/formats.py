"""A release's data files, in each format that was asked for."""

from collections.abc import Collection, Mapping
from pathlib import Path

import pyarrow as pa

from popmask.core import limits
from popmask.core.errors import InputError
from popmask.methods.settings import Format
from popmask.tables.arrays import is_array
from popmask.tables.formats import excel, statistical_writer
from popmask.tables.labels import Labels
from popmask.tables.parts import Parts
from popmask.tables.write import neutralised, write_csv, write_parquet


def require_fit(formats: Collection[Format], rows: int, like: Parts) -> None:
    """Whether so many rows, with text like this, can be written."""
    if set(formats) != {"parquet"} and (arrays := [field.name for field in like.schema if is_array(field.type)]):
        raise InputError(f"Only Parquet can hold the arrays in '{arrays[0]}'. Set publish: {{formats: [parquet]}}.")
    if "xlsx" in formats and rows > excel.MOST_ROWS:
        raise InputError(f"publish.formats: a sheet holds {excel.MOST_ROWS:,} rows, not {rows:,}. Leave xlsx out.")
    if limited := [form for form in formats if form not in ("parquet", "csv")]:
        limits.require_room(
            rows, len(like.schema), "publish.formats", f"Leave out {limited[0]}, which is written whole."
        )
        for part in like:
            for form in limited:
                (excel.require_fit if form == "xlsx" else statistical_writer.require_fit)(part, form)


def write_data(form: Format, rows: Parts, labels: Mapping[str, Labels], path: Path) -> pa.Schema:
    """Gives the names and types that the file has."""
    if form == "parquet":
        write_parquet(rows, path)
        return rows.schema
    if form == "csv":
        write_csv(rows, path)
        names = neutralised(pa.array(rows.schema.names)).to_pylist()
        return pa.schema(zip(names, rows.schema.types, strict=True))
    if form == "xlsx":
        return excel.write_workbook(rows.table(), path)
    return statistical_writer.write_statistical(rows.table(), labels, path, form)
