"""The fenced blocks of a page."""

from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.examples.stand_ins import ROOT

TUTORIAL = ROOT / "docs/tutorial.md"


@dataclass
class Block:
    page: str
    line: int
    kind: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def blocks_of(page):
    return [
        Block(str(page.relative_to(ROOT)), token.map[0] + 1, token.info.strip(), token.content)
        for token in MarkdownIt().parse(page.read_text())
        if token.type in ("fence", "code_block")
    ]
