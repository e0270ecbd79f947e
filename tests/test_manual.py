"""The manual's links lead somewhere, and its commands are ones that the parser takes."""

import re
import shlex
from pathlib import Path

import pytest

from woodshed.cli.parser import parse

ROOT = Path(__file__).parent.parent
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "benchmarks" / "README.md", *MANUAL]


def _prose(page: Path) -> str:
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def _anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", _prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def _leads_somewhere(link: str, page: Path) -> bool:
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    return target.exists() and (not anchor or anchor in _anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_every_link_and_anchor_works(page: Path) -> None:
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", _prose(page))
    assert [link for link in links if not _leads_somewhere(link, page)] == []


def test_every_example_command_has_only_real_flags() -> None:
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", " ")
    blocks = "\n".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    examples = re.findall(r"^woodshed (.*)", blocks, re.MULTILINE)
    assert examples
    for example in examples:
        command, *arguments = shlex.split(example, comments=True)
        parse(command, arguments)  # raises SettingsError for an unknown command or flag


def test_the_manual_stays_short() -> None:
    written = [page for page in MANUAL if page.name != "settings.md"]
    assert len(written) <= 14
    assert sum(len(page.read_text(encoding="utf-8").split()) for page in written) <= 14_000
