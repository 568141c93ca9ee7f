"""Random formulas and damaged files, in search of crashes and hangs: python -m benchmarks.fuzz [SECONDS]

Each input that is found is saved in the current folder.
"""

import faulthandler
import gzip
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyreadstat

from benchmarks import planted
from popmask import InputError
from popmask.marking.condition import evaluate_condition
from popmask.marking.formula import parse_formula
from popmask.release.staging import write_data
from popmask.tables.parts import Parts
from popmask.tables.read import read_file

TABLE = pa.table(
    {"a": [1.0, None], "b c": [1, 2], "t": ["x", "y"], "f": [True, False], "d": pa.array([1, 2], pa.date32())}
)
FORMULA_PIECES = [
    *("a", "A", "`b c`", "b c", "t", "f", "d", "pi", "1", "0", "1e999", "1j", "9" * 400, "'x'", "'2020-01-01'", "b'x'"),
    *("None", "True", "...", "é", "\\", "\0", "\n", "#", "`", "'\\ud800'", "log(", "atan2(", "missing("),
    *("+", "-", "*", "/", "**", "%", "//", "@", "^", "&", "~", "<", "==", "!=", ":", ":=", *"()[]{},."),
    *("is", "in", "not", "and", "or", "if", "else", "for", "lambda"),
]
FILE_PIECES = [
    *(piece.encode() for piece in [*',;\t|" \n\r\0.-:/{}[]é\xa0\ufeff\u2212\u0661', "\r\n", '""', '"a":', "null"]),
    *(b",", b";", b"\n") * 3,
    *(b"a", b"b", b"1", b"00", b"1,5", b"1.000", b"1e5", b"NA", b"true", b"Total", b"9" * 20, b"\\ud800"),
    *(b"31/01/2020", b"2020-01-31", b"0000-00-00", b"10:61", b"Jan", b"PM", b"Z"),
    *(b"\xff\xfe", b"\xe9", b"\x81", b"PAR1", b"PK\x03\x04", b"\x1f\x8b", b"$FL2", b"<stata_dta>", b"\xd0\xcf\x11\xe0"),
    b"HEADER RECORD*******LIBRARY",
]
_HANG_SECONDS = 20


def refusable(is_valid):
    """A plain refusal is the right answer only to what is not known to be valid."""
    return nullcontext() if is_valid else suppress(InputError)


def is_arithmetic(text):
    """By a grammar of its own, which covers less than the language: terms are reduced until one is left."""
    if len(text) > 100:
        return False
    text = re.sub(r"`b c`|\b(a|pi|[01])\b", "§", text).replace(" ", "\t").strip()
    term = r"(?<![\w§)])\t*(log)?\(\t*§\t*\)|§\t*(\*\*|//|[-+*/%])\t*§|(?<![§)\t])\t*[-+]\t*§"
    while (shorter := re.sub(term, "§", text)) != text:
        text = shorter
    return text == "§"


def is_plain_csv(content):
    """Distinct names above two or more full rows of small whole numbers."""
    lines = [line.split(b",") for line in content.splitlines()]
    is_even = len(lines) > 2 and {len(line) for line in lines} == {len(set(lines[0]))}
    return is_even and re.fullmatch(rb"[ab]+(,[ab]+)+(\r?\n1{1,9}(,1{1,9})+)+(\r?\n)?", content) is not None


def try_formula(text):
    with refusable(is_arithmetic(text)):
        formula = parse_formula(text, TABLE.column_names, "key")
        assert formula(dict.fromkeys(TABLE.column_names, np.ones(2))).dtype == float
    left, _, right = re.sub(r" (==|!=) ", " < ", text).partition(" < ")
    with refusable(is_arithmetic(left) and is_arithmetic(right)):
        assert len(evaluate_condition(text, TABLE, "key")) == TABLE.num_rows


def try_file(content, path, is_whole=False):
    path.write_bytes(content)
    with refusable(is_whole or is_plain_csv(content)):
        table = read_file(path)
        table.validate(full=True)
        assert table.num_rows


def whole_files(folder):
    frame = planted.people(np.random.default_rng(0), 6)
    for form in "parquet", "csv", "xlsx", "dta", "sav":
        write_data(form, Parts.of(pa.Table.from_pandas(frame)), {}, folder / form)
    pyreadstat.write_xport(frame, str(folder / "xpt"))
    texts = [frame.to_json(orient="records", lines=True), frame.to_csv(sep=";", decimal=",")]
    files = [*(path.read_bytes() for path in sorted(folder.iterdir())), *map(str.encode, texts)]
    return [*files, gzip.compress(files[0])]


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(content))
        piece = rng.choice(FILE_PIECES) if rng.random() < 0.3 else rng.randbytes(1)
        content[at : at + (len(piece) if rng.random() < 0.8 else rng.randrange(20))] = piece
    return bytes(content)


def main(seconds):
    warnings.simplefilter("ignore")
    faulthandler.enable()
    rng, tried, found, end = random.Random(), Counter(), set(), time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as folder:
        files, current = whole_files(Path(folder)), Path("fuzz-current")  # which outlasts a crash of the process
        kinds = {
            "formula": lambda: " ".join(rng.choices(FORMULA_PIECES, k=rng.randint(1, 7))).encode(),
            "text": lambda: b"".join(rng.choices(FILE_PIECES, k=rng.randint(1, 30))),
            "damaged file": lambda: damaged(rng.choice(files), rng),
        }
        while time.monotonic() < end:
            kind = rng.choices(list(kinds), [10, 1, 2])[0]
            content, tried[kind] = kinds[kind](), tried[kind] + 1
            faulthandler.dump_traceback_later(_HANG_SECONDS, exit=True)
            try:
                try_formula(content.decode()) if kind == "formula" else try_file(content, current, content in files)
            except Exception as error:
                own = [frame for frame in traceback.extract_tb(error.__traceback__) if "popmask" in frame.filename]
                place = f"{type(error).__name__}-{Path(own[-1].filename).stem}-{own[-1].lineno}" if own else repr(error)
                if place not in found:
                    found.add(place)
                    Path(f"fuzz-{len(found)}").write_bytes(content)
                    print(f"fuzz-{len(found)}: {kind}, {place}", flush=True)
    faulthandler.cancel_dump_traceback_later()
    current.unlink(missing_ok=True)
    print(f"{dict(tried)}: {len(found)} fault(s)")


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 300)
