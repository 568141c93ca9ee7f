"""Finding populations and marking maps by name: built in, or installed under an entry point."""

import inspect
from collections.abc import Callable, Mapping
from importlib.metadata import entry_points
from typing import Any

from pydantic import ValidationError, validate_call

from popmask.core.errors import InputError, suggestion
from popmask.core.sections import translated


def find(kind: str, name: str, built_in: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    """A config can only choose among what is installed. It can never point at code."""
    if name in built_in:
        return built_in[name]
    installed = {point.name: point for point in entry_points(group=f"popmask.{kind}s")}
    if name not in installed:
        raise InputError(f"There is no {kind} '{name}'. {suggestion(name, [*built_in, *installed])}")
    function: Callable[..., Any] = installed[name].load()
    return function


def call(function: Callable[..., Any], title: str, arguments: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
    """Call with a config's options, checked against the function's signature."""
    parameters = list(inspect.signature(function).parameters.values())[len(arguments) :]
    checked = validate_call(config={"arbitrary_types_allowed": True, "allow_inf_nan": False})(function)
    try:
        return checked(*arguments, **options)
    except ValidationError as error:
        fields = {parameter.name: parameter.annotation for parameter in parameters}
        problem = translated(error, fields, options, title, as_options=True)
    raise problem
