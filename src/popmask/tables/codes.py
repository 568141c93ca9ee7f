"""What labelled codes become: a category's labels, or a column of reasons beside a quantity.

A quantity is missing where it had a code such as 999 for "Refused", so nothing can take the code for an amount.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from popmask.core.errors import InputError
from popmask.tables.codebook import Entry
from popmask.tables.kinds import Kind, as_category, blank, is_maskable, is_text, missing_mask, replace_column
from popmask.tables.labels import REASON_SUFFIX, Code, Labels, Reason, reason_column, reason_columns
from popmask.tables.missing import codes_apart, places_among
from popmask.tables.reading import Reading
from popmask.tables.stored import Stored
from popmask.tables.typed import without_codes

_NUMBERS = (Kind.NUMBER, Kind.INTEGER)
_NO_ANSWER = re.compile(
    r"(?i)\b(refus|declined( to|$)|missing|unknown|inapplicable|skipped|dk\b|iap\b|niu\b|n/?a\b"
    r"|(no|non-?) ?(answer|respons)|(don.?t|doesn.?t|not) know|can(.?t|not) (choose|say)"
    r"|not (applicable|asked|answered|ascertain|available|in universe|reported|stated|sure))"
)
_CUSTOMARY = re.compile(r"9+[4-9]|9{2,}\d|([678])\1+")
_OPEN_END = r"(?i)[<>≤≥]=?\s*{0}\b|\b{0}\b\D*(\+|\b(or|and) (more|over|older|above|up|less|fewer|under|below))"
_NEAR = 0.1


def with_codes_read(stored: Stored, reading: Reading, file: str, apart: Collection[str] = ()) -> Stored:
    """Turn each labelled column into a category, or into a quantity and its reasons.

    The missing codes that `reading` lists for the columns in `apart` become reasons too, whether or not they occur.
    """
    if not (stored.labels or apart):
        return stored
    known = stored.table.column_names
    reading, labels = reading.with_types_spelt_as(known), dict(stored.labels)
    fields, columns = [], []
    for field, column in zip(stored.table.schema, stored.table.columns, strict=True):
        described, kind = labels.get(field.name, Labels()), reading.types.get(field.name)
        declared = None if stored.is_cellwise else (stored.declared_missing or {}).get(field.name)
        listed = reasons = None
        if field.name in apart and is_maskable(field.type):
            column, declared, listed = codes_apart(column, declared, reading.missing_in(field.name), described)
        if (described.fit(column) or described.reasons) and kind in (None, Kind.CATEGORY, *_NUMBERS):
            coded = _Coded(column, described, declared, reading)
            is_category = kind is Kind.CATEGORY or (kind is None and coded.is_category)
            if is_category and reading.labels:
                column, labels[field.name] = coded.as_labels(is_cellwise=stored.is_cellwise)
            elif not is_text(column.type):
                are_plain = is_category or (kind is not None and not (reading.labels or stored.is_cellwise))
                column, reasons = coded.apart([] if are_plain else coded.no_amounts(is_cellwise=stored.is_cellwise))
                field = as_category(field) if is_category else field
        fields.append(field.with_type(column.type))
        columns.append(column)
        reasons, name = (
            _together(reasons, listed) if reasons and listed else reasons or listed,
            reason_column(field.name),
        )
        if reasons is None or stored.is_cellwise:  # where a column may not come and go with one row
            continue
        if name not in known:
            fields.append(pa.field(name, pa.string()))
            columns.append(reasons[0])
            labels[name] = reasons[1]
        elif reasons[0].null_count < len(column):
            raise InputError(f"{file}: the codes of '{field.name}' need the column name '{name}'. Rename that one.")
    table = pa.table(columns, pa.schema(fields, stored.table.schema.metadata))
    return replace(stored, table=table, labels=labels)


def _together(*sets: tuple[pa.ChunkedArray, Labels]) -> tuple[pa.ChunkedArray, Labels]:
    """Columns of reasons, which have no code in common, as one."""
    labels = Labels(reasons=[reason for _, own in sets for reason in own.reasons], replace_codes=True).told_apart()
    words = dict(labels.pairs)
    spelt = [pc.take(pa.array([words[code] for code, _ in own.pairs]), own.places_of(cells)) for cells, own in sets]
    return pc.coalesce(*spelt), labels


def with_codes_like(stored: Stored, source: pa.Schema, reading: Reading, file: str, keeps_codes: bool) -> Stored:
    """For another file with the source's column names: read its codes as the source's were."""
    given, coded = stored.table.column_names, reason_columns(source.names)
    worded = [field.name for field in source if is_text(field.type) or pa.types.is_boolean(field.type)]
    types = dict.fromkeys(coded, Kind.NUMBER) | dict.fromkeys(worded, Kind.CATEGORY)
    labelled = replace(stored, labels={name: labels for name, labels in stored.labels.items() if name in types})
    reading = Reading(types=types, missing=reading.missing, codebook=reading.with_types_spelt_as(given).codebook)
    read = with_codes_read(labelled, reading, file, reading.keeping_apart(given, keeps_codes))
    table = with_reasons_like(read.table, source, given)
    if stored.declared_missing is None:  # only Stata and SPSS files leave out reasons that do not occur
        table = table.select([name for name in table.column_names if name in read.table.column_names])
    return replace(read, table=table)


def in_words_of_source(
    release: Stored, columns: list[str], known: Mapping[str, Labels], reading: Reading
) -> tuple[Stored, Reading]:
    """Undo what publication did with a codebook and with missing codes, and say how to read the result.

    `columns` are the source's, and `known` are its labels when every missing code is kept apart.
    """
    reading = reading.with_types_spelt_as(columns)
    table, labels, codebook = release.table, dict(release.labels), dict(reading.codebook)
    for name in (name for name in columns if name in release.table.column_names):
        own, column = known.get(name, Labels()), reason_column(name)
        reasons = known.get(column, Labels()).pairs
        if name in labels and {name, name.removesuffix(REASON_SUFFIX)} & reading.codebook.keys():
            words = dict(reasons) | dict(own.pairs if own.replace_codes else [])
            values = [(code, words[code]) for code, _ in labels[name].values if code in words]
            declared = [reason._replace(label=words.get(reason.code, "")) for reason in labels[name].reasons]
            labels[name] = Labels(values=values, reasons=declared)
        # The source was read with the codes of data.missing as plain blanks, which a release may tell apart.
        common = [pair for pair in reasons if {str(pair[0]), pair[1]} & {*reading.missing}]
        if common and not reading.keeping_apart([name], False):
            table = _without(table, name, [code for code, _ in common])
            if column in table.column_names:
                table = _without(table, column, [spelling for pair in common for spelling in pair])
                is_needless = column not in columns and table[column].null_count == table.num_rows
                table = table.drop_columns([column] * is_needless)
        if column in columns and column not in table.column_names and release.declared_missing is None:
            labels[name] = Labels(values=reasons)
            codebook[name] = Entry(missing={str(code): "" for code, _ in reasons})
    return replace(release, table=table, labels=labels), reading.model_copy(update={"codebook": codebook})


def _without(table: pa.Table, name: str, codes: list[Code]) -> pa.Table:
    return replace_column(table, name, blank(table[name], ~missing_mask(places_among(table[name], codes))))


def with_reasons_like(table: pa.Table, source: pa.Schema, kept: Collection[str] = ()) -> pa.Table:
    """With just the source's columns of reasons, and any that are to be `kept`. A part of a file may have others."""
    found = reason_columns(table.column_names).values()
    table = table.drop_columns([name for name in found if name not in source.names and name not in kept])
    for name, reasons in reason_columns(source.names).items():
        if name in table.column_names and reasons not in table.column_names:
            table = table.append_column(reasons, pa.nulls(table.num_rows, pa.string()))
    return table


