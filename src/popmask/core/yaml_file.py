"""Reading a config's YAML, more strictly than YAML asks."""

import re
from pathlib import Path
from typing import Any

import yaml

from popmask.core import limits
from popmask.core.errors import InputError


class _StrictLoader(yaml.SafeLoader):
    """Refuses a repeated key, where YAML would keep the last, and reads no, on, 0123 and 12:30 as text."""

    def construct_document(self, node: yaml.Node) -> Any:
        """Aliases can make a few lines stand for billions of values, or for themselves."""
        pending, count = [node], 0
        while pending:
            inner = pending.pop()
            if isinstance(inner, yaml.MappingNode):
                pending += [part for pair in inner.value for part in pair]
            elif isinstance(inner, yaml.SequenceNode):
                pending += inner.value
            count += 1
            if count + len(pending) > limits.CONFIG_VALUES:
                raise InputError(f"with its aliases, is over the limit of {limits.CONFIG_VALUES:,} values.")
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise InputError(f"line {key.start_mark.line + 1}: the key '{key.value}' is given twice.")
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_yaml_bool(self, node: yaml.ScalarNode) -> Any:
        return {"true": True, "false": False}.get(node.value.lower(), node.value)

    def construct_yaml_int(self, node: yaml.ScalarNode) -> Any:
        is_code = re.fullmatch(r"0\d+|.*:.*", node.value)  # which YAML would take for base 8 or 60
        return node.value if is_code else super().construct_yaml_int(node)


_StrictLoader.add_constructor("tag:yaml.org,2002:int", _StrictLoader.construct_yaml_int)
_StrictLoader.add_constructor("tag:yaml.org,2002:bool", _StrictLoader.construct_yaml_bool)


def read_yaml(path: Path, what: str = "config") -> dict[str, Any]:
    remedy = " 'popmask init DATA' writes one." * (what == "config")
    if path.stat().st_size > limits.CONFIG_BYTES:
        raise InputError(f"{path.name} is over the limit of 1 MiB for a {what}.{remedy}")
    try:
        content = yaml.load(path.read_bytes(), _StrictLoader)
    except RecursionError:
        raise InputError(f"{path.name} nests its values too deeply to be a {what}.") from None
    except InputError as error:
        raise InputError(f"{path.name}, {error}") from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"{path.name}{f', line {mark.line + 1}' if mark else ''}: not valid YAML in UTF-8. "
            "Indent with spaces, and put quotes around a value that starts with a backtick or holds ': '."
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{path.name} is not a {what}: it has no keys.{remedy}")
    return {str(key): value for key, value in content.items() if value is not None}
