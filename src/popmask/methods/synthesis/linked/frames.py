"""`popmask.synthesize` for a dict of linked frames, and the model that it returns."""

from collections.abc import Mapping, Sequence

import pandas as pd

from popmask.core.errors import InputError, listening, quoted, warn
from popmask.core.limits import row_count
from popmask.core.randomness import Streams
from popmask.core.sections import validated
from popmask.gate.linked.identifiers import check_for_synthesis
from popmask.gate.overrides import Overrides
from popmask.gate.screening import require_passed
from popmask.marking.constraints import Constraints
from popmask.marking.linked.frames import Frames, frames_like, keys_of, tables_of
from popmask.marking.linked.keys import with_new_keys
from popmask.marking.linked.source import LinkedSource
from popmask.marking.structure.text_dates import with_dates
from popmask.methods.people import rare_labels_of_units
from popmask.methods.synthesis.linked.model import fit_linked
from popmask.methods.synthesis.sequential import CartSynthesis
from popmask.tables.frames import content_hash, require_frame, require_moderate
from popmask.tables.rare import Labels, without_rare_categories


class LinkedModel:
    """A fitted population of linked tables, from `synthesize`. It models the source, so share only its rows.

    Attributes
    ----------
    notes : list of str
        The structure that it found and keeps. That is confidential too.
    """

    def __init__(
        self,
        frames: Frames,
        links: Mapping[str, str],
        times: str | Sequence[str],
        method: str,
        options: Mapping[str, object],
        constraints: object,
        identifiers: object,
        keep: object,
        seed: int | None,
    ) -> None:
        min_leaf, found = _settings(method, options, constraints)
        for name, frame in frames.items():
            require_frame(frame, f"The source's '{name}'")
        titles = [f"{name}.{column}" for name, frame in frames.items() for column in frame]
        overrides = Overrides.for_frame(pd.DataFrame([titles], columns=titles), identifiers, keep)
        linking = {*links, *links.values()}
        dropped = {name: Overrides(_within(name, set(overrides.identifiers) - linking)) for name in frames}
        kept = {name: dropped[name].without_identifiers(frame) for name, frame in frames.items()}
        self._tables, self._as_text = tables_of(kept, "The source"), {}
        with listening() as heard:
            for name, table in self._tables.items():
                require_moderate(table, f"The source's '{name}'")
                as_they_are = _within(name, [*linking, *found.ignore.get("text_dates", [])])
                dates = Constraints(discover=found.discover, ignore={"text_dates": as_they_are})
                self._tables[name], self._as_text[name] = with_dates(table, dates)
            self._keys = keys_of(self._tables, links, times)
            source = (linked := LinkedSource(self._tables, self._keys)).tree
            require_passed([check_for_synthesis(linked, overrides)])
            rare = rare_labels_of_units(source, {name: dropped[name].identifier_codes(frames[name]) for name in frames})
            self._streams = Streams.derive(seed, b"".join(map(content_hash, self._tables.values())))
            self._sampler = fit_linked(source, self._streams.generator("method", method), min_leaf, found, rare)
        for warning in heard.warnings:
            warn(warning)
        self.notes, self._rng = heard.notes, self._streams.generator("sample")
        self._templates = {name: self._template(name, frame, rare) for name, frame in kept.items()}
        cells = sum(table.num_rows * table.num_columns for table in self._tables.values())
        self._cells_in_a_unit = cells // len(source[source.root])

    def __repr__(self) -> str:
        return f"<Model of {quoted(self._tables)}, fitted by cart>"

    def sample(self, rows: int, *, seed: int | None = None) -> dict[str, pd.DataFrame]:
        """Draw units.

        Parameters
        ----------
        rows
            How many rows of the root table. The other tables get as many as those have children.
        seed
            Repeats a draw. Without it, each call gives new units.

        Returns
        -------
        dict of pandas.DataFrame
            With the source's columns and dtypes, and new keys.
        """
        rng = self._rng if seed is None else Streams.derive(seed, self._streams.secret).generator("sample")
        drawn = self._sampler(row_count(rows, self._cells_in_a_unit), rng)
        tables = with_new_keys(drawn, self._tables, self._keys, rng)
        for name, steps in self._as_text.items():
            for step in steps:
                tables[name] = step(tables[name], rng)
        return frames_like({name: tables[name] for name in self._templates}, self._templates, self._keys)

    def _template(self, name: str, frame: pd.DataFrame, rare: Labels) -> pd.DataFrame:
        """A dtype lists labels too, so it loses the rare ones."""
        template = frame.iloc[:0].copy()
        for position, field in enumerate(self._tables[name].schema):
            column, labels = template.iloc[:, position], rare.get(f"{name}.{field.name}")
            if isinstance(column.dtype, pd.CategoricalDtype) and labels is not None:
                template.isetitem(position, without_rare_categories(column, labels, field.type))
        return template


def _settings(method: str, options: Mapping[str, object], constraints: object) -> tuple[int, Constraints]:
    if method != CartSynthesis.name:
        raise InputError(f"{method} does not synthesize linked tables. Only cart does.")
    if stray := [key for key in ("unit", "weight") if key in options]:
        raise InputError(f"{stray[0]}= is for one table, so leave it out. In linked tables, a root's row is the unit.")
    found = validated(Constraints, constraints if isinstance(constraints, Mapping) else {"rules": constraints})
    if found:
        raise InputError("For linked tables, constraints takes only discover and ignore. Every key is new unasked.")
    return validated(CartSynthesis, options, method, as_options=True).min_leaf, found


def _within(name: str, titles: Sequence[str] | set[str]) -> list[str]:
    return [title.removeprefix(f"{name}.") for title in titles if title.startswith(f"{name}.")]
