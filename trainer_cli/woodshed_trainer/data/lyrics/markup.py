"""What programs wrap around words, and telling a text that is still meant for a program."""

import html
import re

from woodshed_schemas.userfiles.labels.text import tidy

# Without its semicolon `&not` is no entity, and neither is the ampersand of `R&B`.
_ENTITY = re.compile(r"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,30});")
_BREAK = re.compile(r"(?:<br ?/?>|</p>|</div>)[ \t]*\n?", re.IGNORECASE)
_STYLE = re.compile(r"</?(?:i|b|u|em|strong|span|font|p|div|a)(?: [\w-]+=[^<>]{0,200})?>", re.IGNORECASE)
_DOCUMENT = re.compile(
    r"""<\?xml|<!doctype|<html|\[script info\]|[{\[][\s{\[]*+["'].*["'\d\s{}\[\]el][}\]]\Z""", re.I | re.S
)
_FOR_A_PROGRAM = re.compile(
    r"""[\[(<]?(?<!\d)\d{1,3}:\d\d(?::\d\d)?[.,:]\d+ | [\[(<]\d+,\d+(?:,\d+)?[\])>]  # Times.
      | ^\{\d+\}\{\d+\} | ^"?\d+[.,]\d+(?:[eE]-?\d+)?["\s,;]+\d+[.,]\d | ^\d+[,;]\d+[,;]\D
      | </[\w:]+> | <[\w:]+\ [\w:-]+= | ^<[\w:]+>(?=.*</) | \{\\\w                   # Markup.
      | ^[{\s]*"[\w\ ]+"\s*:                                                         # JSON.
    """,
    re.VERBOSE,
)
_OPENING_TIME = re.compile(r"\(?\d{1,2}:\d\d\b")


def without_entities(text: str) -> str:
    return _ENTITY.sub(lambda entity: tidy(html.unescape(entity[0])) or " ", text)


def with_line_breaks(text: str) -> str:
    """A typed `\\n` is a line break only where there is no real one."""
    if "\n" not in text:
        text = re.sub(r"(?:\\r)?\\n", "\n", text)
    return _BREAK.sub("\n", text)


def without_styles(text: str) -> str:
    return _STYLE.sub("", text)


def is_document(text: str) -> bool:
    """Whether it is JSON, XML or the like from end to end."""
    return bool(_DOCUMENT.match(text.strip()))


def _is_marked(row: str) -> bool:
    """One time or tag in the middle of a sentence is part of what it says."""
    return bool(_FOR_A_PROGRAM.match(row)) or len(_FOR_A_PROGRAM.findall(row)) > 1


def is_for_a_program(text: str) -> bool:
    """A third of the rows is enough, since a timed format puts its words and its numbering in rows of their own."""
    rows = [row for row in map(str.strip, without_styles(text).split("\n")) if row]
    marked = {number for number, row in enumerate(rows) if _is_marked(row)}
    timed = {number for number, row in enumerate(rows) if _OPENING_TIME.match(row)}
    if len(timed) > 1:  # a single line may well begin with the time of day
        marked |= timed
    return is_document(text) or 3 * len(marked) >= max(1, len(rows))
