"""A reader of model.parquet that follows docs/model-format.md, with only pyarrow, NumPy and the standard library.

It tests that page, so change it from the page and not from popmask's code.
"""

import ast
import base64
import json
import operator
import re
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

MILLISECONDS_A_DAY = 86_400_000
OPERATORS = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.Pow: operator.pow, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.USub: operator.neg, ast.UAdd: operator.pos,
}  # fmt: skip
COMPARISONS = {
    ast.Eq: pc.equal, ast.NotEq: pc.not_equal, ast.Lt: pc.less, ast.LtE: pc.less_equal, ast.Gt: pc.greater,
    ast.GtE: pc.greater_equal,
}  # fmt: skip
AS_IN_C = "abs sqrt cbrt exp expm1 log log1p log2 log10 sin cos tan tanh asin acos atan atan2 hypot floor ceil"
FUNCTIONS = {name: getattr(np, name) for name in AS_IN_C.split()} | {
    "round": lambda x, digits=0: np.rint(x * 10**digits) / 10**digits,
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
    "bands": lambda x, *starts: np.where(np.isnan(x), np.nan, sum(start <= x for start in starts)),
}
ROUNDING = {"floor", "ceil", "round", "min", "max", "bands"}


class UnsupportedError(Exception):
    """The model needs more than the page gives."""


def draw(path, rows, rng):
    model = Model(path)
    return model.weighted(model.columns(model.variables(rows, rng)))


class Model:
    def __init__(self, path):
        table = pq.read_table(path)
        self.description = json.loads(table.schema.metadata[b"popmask.model"])
        if self.description["format_version"] != 1:
            raise UnsupportedError("another format")
        self.arrays = {name: table[name][0].values for name in table.column_names}
        self.schema, self.marking = schema_of(self.description), self.description["marking"]

    def variables(self, rows, rng):
        sizes = self.arrays["cell_sizes"].to_numpy()
        strata = rng.choice(len(sizes), rows, p=sizes / sizes.sum())
        variables = self.free_group(strata, rng, repeats=60)
        for group in range(1, len(self.description["groups"])):
            variables |= self.group(group, strata, rng)
        return variables

    def free_group(self, strata, rng, repeats):
        drawn, differs = self.group(0, strata, rng), np.zeros(len(strata), dtype=bool)
        for name, due in self.derived(drawn).items():
            had = numbers(drawn[name])
            differs |= (had != due) & ~(np.isnan(had) & np.isnan(due))
        if not (repeats and differs.any()):
            return drawn
        again = self.free_group(strata[differs], rng, repeats - 1)
        places = np.where(differs, len(strata) + np.cumsum(differs) - 1, np.arange(len(strata)))
        return {name: pa.concat_arrays([drawn[name], again[name]]).take(places) for name in drawn}

    def derived(self, drawn):
        due = {}
        for entry in self.marking.get("within", []):
            if entry not in self.schema.names:
                values = numbers(evaluate(parse(entry, drawn), drawn))
                due[entry] = np.where(np.isfinite(values), values, np.nan)
        for name, conditions in self.description.get("skips", {}).items():
            are_true = [numbers(evaluate(parse(condition, drawn), drawn)) == 1 for condition in conditions]
            due[name] = np.select(are_true, range(1, len(conditions) + 1), 0)
        return due

    def group(self, group, strata, rng):
        described, cells, values = self.description["groups"][group], [], {}
        for step, (name, grid) in enumerate(described["steps"]):
            prefix, kind = f"{group}/{step}/", schema_of(described).field(name).type
            own = {key.removeprefix(prefix): array for key, array in self.arrays.items() if key.startswith(prefix)}
            levels = own.pop("levels", None)
            own = {key: array.to_numpy() for key, array in own.items()}
            cells.append(draw_cells(own, cells, strata, rng))
            low, high = own["low"][cells[-1]], own["high"][cells[-1]]
            x = low + (high - low) * rng.random(len(strata))
            if levels is None:
                values[name] = typed(np.where(low < high, on_grid(x, grid), x), kind)
            else:
                values[name] = levels.take(typed(x, pa.int64())).cast(kind)
        return values

    def columns(self, variables):
        grids, columns = self.description["grids"], {}
        formulas = {name: parse(text, self.schema.names) for name, text in self.marking.get("variables", {}).items()}
        solved = {}
        if grids.keys() & set(self.marking.get("columns", [])):
            solved |= invert_map(self.marking, variables)
        for system, inputs in systems_of(formulas, self.schema.names):
            if grids.keys() & set(inputs):
                solved |= self.invert_formulas({name: formulas[name] for name in system}, inputs, variables)
        renamed = {tree.id: name for name, tree in formulas.items() if isinstance(tree, ast.Name)}
        for name, kind in zip(self.schema.names, self.schema.types, strict=True):
            if name in grids:
                column = typed(on_grid(solved[name], grids[name]), kind)
                columns[name] = pc.coalesce(column, variables.get(f"{name} beside a gap", column))
            else:
                columns[name] = variables[name if name in variables else renamed[name]]
        return pa.table(columns)

    def invert_formulas(self, formulas, inputs, variables):
        goals = np.column_stack([numbers(variables[name]) for name in formulas])
        is_whole, written = ~np.isnan(goals).any(axis=1), self.marking.get("inverse", {})
        if written.keys() & set(inputs):
            trees = {name: parse(written[name], formulas) for name in inputs if name in written}
            return {name: np.where(is_whole, numbers(evaluate(trees[name], variables)), np.nan) for name in trees}
        for node in (node for tree in formulas.values() for node in ast.walk(tree)):
            if isinstance(node, ast.FloorDiv) or (isinstance(node, ast.Call) and node.func.id in ROUNDING):
                raise UnsupportedError("a formula that rounds")

        def forward(points):
            known = {name: pa.array(column) for name, column in zip(inputs, points.T, strict=True)}
            return np.column_stack([numbers(evaluate(tree, known)) for tree in formulas.values()])

        probe = np.column_stack([numbers(self.arrays[f"probe/{name}"]) for name in inputs])
        solved = np.full(goals.shape, np.nan)
        solved[is_whole] = newton(forward, goals[is_whole], probe[~np.isnan(probe).any(axis=1)])
        return dict(zip(inputs, solved.T, strict=True))

    def weighted(self, table):
        if (name := self.description.get("weight")) is None:
            return table
        weights = numbers(table[name].combine_chunks())
        scaled = weights * self.description["total_weight"] / weights.sum()
        return table.set_column(table.column_names.index(name), name, pa.array(scaled))


