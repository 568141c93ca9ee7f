"""What every section of a config is built from."""

from collections.abc import Mapping
from numbers import Integral
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)

from popmask.core.errors import InputError, suggestion

_Model = TypeVar("_Model", bound=BaseModel)


def as_list(value: object) -> object:
    if isinstance(value, str | int | float):
        return [value]
    return value.tolist() if hasattr(value, "tolist") else value


def _with_plain_integers(value: object) -> object:
    """A frame's integer column names are often NumPy's, which pydantic does not take for numbers."""
    if isinstance(value, dict):
        return {_with_plain_integers(key): _with_plain_integers(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_with_plain_integers, value))
    return int(value) if isinstance(value, Integral) and not isinstance(value, int) else value


Names = Annotated[list[str], BeforeValidator(as_list)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _takes_any_integer(cls, content: Any) -> Any:
        return _with_plain_integers(content)


def validated(model: type[_Model], content: Mapping[str, Any], origin: str = "") -> _Model:
    """Validate, turning pydantic's report into one line that quotes no value."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        # A misspelt key also shows up as a missing one, and the misspelling is the better clue.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    path = [part for part in problem["loc"] if isinstance(part, str) and part.strip()]
    key = ".".join(path)
    if problem["type"] == "extra_forbidden":
        message = f"unknown key '{key}'. {suggestion(path[-1], _keys_under(model, path[:-1]))}"
    elif problem["type"] == "missing":
        message = f"the key '{key}' is required."
    elif problem["type"] == "less_than_equal":
        message = f"{key}: the limit is {problem['ctx']['le']:,}."
    elif problem["type"] == "model_type":
        message = f"{key} must hold keys, such as '{_keys_under(model, path)[0]}'."
    else:
        reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
        message = f"{key}: " * bool(key) + reason + "." * (not reason.endswith("?"))
    raise InputError(f"{origin}: {message}" if origin else message)


def _keys_under(model: type[BaseModel], path: list[str]) -> list[str]:
    for key in path:
        if key not in model.model_fields:  # the user's own name for an entry
            continue
        pending = [model.model_fields[key].annotation]
        while not (isinstance(option := pending.pop(), type) and issubclass(option, BaseModel)):
            pending += get_args(option)
        model = option
    return sorted(model.model_fields, key=lambda key: not model.model_fields[key].is_required())
