"""Rendering pages. They load nothing from the network, and escape every value."""

import re
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup, escape

from popmask.release.rounding import figure, percent, setting, with_figures_rounded


def render(template: str, package: str = "popmask.release", **values: Any) -> str:
    """The template is in that package's templates folder, and may extend this package's."""
    return _environment(package).get_template(template).render(values)


def _with_code(text: str) -> Markup:
    """The text, with what it has in backticks set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("popmask.release")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        figure=figure,
        percent=percent,
        setting=setting,
        rounded=with_figures_rounded,
        with_code=_with_code,
        thousands="{:,}".format,
    )
    return environment
