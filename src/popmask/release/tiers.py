"""A config with several epsilons, as one config for each."""

from typing import Self

from pydantic import BaseModel, Field, model_validator

from popmask.core.errors import InputError
from popmask.methods.settings import DataConfig
from popmask.release.config import Config


class Tiers(BaseModel):
    name: str
    """Of the config that lists them."""
    epsilons: list[float]


class RunData(DataConfig):
    person: str | None = Field(None, exclude_if=lambda name: name is None)
    """A private method's unit. It is never released and the rows have no units, so only ingestion knows it as one."""


class Revision(BaseModel):
    """The version that a run is to replace, as the holder named it, and what recipients are told of why."""

    version: str
    reason: str


class RunConfig(Config):
    """As a run stores it."""

    data: RunData
    tiers: Tiers | None = None
    revision: Revision | None = Field(None, exclude_if=lambda revision: revision is None)

    @model_validator(mode="after")
    def _with_its_person(self) -> Self:
        if not (self.cost and self.data.unit):
            return self
        return self.model_copy(update={"data": self.data.model_copy(update={"unit": None, "person": self.data.unit})})


def revising(config: Config, version: str | None, reason: str | None) -> Config:
    """The config of a run that corrects that version, if one is named."""
    if version is None and reason is None:
        return config
    if not (version and reason and reason.strip()):
        raise InputError("A revision needs both --revise VERSION and --reason TEXT, which is published as its erratum.")
    if config.data.tables:
        raise InputError("Linked tables cannot be revised. Withdraw the version with 'popmask releases --withdraw'.")
    if config.engine == "dask":
        raise InputError("A revision is made in memory, so leave engine out.")
    if config.cost and config.cost.is_tiered:
        raise InputError("Each tier is a release of its own. Revise one at a time, with its name and its one epsilon.")
    return RunConfig.model_validate(
        config.model_dump() | {"revision": Revision(version=version, reason=reason.strip())}
    )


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
