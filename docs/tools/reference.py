"""MkDocs hooks. They fill the reference from the code, and bring in the pages that lie outside docs/.

A line such as `<!-- generate: config data -->` becomes what the function `config` gives for "data".
"""

import inspect
import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from mkdocs.structure.files import File
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.main import get_command

import popmask
from popmask.cli import app
from popmask.gate.checks import checks_of
from popmask.gate.wording import WORDING
from popmask.marking.spec import MarkingSpec
from popmask.methods.registry import METHODS
from popmask.methods.settings import TableConfig
from popmask.release.config import Config
from popmask.study.design import Study

ROOT = Path(__file__).resolve().parents[2]
OUTSIDE = {"changelog.md": ROOT / "CHANGELOG.md", "data.md": ROOT / "data/README.md"}


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    header = list(header)
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(cell.replace('|', '&#124;') for cell in line)} |\n" for line in lines)


def _inside(annotation: Any, place: str = "") -> Iterator[tuple[Any, str]]:
    """A type and all within it, each with the part of a key's path that the user chooses."""
    yield annotation, place
    chosen = ".NAME" if TableConfig in get_args(annotation) else ".COLUMN"
    for inner in get_args(annotation):
        yield from _inside(inner, place + chosen * (get_origin(annotation) is dict))


def _sections(field: FieldInfo) -> dict[type[BaseModel], str]:
    return {
        kind: place
        for kind, place in _inside(field.annotation)
        if isinstance(kind, type) and issubclass(kind, BaseModel)
    }


def _default(field: FieldInfo, *, is_inner: bool) -> str:
    if field.is_required():  # an inner key is required only in one of its outer key's forms
        return "" if is_inner or "By default" in (field.description or "") else "required"
    value = field.default
    if field.default_factory or isinstance(value, BaseModel) or value in (None, "", [], {}):
        return ""
    if isinstance(value, float):
        return f"`{value:.3g}`"
    return f"`{yaml.safe_dump([value], default_flow_style=True).strip()[1:-1]}`"


def _meaning(model: type[BaseModel], key: str) -> str:
    field = model.model_fields[key]
    text = field.description
    if not text:
        raise ValueError(f"{model.__name__}.{key} has no description. Give it Field(description=...).")
    literals = [kind for kind, _ in _inside(field.annotation) if get_origin(kind) is Literal]
    choices = ", ".join(f"`{choice}`" for kind in literals for choice in get_args(kind) if choice.isidentifier())
    return text + f" Choices: {choices}." * bool(choices)


def _keys(model: type[BaseModel], only: Iterable[str], prefix: str = "", *, nested: bool = True) -> Iterator[list[str]]:
    for key in only:
        field = model.model_fields[key]
        yield [f"`{prefix}{key}`", _default(field, is_inner=bool(prefix)), _meaning(model, key)]
        for section, place in _sections(field).items() if nested else ():
            if section is not MarkingSpec:  # it has a table of its own
                own = inspect.get_annotations(section) if section is TableConfig else section.model_fields
                yield from _keys(section, own, f"{prefix}{key}{place}.")


def _own_keys_first(model: type[BaseModel]) -> list[str]:
    return sorted(model.model_fields, key=lambda key: key not in inspect.get_annotations(model))


def config(section: str = "") -> str:
    if not section:
        return _table(["Key", "Default", "Meaning"], _keys(Config, Config.model_fields, nested=False))
    (model,) = _sections(Config.model_fields[section])
    return _table(["Key", "Default", "Meaning"], _keys(model, _own_keys_first(model)))


def study() -> str:
    return _table(["Key", "Default", "Meaning"], _keys(Study, Study.model_fields))


