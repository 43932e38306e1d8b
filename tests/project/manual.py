"""Reads the manual's pages, and what Meson knows of the tests that stand behind them."""

import functools
import json
import os
import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from project import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(
    r"^(?: *<!-- (?P<marker>[^\n]*) -->\n)?"
    r" *(?P<fence>```+|~~~+)(?P<language>[^\n]*)\n(?P<body>.*?)^ *(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    page: str
    marker: str  # the comment on the line before it, or ""
    language: str
    body: str

    def __str__(self):
        first_line = self.body.partition("\n")[0]
        return f"{self.page}: {first_line}"


def blocks_in(page, text):
    return [
        Block(page, found["marker"] or "", found["language"], textwrap.dedent(found["body"]))
        for found in BLOCK.finditer(text)
    ]


def all_blocks():
    return [block for page in PAGES for block in blocks_in(page.name, page.read_text("utf-8"))]


def without_blocks(text):
    return BLOCK.sub("", text)


def build_folder():
    return Path(os.environ["GPUMEM_BUILD"])


@functools.cache
def introspect(what):
    return json.loads((build_folder() / "meson-info" / f"intro-{what}.json").read_text("utf-8"))