def schema_of(described):
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(described["schema"])))
    if any(b"popmask.period" in (field.metadata or {}) for field in schema):
        raise UnsupportedError("periods")
    return schema


def draw_cells(step, earlier, strata, rng):
    nodes, rows = step["roots"][strata], np.arange(len(strata))
    ranks = np.array([step[f"ranking{number}"][cells] for number, cells in enumerate(earlier)])
    while (step["children"][2 * nodes] != nodes).any():
        goes_right = ranks[step["feature"][nodes], rows] > step["threshold"][nodes]
        nodes = step["children"][2 * nodes + goes_right]
    totals = np.concatenate([[0], np.cumsum(step["count"])])
    first, last = (totals[np.searchsorted(step["leaf"], nodes, side)] for side in ("left", "right"))
    return step["cell"][np.searchsorted(totals, rng.integers(first, last), "right") - 1]


def on_grid(x, grid):
    return np.rint(x * grid["divisions"] / grid["step"]) * grid["step"] / grid["divisions"] if grid else x


def typed(x, kind):
    def array(values):
        return pa.array(values, mask=np.isnan(x))

    if pa.types.is_integer(kind):
        limits = np.iinfo(kind.to_pandas_dtype())
        return array(np.rint(x).clip(limits.min, limits.max)).cast(kind)
    if not pa.types.is_temporal(kind):
        return array(x).cast(kind)
    days = x.clip(*np.array(["0001-01-01", "9999-12-31"], "datetime64[D]").astype(int))
    if pa.types.is_date(kind):
        return array(np.rint(days)).cast(pa.int32()).cast(pa.date32()).cast(kind)
    moments = array(np.rint(days * MILLISECONDS_A_DAY)).cast(pa.int64()).cast(pa.timestamp("ms", kind.tz))
    return moments.cast(kind, safe=False)


def numbers(values):
    if pa.types.is_temporal(values.type):
        moments = values.cast(pa.timestamp("ms", getattr(values.type, "tz", None)), safe=False)
        return numbers(moments.cast(pa.int64())) / MILLISECONDS_A_DAY
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def systems_of(formulas, columns):
    systems = []
    for name, tree in formulas.items():
        names, inputs = [name], {node.id for node in names_in(tree)} & set(columns)
        for other in [system for system in systems if system[1] & inputs]:
            systems.remove(other)
            names, inputs = other[0] + names, other[1] | inputs
        systems.append((names, inputs))
    return [(names, sorted(inputs)) for names, inputs in systems]


def newton(forward, goals, probe):
    is_positive = (probe > 0).all(axis=0)

    def inputs(points):
        return np.where(is_positive, np.exp(points), points)

    def misses(points):
        return (forward(inputs(points)) - goals) / (np.abs(goals) + 1e-3 * np.abs(goals).mean(axis=0))

    with np.errstate(all="ignore"):
        start = np.median(probe, axis=0)
        points = np.tile(np.where(is_positive, np.log(start), start), (len(goals), 1))
        for _ in range(50):
            if (np.abs(now := misses(points)) < 1e-10).all():
                break
            slopes = np.stack([(misses(points + nudge) - now) / 1e-6 for nudge in 1e-6 * np.eye(len(start))], axis=2)
            steps = np.linalg.solve(slopes, -now[:, :, None])[:, :, 0]
            for _ in range(20):
                is_worse = ~(np.linalg.norm(misses(points + steps), axis=1) <= np.linalg.norm(now, axis=1) + 1e-10)
                if not is_worse.any():
                    break
                steps[is_worse] /= 2
            points += steps
        if not (np.abs(misses(points)) < 1e-6).all():
            raise UnsupportedError("no solution")
        return inputs(points)


