"""The manual's pages, read for their code blocks, links and anchors."""

import re
import textwrap
from collections import Counter
from typing import NamedTuple

from tests.support.shared import ROOT

DOCS = sorted(str(file.relative_to(ROOT)) for file in ROOT.glob("docs/*.md"))
EXAMPLES = sorted(str(file.relative_to(ROOT)) for file in ROOT.glob("examples/**/*.md"))
PAGES = ["README.md", "CONTRIBUTING.md", *DOCS, *EXAMPLES]

FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)


class Block(NamedTuple):
    """A fenced block. `line` is that of its fence, and `lead` is the last text before it."""

    page: str
    line: int
    language: str
    code: str
    lead: str

    @property
    def is_output(self):
        return self.lead.endswith("prints:")

    @property
    def is_left_out(self):
        return bool(re.fullmatch(r"<!-- not run: .+ -->", self.lead))

    @property
    def runs(self):
        if self.is_output or self.is_left_out:
            return False
        if self.language == "sh":
            return "deepseek-asgi" in self.code or "curl" in self.code
        return self.language in ("python", "toml")

    @property
    def file_name(self):
        found = re.match(r"# ([\w-]*\.\w+)\n", self.code)
        return found[1] if found else ""


def read(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page):
    text = read(page)
    for found in FENCED.finditer(text):
        before = text[: found.start()]
        lead = before.rstrip().rpartition("\n")[2].strip()
        yield Block(page, before.count("\n") + 1, found[2], textwrap.dedent(found[3]), lead)


def prose(page):
    """Return the page with its fenced blocks blanked, and every other line in its place."""
    return FENCED.sub(lambda found: "\n" * found[0].count("\n"), read(page))


def links(page):
    """Yield the line and the target of each relative link."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for found in re.finditer(r"\]\((?!\w+:)([^)\s]+)\)", text):
        yield text.count("\n", 0, found.start()) + 1, found[1]


def anchors(page):
    """Yield the anchors that GitHub gives the page's headings."""
    seen = Counter()
    for heading in re.findall(r"^#+ +(.*)", prose(page), re.M):
        anchor = re.sub(r"\]\(.*?\)|[^\w\- ]", "", heading.lower()).replace(" ", "-")
        yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
        seen[anchor] += 1