def methods(package: str) -> str:
    """Those of one family. The options that they all have are listed once."""
    family = [method for method in METHODS.values() if method.__module__.startswith(f"popmask.methods.{package}")]
    options = {method: list(_keys(method, _own_keys_first(method))) for method in family}
    shared = [row for row in options[family[0]] if all(row in rows for rows in options.values())]
    header = ["Option", "Default", "Meaning"]
    parts = [f"Each of them takes these options:\n\n{_table(header, shared)}"] * bool(shared)
    for method in family:
        own = [row for row in options[method] if row not in shared]
        parts += [f"### `{method.name}`", f"Recipients are told: *{method.summary}*"]
        parts += [_table(header, own) if own else "It has no options of its own."]
        if isinstance(method.guarantees, frozenset | set | tuple):
            links = ", ".join(f"[`{name}`](checks.md#{name})" for name in checks_of(method.guarantees))
            parts += [f"What it promises is checked by {links}."]
    return "\n\n".join(parts)


def checks() -> str:
    parts = []
    for name, words in WORDING.items():
        cases = [vars(words), *words.cases.values()]
        lines = [f"**Passes:** {words.passed}."]
        for label, member in ("Fails", "failed"), ("What mends it", "remedy"):
            sentences = dict.fromkeys(case[member].rstrip(".") + "." for case in cases if case.get(member))
            lines.append(f"**{label}:** {' *Or:* '.join(sentences)}")
        lines += [f"**Limit:** [`{words.key}`](config.md#gate)"] * bool(words.key)
        parts += [f"### `{name}`", "\n".join(f"- {line}" for line in lines)]
    return "\n\n".join(parts)


def commands() -> str:
    parts = []
    for name, command in get_command(app).commands.items():
        usage, rows = ["popmask", name], []
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                usage.append(spelling := parameter.metavar or parameter.name.upper())
            else:
                spelling = " ".join(filter(None, [*parameter.opts, parameter.metavar]))
            default = parameter.default
            shown = (
                "required"
                if parameter.required
                else ""
                if default in (None, "") or default is False
                else f"`{default}`"
            )
            rows += [[f"`{spelling}`", shown, parameter.help]] * (spelling != "--json")
        parts += [f"## `{name}`", f"`{' '.join(usage)}`: {command.help}", _table(["Takes", "Default", "Meaning"], rows)]
    return "\n\n".join(parts)


def _entries(section: str) -> str:
    """A docstring's names, each with its indented text, as a list."""
    entries = re.findall(r"^(\S.*)((?:\n +.*)*)", section, re.MULTILINE)
    return "\n".join(f"- `{name}`{':' * bool(text)} {' '.join(text.split())}" for name, text in entries)


def _examples(section: str) -> str:
    parts = section.strip().split("\n\n")
    return "\n\n".join(f"```pycon\n{part}\n```" if part.startswith(">>>") else part for part in parts)


def functions() -> str:
    parts = []
    for name in popmask.__all__:
        if not inspect.isfunction(function := getattr(popmask, name)):
            continue
        signature = inspect.signature(function)
        bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        call = textwrap.fill(f"popmask.{name}{inspect.Signature(bare)}", 76, subsequent_indent="    ")
        summary, *sections = re.split(r"\n(\w+)\n-+\n", inspect.getdoc(function).replace("``", "`"))
        parts += [f"## `{name}`", summary, f"```python\n{call}\n```"]
        for title, text in zip(sections[::2], sections[1::2], strict=True):
            parts += [f"**{title}**", {"Examples": _examples, "Notes": str}.get(title, _entries)(text)]
    return "\n\n".join(parts)


GENERATORS = {generate.__name__: generate for generate in (config, study, methods, checks, commands, functions)}


def on_files(files, config):
    for page, path in OUTSIDE.items():
        files.append(File.generated(config, page, content=path.read_text()))
    return files


def on_page_markdown(markdown, page, **_):
    in_site = ROOT / "docs" / page.file.src_uri
    moved = {path: ROOT / "docs" / name for name, path in OUTSIDE.items()}

    def relinked(link: re.Match) -> str:
        target = (OUTSIDE.get(page.file.src_uri, in_site).parent / link[1]).resolve()
        return "](" + os.path.relpath(moved.get(target, target), in_site.parent)

    markdown = re.sub(r"\]\(([\w./-]+\.md)", relinked, markdown)
    return re.sub(r"<!-- generate: (\w+)(.*?) -->", lambda line: GENERATORS[line[1]](*line[2].split()), markdown)
