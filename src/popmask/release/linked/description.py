"""What recipients are told of linked tables: each one's columns and keys, and which analyses are valid."""

from collections.abc import Iterator
from itertools import chain

from popmask.marking.linked.source import LinkedSource
from popmask.marking.marking import Marking
from popmask.release.columns import Link, PublishedTable, described_columns
from popmask.release.guidance import FREE, group_titles, guidance, listed
from popmask.release.linked.work import labels_of, source_of
from popmask.release.store import Run, parts_of
from popmask.tables.codebook import with_words
from popmask.tables.names import spelt_as


def described_tables(run: Run, label: str) -> list[PublishedTable]:
    """The candidate's, each after its parent."""
    config, source, tables = run.config(), source_of(run), []
    groups = _groups(source) if config.publish.disclose_marking else {}
    weighted, weight = source.columns[spelt_as(source.weight, source.columns)] if source.weight else ("", None)
    for name in source.tree.tables:
        rows, keys = parts_of(run.candidate_table(label, name)), source.keys[name]
        reading = config.data.tables[name].with_types_spelt_as(rows.schema.names)
        # A key's value labels would name the real rows.
        labels = with_words(labels_of(run, name), reading.codebook, rows.schema)
        labels |= {key: labels[key].only(set()) for key in keys.columns if key in labels}
        own = {column: groups[title] for title, (table, column) in source.columns.items() if groups and table == name}
        parent_key = source.keys[keys.parent].key if keys.parent else None
        link = Link(keys.key, keys.parent, keys.foreign_key, parent_key, keys.time)
        columns = described_columns(rows, labels, own)
        tables.append(PublishedTable(name, rows, columns, reading.missing, weight if name == weighted else None, link))
    return tables


def linked_guidance(run: Run, marking: Marking | None) -> list[str]:
    """Sentences that each start with 'Valid:' or 'Not valid:'."""
    config = run.config()
    if marking is None or not config.publish.disclose_marking:
        return guidance(None, config)
    skips = ["Valid: to whom a marked variable applies, since skip patterns were kept."] * bool(marking.skips)
    return [*_sentences(source_of(run)), *skips]


def _groups(source: LinkedSource) -> dict[str, str]:
    titled = zip(group_titles(len(source.groups))[1:], source.groups, strict=True)
    marked = {inner: title for title, group in titled for name in group for inner in source.contents(name)}
    return {name: marked.get(name, FREE) for name in source.columns}


def _sentences(source: LinkedSource) -> Iterator[str]:
    spec, weighted = source.spec, f", weighted by {source.weight}" if source.weight else ""

    def in_words(name: str) -> str:
        return name if name in source.columns else f"the {name} of each row of {source.anchor}, with their number"

    yield f"Valid: any analysis of the free columns alone{weighted}, in one table or joined by the keys."
    for group in source.groups:
        yield f"Valid: any analysis of {listed([*map(in_words, group)])}, taken alone{weighted}."
    if kept := [*spec.within, *spec.given]:
        yield f"Valid: how the marked variables depend on {listed(kept)}, in the main."
    others = "a free variable of any table" + ", or to another group" * (len(source.groups) > 1)
    siblings = f" So were those between the marked values of rows of {source.anchor} that have one parent."
    yield (
        f"Not valid: relating {listed([*chain(*source.groups)], 'or')} to {others}{', beyond that' * bool(kept)}. "
        "Those relations were removed on purpose, so finding none here says nothing about the population."
    ) + siblings * (source.anchor != source.tree.root)
