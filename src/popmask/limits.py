"""Limits on input. They lie above real use, and turn a mistake that would take hours into a quick refusal."""

COLUMNS_IN_A_FILE = 32_767
COLUMNS_TO_MASK = 2_000
CELL_BYTES = 2**20
SHEET_CELLS = 100_000_000
TABLE_CELLS = 2_000_000
SMOOTHED_CELLS = 25_000_000
WINDOW_CELLS = 500_000_000

FORMULA_CHARACTERS = 2_000
FORMULA_DEPTH = 100

CONFIG_BYTES = 2**20
CONFIG_VALUES = 500_000

_ALWAYS_DECOMPRESSED = 256 * 2**20
_MOST_DECOMPRESSED = 16 * 2**30
_EXPANSION = 200


def decompressed_bytes(compressed: int) -> int:
    return min(max(_ALWAYS_DECOMPRESSED, _EXPANSION * compressed), _MOST_DECOMPRESSED)
