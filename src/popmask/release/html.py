"""Rendering pages. They load nothing from the network, and escape every value."""

from functools import cache
from typing import Any

import jinja2


def render(template: str, package: str = "popmask.release", **values: Any) -> str:
    """The template is in that package's templates folder, and may extend this package's."""
    return _environment(package).get_template(template).render(values)


@cache
def _environment(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("popmask.release")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
