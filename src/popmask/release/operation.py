"""The config's sections on when and where a release is made. None of them changes its rows."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import available_timezones

from cronsim import CronSim, CronSimError
from pydantic import BeforeValidator, Field, field_validator, model_validator

from popmask.core.errors import InputError, suggestion
from popmask.core.sections import Names, Section, as_list

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_DURATION = r"(\d+(?:\.\d+)?) *(s|sec|seconds?|m|min|minutes?|h|hours?|d|days?|w|weeks?)"


def _as_seconds(value: object) -> object:
    found = re.fullmatch(_DURATION, value.strip()) if isinstance(value, str) else None
    if found:
        return float(found[1]) * _SECONDS[found[2][0]]
    if isinstance(value, str | bool):
        raise InputError("write a number of seconds, or a duration such as 90s, 15m, 6h or 7d.")
    return value


Duration = Annotated[float, BeforeValidator(_as_seconds), Field(ge=1, le=1e10)]
Event = Literal["held", "refused", "failed"]
PoolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]


class Schedule(Section):
    cron: str | None = Field(None, description="A cron line of five fields.")
    interval: Duration | None = Field(None, description="In place of `cron`: the duration between runs.")
    timezone: str = Field("UTC", description="Such as `Europe/London`.")

    @model_validator(mode="before")
    @classmethod
    def _from_a_cron_line(cls, content: Any) -> Any:
        return {"cron": content} if isinstance(content, str) else content

    @field_validator("cron")
    @classmethod
    def _is_cron(cls, line: str | None) -> str | None:
        if line is not None:
            try:
                if len(line.split()) != 5:  # libraries disagree on where a sixth field, for seconds, goes
                    raise CronSimError("it needs five fields")
                next(CronSim(line, datetime.now(UTC)))
            except (CronSimError, StopIteration) as error:
                reason = str(error).lower() or "it never comes round"
                raise InputError(
                    f"'{line}' is not a valid cron line: {reason}. '0 3 * * *' is daily at 03:00"
                ) from None
        return line

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, zone: str) -> str:
        if zone not in (known := available_timezones()):
            raise InputError(f"there is no time zone '{zone}'. {suggestion(zone, ['UTC', *sorted(known)])}")
        return zone

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise InputError("give either cron or interval.")
        return self

    def __str__(self) -> str:
        return f"cron {self.cron}, {self.timezone}" if self.cron else f"every {self.interval:,.0f} s"


class GpuConfig(Section):
    pool: PoolName | None = Field(None, description="The work pool for neural methods. popmask serve's is gpu.")
    timeout: Duration = Field(3600, description="How long to wait for each of them, as a duration.")


class Cluster(Section):
    """A Dask cluster: a running one, or local processes for the length of the run."""

    address: str | None = Field(None, description="A running scheduler's address, such as `tcp://HOST:8786`.")
    workers: int | None = Field(None, ge=1, description="How many local processes to start.")

    @model_validator(mode="after")
    def _is_one_or_the_other(self) -> Self:
        if (self.address is None) == (self.workers is None):
            raise InputError("give either address or workers.")
        return self


class Notify(Section):
    blocks: Names = Field([], description="Prefect's notification blocks, each as `TYPE/NAME`.")
    on: Annotated[list[Event], BeforeValidator(as_list)] = Field(
        list(get_args(Event)), description="The endings that they are told of."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_blocks_alone(cls, content: Any) -> Any:
        return {"blocks": content} if isinstance(content, str | list) else content

    @field_validator("blocks")
    @classmethod
    def _are_slugs(cls, blocks: list[str]) -> list[str]:
        if not all(re.fullmatch(r"[a-z0-9-]+/[a-z0-9-]+", block) for block in blocks):
            raise InputError("name each block by its type and its own name, as in slack-webhook/releases.")
        return blocks


class Retention(Section):
    days: float | None = Field(None, gt=0, le=1e5, description="Remove private run folders that are older.")
    runs: int | None = Field(None, ge=1, description="Keep only this many of the newest.")
