"""A config with several epsilons, as one config for each."""

from pydantic import BaseModel

from popmask.config import Config
from popmask.methods.registry import with_epsilon


class Tiers(BaseModel):
    name: str
    """Of the config that lists them."""
    epsilons: list[float]


class RunConfig(Config):
    """As a run stores it."""

    tiers: Tiers | None = None


def tiers_of(config: Config) -> list[Config]:
    """Just the config itself, unless its epsilon is a list."""
    if config.private_step is None or not isinstance(epsilons := config.private_step.epsilon, list):
        return [config]
    shared = RunConfig.model_validate(config.model_dump() | {"tiers": Tiers(name=config.name, epsilons=epsilons)})
    return [
        shared.model_copy(
            update={"name": tier_name(config.name, own), "methods": [with_epsilon(config.methods[0], own)]}
        )
        for own in epsilons
    ]


def tier_name(name: str, epsilon: float) -> str:
    return f"{name}-epsilon-{epsilon:g}".replace("+", "")
