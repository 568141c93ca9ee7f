"""The formula language: parsed against an allow-list and interpreted, never executed.

Messages do not quote a formula, because a row filter can hold a cell's value.
"""

import ast
import keyword
import re
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from popmask.core import limits
from popmask.core.errors import InputError, suggestion
from popmask.tables.names import spelt_as

_FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    "abs": np.abs,
    "acos": np.arccos,
    "asin": np.arcsin,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "bands": lambda values, *starts: sum((values >= start for start in starts), 0 * values),
    "cbrt": np.cbrt,
    "ceil": np.ceil,
    "cos": np.cos,
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "hypot": np.hypot,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "max": lambda *values: reduce(np.maximum, values),
    "min": lambda *values: reduce(np.minimum, values),
    "round": lambda values, digits=0: np.rint(values * 10.0**digits) / 10.0**digits,
    "sin": np.sin,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}
_ARGUMENTS = {"atan2": (2, 2), "hypot": (2, 2), "round": (1, 2), **dict.fromkeys(("bands", "max", "min"), (2, np.inf))}
"""The fewest and the most, where that is not one."""
_STEPS = ("bands", "ceil", "floor", "max", "min", "round")
_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Pow: np.power,
    ast.Mod: np.mod,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_STRING = r"""'[^'\n]*'|"[^"\n]*\""""

Values = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Formula:
    """Arithmetic over named columns."""

    names: tuple[str, ...]
    is_bare_name: bool
    has_steps: bool
    """Whether it rounds or caps, so that different values give the same result."""
    _compute: Callable[[Values], np.ndarray]

    def __call__(self, values: Values) -> np.ndarray:
        """The formula's values. Undefined ones come back as NaN or infinity, for the caller to judge."""
        with np.errstate(all="ignore"):
            return self._compute(values)


def parse_formula(text: str, known: Collection[str], key: str) -> Formula:
    """Parse an arithmetic formula. `key` says where in the config the text stands."""
    return arithmetic(parse_tree(text, known, key), known, key)


def parse_tree(text: str, known: Collection[str], key: str) -> ast.expr:
    """A syntax tree whose names are column names, however awkward."""
    if len(text) > limits.FORMULA_CHARACTERS:
        raise InputError(f"{key}: a formula may have at most {limits.FORMULA_CHARACTERS:,} characters.")
    tree = _parse(text, known, awkward=[])
    if tree is None or not (names_in(tree) <= {*known, "pi"} and _called_in(tree) <= {*_FUNCTIONS, "missing"}):
        tree = _parse(text, known, awkward=[name for name in known if _needs_quoting(name)])
    if tree is None:
        raise InputError(
            f"{key} is not a valid formula. Compare with ==, and put `backticks` around a column name with spaces."
        )
    if _depth(tree) > limits.FORMULA_DEPTH:
        raise InputError(f"{key}: a formula may nest at most {limits.FORMULA_DEPTH} operations.")
    return tree


def arithmetic(tree: ast.expr, known: Collection[str], key: str) -> Formula:
    names: list[str] = []

    def build(node: ast.expr) -> Callable[[Values], np.ndarray]:
        match node:
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e308:
                return lambda _: np.asarray(float(number))
            case ast.Name(id=name) if name in known:
                names.append(name)
                return lambda values: values[name]
            case ast.Name(id="pi"):
                return lambda _: np.asarray(np.pi)
            case ast.Name(id=name):
                raise InputError(f"{key}: there is no column '{name}'. {suggestion(name, known)}")
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return apply(_OPERATORS[type(operator)], [left, right])
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return apply(_OPERATORS[type(sign)], [operand])
            case ast.Call(ast.Name(id=name), arguments, []) if name in _FUNCTIONS:
                fewest, most = _ARGUMENTS.get(name, (1, 1))
                if not fewest <= len(arguments) <= most:
                    more = "" if most == fewest else " or more" if most == np.inf else f" or {most}"
                    raise InputError(f"{key}: {name} takes {fewest}{more} argument(s).")
                return apply(_FUNCTIONS[name], arguments)
        raise InputError(f"{key}: {_objection(node)}")

    def apply(function: Callable[..., np.ndarray], operands: list[ast.expr]) -> Callable[[Values], np.ndarray]:
        parts = [build(operand) for operand in operands]
        return lambda values: function(*(part(values) for part in parts))

    compute = build(tree)
    return Formula(tuple(dict.fromkeys(names)), isinstance(tree, ast.Name), any(map(_is_step, ast.walk(tree))), compute)


def is_stepped(text: str, known: Collection[str]) -> bool:
    """Whether this reads as a formula that rounds or caps, be it a sound one or not."""
    tree = _parse(text, known, awkward=[])
    return tree is not None and any(map(_is_step, ast.walk(tree)))


def before_rounding(tree: ast.expr) -> ast.expr:
    """The quantity that a formula rounds or caps, where it is a function of that one quantity. Otherwise the formula.

    For floor((visit - birth) / 365.25) that is (visit - birth) / 365.25, and for 10 * (age // 10) it is age / 10.
    """
    found = node = tree
    while True:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
            found = node = ast.BinOp(node.left, ast.Div(), node.right)
        children = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
        varying = [child for child in children if isinstance(child, ast.expr) and names_in(child) - {"pi"}]
        if len(varying) != 1:
            return found
        found, node = varying[0] if _is_step(node) else found, varying[0]


def _is_step(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(id=name)):
            return name in _STEPS
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv)


def _objection(node: ast.expr) -> str:
    match node:
        case ast.BinOp(op=ast.BitXor()):
            return "write a power with **, not ^."
        case ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
            return "join conditions with 'and' and 'or', not & and |."
        case ast.Constant(value=str()):
            return "text is not allowed in arithmetic. Put `backticks`, not quotes, around a column name."
    return f"this is not allowed in a formula. Use columns, numbers, + - * / // ** % and {', '.join(_FUNCTIONS)}."


def as_name(column: str) -> str:
    """A column's name as a formula spells it."""
    return column if column.isascii() and column.isidentifier() and not keyword.iskeyword(column) else f"`{column}`"


def _needs_quoting(name: str) -> bool:
    is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return not is_plain and name[:1].isalpha() and name not in ("and", "or", "not", "in")


def _parse(text: str, known: Collection[str], awkward: list[str]) -> ast.expr | None:
    """Parse with backticked names, and the given bare ones, swapped for placeholders and back."""
    hidden: dict[str, str] = {}

    def hide(match: re.Match[str]) -> str:
        if match["string"]:
            return match["string"]
        placeholder = f"_popmask_name_{len(hidden)}"
        hidden[placeholder] = match["quoted"] or match["bare"]
        return f" {placeholder} "

    bare = "|".join(map(re.escape, sorted(awkward, key=len, reverse=True))) or "(?!)"
    pattern = rf"(?P<string>{_STRING})|`(?P<quoted>[^`]+)`|(?<!\w)(?P<bare>(?i:{bare}))(?!\w)"
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(re.sub(pattern, hide, text).replace("\n", " ").strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            name = hidden.get(node.id, node.id)
            node.id = name if node in called or node.id == "pi" else spelt_as(name, known)
    return tree


def names_in(tree: ast.expr) -> set[str]:
    """The names in a formula but those of called functions, since a column may be named floor or round."""
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called}


def _called_in(tree: ast.expr) -> set[str]:
    return {node.func.id for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level:
        depth, level = depth + 1, [child for node in level for child in ast.iter_child_nodes(node)]
    return depth
