"""The variable and value labels of SAS, Stata and SPSS files."""

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from popmask.tables.kinds import is_text, plain


class Labels(BaseModel):
    """Of one column."""

    title: str = ""
    values: list[tuple[int | float | str, str]] = []
    """Each code with its label."""
    replace_codes: bool = False
    """Whether the column holds the labels in place of the codes."""

    def _codes(self, like: pa.DataType) -> pa.Array:
        return pa.array([code for code, _ in self.values], like if is_text(like) else pa.float64())

    def _places_of(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if self.replace_codes:
            return pc.index_in(plain(column), pa.array([label for _, label in self.values], pa.string()))
        codes = self._codes(column.type)
        return pc.index_in(plain(column).cast(codes.type, safe=False), codes)

    def fit(self, column: pa.ChunkedArray) -> bool:
        """Whether the column is still of the codes' kind. data.types may have changed it."""
        holds_text = is_text(column.type)
        is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        are_text = {self.replace_codes or isinstance(code, str) for code, _ in self.values}
        return are_text == {holds_text} and (holds_text or is_number)

    def cover(self, column: pa.ChunkedArray) -> bool:
        """Whether every value has a label, and no two share one."""
        labels = [label for _, label in self.occurring_in(column).values]
        return len(set(labels)) == len(labels) == pc.count_distinct(plain(column)).as_py() > 0

    def applied_to(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        return pa.chunked_array([[label for _, label in self.values]], pa.string()).take(self._places_of(column))

    def applied_where_known(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.coalesce(self.applied_to(column), plain(column).cast(pa.string()))

    def as_codes(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        return pa.chunked_array([[code for code, _ in self.values]]).take(self._places_of(column))

    def occurring_in(self, column: pa.ChunkedArray) -> "Labels":
        """An unused label may describe a record that was left out."""
        places = pc.unique(self._places_of(column)).drop_null().sort().to_pylist() if self.fit(column) else []
        return self.model_copy(update={"values": [self.values[place] for place in places]})