class _Coded:
    """A labelled column, without the codes that data.missing lists."""

    def __init__(
        self, column: pa.ChunkedArray, labels: Labels, declared: pa.ChunkedArray | None, reading: Reading
    ) -> None:
        self.labels, self.words = labels, dict(labels.values)
        listed = [str(code) for code, label, *_ in [*labels.values, *labels.reasons] if label in reading.missing]
        self.column = without_codes(column, reading.missing + listed)
        none = pa.chunked_array([pa.nulls(len(column), pa.string())])
        self.declared = without_codes(none if declared is None else declared, reading.missing + listed)
        present = set(pc.unique(self.declared).to_pylist())
        self.reasons = [reason for reason in labels.reasons if str(reason.code) in present]
        self.distinct = pc.unique(self.column).drop_null().sort()
        self.codes: list[Code] = [_whole(code) for code in self.distinct.to_pylist()]
        self.unlabelled = [code for code in self.codes if code not in self.words]

    @property
    def is_category(self) -> bool:
        """Whether the labelled answers outnumber the values that have no label."""
        if not self.unlabelled or is_text(self.column.type):
            return bool(self.codes) and not self.unlabelled
        answers = [code for code in self.codes if code in self.words and not self._is_no_answer(code)]
        return len(answers) > len(self.unlabelled)

    def no_amounts(self, *, is_cellwise: bool) -> list[Code]:
        """The labelled numbers that are codes. The others name a point or an end of the scale."""
        labelled = [code for code in self.codes if code in self.words]
        return [code for code in labelled if self._is_no_answer(code) or (not is_cellwise and self._lies_apart(code))]

    def _is_no_answer(self, code: Code) -> bool:
        """By the labels alone, so that no row has a say."""
        if _NO_ANSWER.search(self.words[code]):
            return True
        if self._is_open_end(code):
            return False
        if float(code) >= 0:
            return _CUSTOMARY.fullmatch(str(code)) is not None
        is_only_negative = sum(float(other) < 0 for other in self.words) == 1
        return not (is_only_negative and float(code) < -1 and -float(code) in self.words)  # as from -3 to 3

    def _is_open_end(self, code: Code) -> bool:
        return re.search(_OPEN_END.format(re.escape(str(code))), self.words[code].replace(",", "")) is not None

    def _lies_apart(self, code: Code) -> bool:
        if not self.unlabelled or code == 0 or self._is_open_end(code):
            return False
        low, high = float(self.unlabelled[0]), float(self.unlabelled[-1])
        points = [float(labelled) for labelled in self.words if not self._is_no_answer(labelled)]
        reach = max(1, _NEAR * (high - low)) if min(points) < low and max(points) > high else 0  # to a scale's two ends
        return not low - reach <= float(code) <= high + reach

    def as_labels(self, *, is_cellwise: bool) -> tuple[pa.ChunkedArray, Labels]:
        """A value with no label stands for itself."""
        taken, digits = set(self.words.values()), self.distinct.cast(pa.string()).to_pylist()
        values = [
            (code, self.words.get(code) or written + " (no label)" * (written in taken))
            for code, written in zip(self.codes, digits, strict=True)
        ]
        labels = Labels(title=self.labels.title, values=values, reasons=self.reasons, replace_codes=True)
        labels = labels if is_cellwise else labels.told_apart()
        return self._spelt(labels), labels

    def apart(self, codes: list[Code]) -> tuple[pa.ChunkedArray, tuple[pa.ChunkedArray, Labels] | None]:
        """The amounts, and the reasons if there are any: these codes, and those that are declared missing."""
        reasons = [*(Reason(code, self.words[code], False) for code in codes), *self.reasons]
        if not reasons:
            return self.column, None
        labels = Labels(reasons=reasons, replace_codes=True).told_apart()
        spelt = self._spelt(labels)
        return blank(self.column, ~missing_mask(spelt)), (spelt, labels)

    def _spelt(self, labels: Labels) -> pa.ChunkedArray:
        """Each cell's label among these, or null."""
        words = dict(labels.pairs)
        given = pa.array([words.get(code) for code in self.codes], pa.string())
        declared = pa.array([words[reason.code] for reason in self.reasons], pa.string())
        places = pc.index_in(self.declared, pa.array([str(reason.code) for reason in self.reasons], pa.string()))
        return pc.coalesce(pc.take(given, pc.index_in(self.column, self.distinct)), pc.take(declared, places))


def _whole(code: Code) -> Code:
    return int(code) if isinstance(code, float) and code.is_integer() and abs(code) <= 2**53 else code
