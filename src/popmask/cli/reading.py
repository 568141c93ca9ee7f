"""The --read option, which gives a config's keys on reading a file to the commands that take no config."""

from contextlib import suppress
from typing import Any

import yaml

from popmask.core.errors import InputError
from popmask.core.sections import validated
from popmask.tables.reading import Reading

_STRUCTURED = ("header", "labels", "missing", "types")


def reading_from(options: list[str] | None, missing: list[str]) -> Reading:
    settings: dict[str, Any] = {}
    for option in options or []:
        key, is_pair, value = option.partition("=")
        if not is_pair:
            raise InputError("--read takes KEY=VALUE, such as --read dates=day-first.")
        earlier, settings[key] = settings.get(key), value
        with suppress(yaml.YAMLError):
            settings[key] = yaml.safe_load(value) if key in _STRUCTURED else value
        if isinstance(earlier, dict) and isinstance(settings[key], dict):
            settings[key] = earlier | settings[key]
    reading = validated(Reading, settings, "--read")
    return reading.model_copy(update={"missing": [*reading.missing, *missing]})
