"""What every section of a config is built from."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict


def as_list(value: object) -> object:
    if isinstance(value, str | int | float):
        return [value]
    return value.tolist() if hasattr(value, "tolist") else value


Names = Annotated[list[str], BeforeValidator(as_list)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)
