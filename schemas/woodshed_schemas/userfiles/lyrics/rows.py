"""The rows of a lyric: lines that are sung, section tags such as `[Chorus]`, and the blanks between verses."""

import re
import unicodedata
from typing import NamedTuple

from pydantic import BaseModel

from ..labels.values import MAX_TIMED

_WORDLESS_SECTION = re.compile(r"instrumental|\bsolo\b", re.IGNORECASE)


class Cue(NamedTuple):
    """A line or a section tag, as a timed file gives it. The last may have no end but the song's."""

    start: float
    end: float
    text: str


class Line(BaseModel):
    """A line of the lyrics, and the seconds between which it is sung."""

    start: float
    end: float
    text: str


def check_length(characters: int) -> None:
    if characters > MAX_TIMED:
        raise ValueError(f"it is over the limit of {MAX_TIMED:,} characters with its times; shorten it")


def is_tag(row: str) -> bool:
    return bool(re.fullmatch(r"(\[[^\[\]]*\]\s*)+", row.strip()))


def is_sung(row: str) -> bool:
    return any(map(str.isalnum, row)) and not is_tag(row)


def sung_rows(lyrics: str) -> list[str]:
    return [row.strip() for row in lyrics.split("\n") if is_sung(row)]


def letters(text: str) -> str:
    """What is left to compare when case, accents, spaces and punctuation don't count."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.casefold())))


def same_words(first: str, second: str) -> bool:
    """Whether two lyrics have the same lines, so that the times of one fit the other."""
    return list(map(letters, sung_rows(first))) == list(map(letters, sung_rows(second)))


def excerpt(lyrics: str, first: int, last: int) -> str:
    """From one sung line to another, counted from 0, under the tag of the section that the first is in."""
    rows = lyrics.split("\n")
    places = [place for place, row in enumerate(rows) if is_sung(row)]
    tags = [row for row in rows[: places[first]] if is_tag(row) and not _WORDLESS_SECTION.search(row)]
    return "\n".join(tags[-1:] + rows[places[first] : places[last] + 1])
