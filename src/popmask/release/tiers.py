"""A config with several epsilons, as one config for each."""

from typing import Self

from pydantic import BaseModel, Field, model_validator

from popmask.methods.settings import DataConfig
from popmask.release.config import Config


class Tiers(BaseModel):
    name: str
    """Of the config that lists them."""
    epsilons: list[float]


class RunData(DataConfig):
    person: str | None = Field(None, exclude_if=lambda name: name is None)
    """A private method's unit. It is never released and the rows have no units, so only ingestion knows it as one."""


class RunConfig(Config):
    """As a run stores it."""

    data: RunData
    tiers: Tiers | None = None

    @model_validator(mode="after")
    def _with_its_person(self) -> Self:
        if not (self.cost and self.data.unit):
            return self
        return self.model_copy(update={"data": self.data.model_copy(update={"unit": None, "person": self.data.unit})})


def tiers_of(config: Config) -> list[Config]:
    """Just the config itself, unless its epsilon is a list."""
    if config.cost is None or not config.cost.is_tiered:
        return [config]
    epsilons = list(config.cost.epsilons)
    shared = RunConfig.model_validate(config.model_dump() | {"tiers": Tiers(name=config.name, epsilons=epsilons)})
    return [
        shared.model_copy(
            update={"name": tier_name(config.name, epsilon), "methods": [config.methods[0].with_epsilon(epsilon)]}
        )
        for epsilon in epsilons
    ]


def tier_name(name: str, epsilon: float) -> str:
    return f"{name}-epsilon-{epsilon:g}".replace("+", "")
