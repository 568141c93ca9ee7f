"""A database's password from a Prefect secret block. It is never a task's parameter or result, which Prefect sees."""

from typing import Any, cast

from prefect.blocks.system import Secret

from popmask.core.errors import InputError
from popmask.release.config import Config
from popmask.tables.database.spec import Selection


def password_of(config: Config) -> str | None:
    """None unless the source names a block."""
    source = config.data.source
    if not (isinstance(source, Selection) and source.password_block):
        return None
    try:
        return str(cast(Secret[Any], Secret.load(source.password_block)).get())
    except ValueError:
        raise InputError(
            f"password_block: this Prefect server has no secret block '{source.password_block}'. "
            "Make it under Blocks in its UI."
        ) from None
