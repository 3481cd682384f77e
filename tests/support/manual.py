"""Reads the code blocks of the README and the manual."""

import re
import textwrap

from support.servers import ROOT

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(
    r"(?P<skip>^ *<!-- not run: .+ -->\n+)?^ *```(?P<language>\w*)\n(?P<code>(?s:.*?))^ *```$",
    re.MULTILINE,
)


def blocks(page, language, *, skipped=False):
    """Leaves out those that follow a line <!-- not run: REASON -->, unless `skipped` is set."""
    return [
        textwrap.dedent(block["code"])
        for block in _BLOCK.finditer(page.read_text())
        if block["language"] == language and (skipped or not block["skip"])
    ]