def invert_map(marking, variables):
    size = len(marking["columns"])
    if marking["map"] == "linear":
        turn = np.radians(marking.get("angle", 0))
        matrix = marking.get("matrix", [[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
        x = np.linalg.inv(matrix) @ [numbers(variables[f"z{k}"]) for k in range(1, size + 1)]
    elif marking["map"] == "spherical":
        x, radius = [None] * size, numbers(variables["radius"])
        for k in range(size - 1, 0, -1):
            angle = numbers(variables[f"angle{k}"])
            x[k], radius = radius * np.sin(angle), radius * np.cos(angle)
        x[0] = radius
    elif marking["map"] == "fourier":
        x = 0
        for k in range(size // 2 + 1):
            waves = {"": np.cos} if 2 * k in (0, size) else {"_cos": np.cos, "_sin": np.sin}
            for suffix, function in waves.items():
                wave = function(2 * np.pi * k * np.arange(size) / size)
                x = x + np.outer(wave / np.linalg.norm(wave), numbers(variables[f"f{k}{suffix}"]))
    else:
        raise UnsupportedError("an unknown map")
    return dict(zip(marking["columns"], np.where(np.isnan(x).any(axis=0), np.nan, x), strict=True))


def parse(text, known):
    quoted = {}

    def without_backticks(match):
        if match[1] is None:
            return match[0]
        quoted[stand_in := f"backticked_{len(quoted)}"] = match[1]
        return f" {stand_in} "

    try:
        tree = ast.parse(re.sub(r"""'[^']*'|"[^"]*"|`([^`]*)`""", without_backticks, text).strip(), mode="eval").body
    except SyntaxError:
        raise UnsupportedError("a formula that does not parse") from None
    for node in names_in(tree):
        name = quoted.get(node.id, node.id)
        node.id = name if name in known else {each.casefold(): each for each in known}.get(name.casefold(), name)
    return tree


def names_in(tree):
    functions = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions]


def evaluate(node, values):
    """An Arrow array, in which null is missing or unknown."""

    def calculated(function, *operands):
        with np.errstate(all="ignore"):
            result = function(*(numbers(evaluate(operand, values)) for operand in operands))
        return pa.array(np.broadcast_to(result, len(next(iter(values.values())))), pa.float64(), from_pandas=True)

    def side(own, other):
        if is_quoted(own):
            kind = evaluate(other, values).type
            if zone := getattr(kind, "tz", None):
                return pc.assume_timezone(pa.scalar(own.value).cast(pa.timestamp(kind.unit)), zone)
            return pa.scalar(own.value).cast(kind)
        found = evaluate(own, values)
        is_text = found.type in (pa.string(), pa.large_string())
        return found if is_text or is_quoted(other) else pa.array(numbers(found), from_pandas=True)

    def compared(left, sign, right):
        if isinstance(sign, ast.In | ast.NotIn):
            is_among = reduce(pc.or_kleene, [compared(left, ast.Eq(), option) for option in right.elts])
            return is_among if isinstance(sign, ast.In) else pc.invert(is_among)
        return COMPARISONS[type(sign)](side(left, right), side(right, left))

    match node:
        case ast.Name(name) if name in values:
            return values[name].dictionary_decode() if pa.types.is_dictionary(values[name].type) else values[name]
        case ast.Name("pi"):
            return calculated(lambda: np.pi)
        case ast.Constant(int() | float() as number):
            return calculated(lambda: float(number))
        case ast.UnaryOp(ast.Not(), operand):
            return pc.invert(evaluate(operand, values))
        case ast.UnaryOp(sign, operand):
            return calculated(OPERATORS[type(sign)], operand)
        case ast.BinOp(left, sign, right):
            return calculated(OPERATORS[type(sign)], left, right)
        case ast.BoolOp(word, operands):
            join = pc.and_kleene if isinstance(word, ast.And) else pc.or_kleene
            return reduce(join, [evaluate(operand, values) for operand in operands])
        case ast.Compare(left, signs, rights):
            return reduce(pc.and_kleene, map(compared, [left, *rights], signs, rights))
        case ast.Call(ast.Name("missing"), [operand]):
            return evaluate(operand, values).is_null()
        case ast.Call(ast.Name(name), operands) if name in FUNCTIONS:
            return calculated(FUNCTIONS[name], *operands)
    raise UnsupportedError("an unknown name or function")


def is_quoted(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)
