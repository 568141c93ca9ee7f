"""The columns of linked tables that look like identifiers, or that would carry real keys into a release."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import stats

from popmask.gate.overrides import Overrides
from popmask.gate.screening import check_identifiers, identifiers_in
from popmask.gate.verdict import Check
from popmask.marking.linked.keys import spelt_keys
from popmask.marking.linked.source import LinkedSource
from popmask.marking.pairing import is_constant_within
from popmask.metrics.identifiers import AN_ID, words_in
from popmask.tables.hashes import value_hashes
from popmask.tables.kinds import is_text, plain, to_numbers
from popmask.tables.parts import Parts

_FEWEST_KEYS = 20
_MOST = 0.5
_NEARLY_ALL = 0.95
_IN_STEP = 0.999


def suspects_in(source: LinkedSource) -> dict[str, str]:
    """By `TABLE.COLUMN`, each with the reason."""
    found: dict[str, str] = {}
    for name, table in source.tree.tables.items():
        reasons = identifiers_in(Parts.of(table.rows)) if table.rows.num_columns else {}
        for column in table.rows.column_names:
            reason = next(_as_a_key(source, name, column), reasons.get(column))
            found |= {f"{name}.{column}": reason} if reason else {}
    return found


def check_for_synthesis(source: LinkedSource, overrides: Overrides) -> Check:
    """The check on identifiers. A series' time is none, since a synthesizer draws it anew."""
    times = {f"{name}.{keys.time}" for name, keys in source.keys.items() if keys.time}
    return check_identifiers({name: why for name, why in suspects_in(source).items() if name not in times}, overrides)


def _as_a_key(source: LinkedSource, name: str, column: str) -> Iterator[str]:
    """The ways in which a column shows real keys."""
    tree, values = source.tree, plain(source.tree[name].rows[column])
    if column in source.keys[name].references:
        yield "the database declares it a key"
    is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    is_whole = is_number and not np.nan_to_num(to_numbers(values) % 1).any()
    if not (is_whole or is_text(values.type)) or pc.count_distinct(values).as_py() < _FEWEST_KEYS:
        return
    # An id may repeat in any number of rows. A list of wards is short beside the units.
    if re.fullmatch(AN_ID, "".join(words_in(column)[-1:])) and 10 * len(pc.unique(values)) > len(tree[tree.root]):
        yield "its name says so"
    present, spelt = np.asarray(values.is_valid()), spelt_keys(values.drop_null())
    for other, link in source.keys.items():
        if link.key is None:
            continue
        key, title = plain(source.tables[other][link.key]), f"'{other}.{link.key}'"
        targets = pc.index_in(spelt, spelt_keys(key)).fill_null(-1).to_numpy()
        if other in tree.lineage(name):
            ancestors = tree.ancestors(name, other)
            if np.mean(targets == ancestors[present]) > _MOST:
                yield f"it copies the key {title}"
            _, firsts, families = np.unique(ancestors, return_index=True, return_inverse=True)
            if is_constant_within(families, value_hashes(values)):
                yield from _as_a_label(column, values.take(firsts), key.take(ancestors[firsts]), title)
        if np.mean(targets >= 0) > _NEARLY_ALL:
            is_of_the_unit = tree.units(other)[targets] == tree.units(name)[present]
            by_chance = np.mean(tree.units(other)[targets] == np.sort(tree.units(name)[present])[::-1])
            if is_text(values.type) or is_of_the_unit.mean() > _MOST + by_chance or _spans(targets, key):
                yield f"its values are keys of {title}"


def _as_a_label(column: str, values: pa.ChunkedArray, keys: pa.ChunkedArray, title: str) -> Iterator[str]:
    """For a column with one value for each key. Repeated in child rows, it hides from the usual search."""
    yield from identifiers_in(Parts.of(pa.table({column: values}))).values()
    is_unique = pc.count_distinct(values).as_py() == len(values)
    if is_unique and abs(stats.pearsonr(to_numbers(pc.rank(values)), to_numbers(pc.rank(keys))).statistic) > _IN_STEP:
        yield f"it runs in step with the key {title}"


def _spans(targets: np.ndarray, key: pa.ChunkedArray) -> bool:
    """Whether numbers spread evenly from the lowest key to the highest. Ages lie among serial numbers, but do not."""
    places = to_numbers(pc.rank(key))[np.unique(targets[targets >= 0])] / len(key)
    reach = 7 / len(places)  # which a random choice of keys leaves at an end once in a thousand times
    is_even = stats.kstest(places, "uniform").statistic < 2 / np.sqrt(len(places))
    return bool(len(key) > 200 and is_even and places.min() < reach and places.max() > 1 - reach)
