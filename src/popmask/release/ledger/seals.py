"""A checksum inside each JSON record, since a damaged one can still be valid JSON."""

import hashlib
import json
from typing import Any


def sealed(content: dict[str, Any], indent: int | None = None) -> str:
    return json.dumps(content | {"checksum": _checksum(content)}, indent=indent)


def unsealed(text: bytes) -> Any:
    """Raises ValueError or TypeError if it is damaged. The checksum is optional, as early records have none."""
    content = dict(json.loads(text))
    if content.pop("checksum", None) not in (None, _checksum(content)):
        raise ValueError
    return content


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
