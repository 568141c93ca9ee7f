"""The manual as MkDocs builds it."""

import re
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from typing import get_args

import pytest
from bs4 import BeautifulSoup
from mkdocs.commands.build import build
from mkdocs.config import load_config
from pydantic import BaseModel
from typer.main import get_command

import popmask
from popmask.cli import app
from popmask.gate.wording import WORDING
from popmask.methods.registry import METHODS
from popmask.release.config import Config
from popmask.study.design import Study
from tests.browser import browsing, needs_chromium
from tests.examples.stand_ins import ROOT

pytestmark = pytest.mark.xdist_group("site")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(folder), strict=True))
    return folder


@cache
def article(site, page):
    return BeautifulSoup((site / f"{page}.html").read_text(), "html.parser").article


def keys_within(kind):
    """Those of a section, and of every section inside it."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        inner = [field.annotation for field in kind.model_fields.values()]
        return set(kind.model_fields).union(*map(keys_within, inner))
    return set().union(*map(keys_within, get_args(kind)))


def described(table):
    rows = [row("td") for row in table.select("tbody tr")]
    return {key.text.split(".")[-1] for key, _, meaning in rows if meaning.text.strip()}


def test_every_config_key_is_described_under_its_section(site):
    page = article(site, "reference/config")
    tables = {heading["id"]: described(heading.find_next("table")) for heading in page("h2")}
    assert tables.pop("the-top-level") == set(Config.model_fields)
    assert keys_within(Study) - tables.pop("a-studys-config") <= tables["marking"]
    sections = {key: keys_within(field.annotation) for key, field in Config.model_fields.items()}
    assert tables == {key: keys for key, keys in sections.items() if keys}


@pytest.mark.parametrize("name", METHODS)
def test_every_option_of_a_method_is_described(site, name):
    heading = article(site, "reference/methods").find("h3", id=name)
    found = set()
    for start in heading, heading.find_previous("h2"):
        if (after := start.find_next(["table", "h2", "h3"])) and after.name == "table":
            found |= described(after)
    assert found == keys_within(METHODS[name])


def test_every_command_check_and_function_has_an_entry(site):
    def entries(page, level):
        return {heading["id"] for heading in article(site, f"reference/{page}")(level)}

    assert entries("commands", "h2") == set(get_command(app).commands)
    assert entries("checks", "h3") == set(WORDING)
    assert entries("python", "h2") == {name for name in popmask.__all__ if name.islower()}


def test_the_readmes_links_lead_somewhere():
    links = re.findall(r"\]\(([^)#]+)", (ROOT / "README.md").read_text())
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []


def test_no_page_names_a_file_on_another_host(site):
    remote = r"""<(?:script|link|img|iframe|source)\b[^>]*\b(?:src|href)=["']?(?:https?:)?//|url\(["']?(?:https?:)?//"""
    files = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert [file.name for file in files if re.search(remote, file.read_text())] == []


@needs_chromium
def test_reading_and_searching_on_a_phone_load_nothing_from_the_network(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/"
        try:
            with browsing(viewport={"width": 390, "height": 800}) as (page, requests):
                for name in "tutorial", "concepts/masking", "reference/config":
                    page.goto(f"{address}{name}.html")
                    assert page.evaluate("document.documentElement.scrollWidth") <= 390
                page.goto(f"{address}index.html?q=microaggregation")
                page.wait_for_selector(".md-search-result__link")
        finally:
            server.shutdown()
    assert f"{address}pictures/masking.png" in requests
    assert [url for url in requests if not url.startswith((address, "data:"))] == []
