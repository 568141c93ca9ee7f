"""Random keys that are made on first use and then kept."""

import json
import secrets
from contextlib import suppress

from popmask.errors import PopmaskError
from popmask.storage.places import Place, create

_KEY_BYTES = 32


def stored_key(place: Place, remedy: str) -> bytes:
    create(place, json.dumps({"format_version": 1, "key": secrets.token_hex(_KEY_BYTES)}))
    with suppress(ValueError, KeyError, TypeError):
        if len(key := bytes.fromhex(json.loads(place.read_bytes())["key"])) == _KEY_BYTES:
            return key
    raise PopmaskError(f"{place} is damaged. {remedy}")
