"""What every section of a config is built from, and pydantic's errors in plain words."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from popmask.core.errors import InputError, suggestion

_Model = TypeVar("_Model", bound=BaseModel)
_UNKNOWN = ("extra_forbidden", "invalid_key", "unexpected_keyword_argument")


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


def validated(model: type[_Model], content: Mapping[str, Any], origin: str = "", *, as_options: bool = False) -> _Model:
    """The model with that content, or an InputError. See `translated`."""
    try:
        return model.model_validate(content)
    except ValidationError as error:
        problem = translated(error, _fields_in([model]), content, origin, as_options=as_options)
    raise problem  # here, so that pydantic's error, which quotes the input, is not chained to it


def translated(
    error: ValidationError, fields: Mapping[str, Any], content: Mapping[str, Any], origin: str, *, as_options: bool
) -> InputError:
    """Pydantic's report as one line that quotes no value.

    `fields` has the type of each key that `content` may hold. `origin` is where the content came from, or with
    `as_options`, the method or function that takes it.
    """
    # A misspelt key also shows up as a missing one, and the misspelling is the better clue.
    problem = min(error.errors(), key=lambda problem: problem["type"] not in _UNKNOWN)
    path, known = _located(problem["loc"], fields, content)
    key, prefix = ".".join(path), f"{origin}: " * bool(origin)
    if problem["type"] in _UNKNOWN:
        (path, known), name = _located(problem["loc"][:-1], fields, content), str(problem["loc"][-1])
        lead = f"{origin} has no option" if as_options else f"{prefix}unknown key"
        return InputError(
            f"{lead} '{'.'.join([*path, name])}'. {suggestion(name, known) if known else 'It takes none.'}"
        )
    if problem["type"] in ("missing", "missing_argument"):
        return InputError(f"{prefix}the {'option' if as_options else 'key'} '{key}' is required.")
    if problem["type"] == "model_type" and known:
        return InputError(f"{prefix}{key} must hold keys, such as '{known[0]}'.")
    reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
    if problem["type"] == "less_than_equal":
        reason = f"the limit is {problem['ctx']['le']:,}"
    if key:
        prefix = f"{origin}, option {key}: " if as_options else f"{prefix}{key}: "
    return InputError(prefix + reason + "." * (not reason.endswith("?")))


def _located(location: Iterable[str | int], fields: Mapping[str, Any], content: Any) -> tuple[list[str], list[str]]:
    """The keys that lead to a problem, without pydantic's labels for types, and the keys that may stand there.

    The first key that the user chose names a column or an entry. A second may be a cell's value, so the path ends.
    """
    path, is_named = [], False
    for part in location:
        given = {str(key): value for key, value in content.items()} if isinstance(content, Mapping) else {}
        if isinstance(part, str) and part in fields:
            path.append(part)
            fields = _fields_in([fields[part]])
        elif str(part) in given:
            if is_named:
                break
            path.append(str(part))
            is_named = True
        if isinstance(content, list | tuple) and isinstance(part, int):
            given = {str(position): item for position, item in enumerate(content)}
        content = given.get(str(part), content)
    return path, list(fields)


def _fields_in(types: Iterable[Any]) -> dict[str, Any]:
    """The keys of the models among or inside these types, with their types. Required keys come first."""
    fields: dict[str, Any] = {}
    for candidate in types:
        if isinstance(candidate, type) and issubclass(candidate, BaseModel):
            ordered = sorted(candidate.model_fields.items(), key=lambda entry: not entry[1].is_required())
            fields |= {key: field.annotation for key, field in ordered}
        else:
            fields |= _fields_in(get_args(candidate))
    return fields
