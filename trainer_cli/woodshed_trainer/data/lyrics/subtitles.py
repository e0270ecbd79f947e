"""SubRip (.srt) and WebVTT (.vtt), in which each cue has a row with its times, and then its words.

A speech model prints the same times in brackets, with the words after them in the same row.
"""

import re
from itertools import pairwise
from typing import NamedTuple

from woodshed_schemas.userfiles.labels.text import Warn
from woodshed_schemas.userfiles.lyrics.rows import Cue

from .unsung import NOTES, script

_TIME = r"(?:(?:(\d{1,3}):)?(\d{1,2}):)?(\d{1,5})(?:[.,](\d{1,6}))?s?"
_TIMES = re.compile(
    rf"^[ \t]*+(?=\[|\d+:)(?:\[ *)?{_TIME}[ \t]*(?:-->|(?<=s )->)[ \t]*{_TIME}(?: *\](?P<words>.*)|.*)", re.MULTILINE
)
_MARKUP = re.compile(
    rf"<rt>[^<>]*</rt>|</?[a-z][^<>]{{0,200}}>|<[\d:.,]+>|\{{\\[^{{}}]{{0,200}}\}}|[{NOTES}]", re.IGNORECASE
)
# What captions put where nobody sings. Left in, it would become the section tag of the lines after it.
_NO_WORDS = re.compile(
    r"[\[(] ?(music|musi[ck]a?|musique|música|applause|blank_audio)( playing)? ?[\])]", re.IGNORECASE
)
_FLASH = 0.05  # seconds; rolling captions show a finished line again for a fifth of that


class _Shown(NamedTuple):
    start: float
    end: float
    rows: list[str]


def is_subtitles(text: str) -> bool:
    return text.lstrip().startswith("WEBVTT") or bool(_TIMES.search(text))


def read_cues(text: str, warn: Warn) -> list[Cue]:
    """A cue is one line, however it was wrapped for the screen. A translation below it is a cue at the same time."""
    shown = sorted(_shown(text, warn), key=lambda cue: cue.start)
    if _is_rolling(shown):
        shown = _unrolled(shown)
    is_bilingual = 2 * sum(len(rows) == 2 and script(rows[0]) != script(rows[1]) for *_, rows in shown) > len(shown)
    return [
        Cue(start, end, " ".join(_NO_WORDS.sub("", words).split()))
        for start, end, rows in shown
        for words in (rows if is_bilingual else [" ".join(rows)])
    ]


def _seconds(hours: str | None, minutes: str | None, seconds: str, fraction: str | None) -> float:
    return round(3600 * int(hours or 0) + 60 * int(minutes or 0) + float(f"{seconds}.{fraction or 0}"), 3)


def _shown(text: str, warn: Warn) -> list[_Shown]:
    """What stands between a blank row and the next times is a number, a name or a note."""
    found: list[tuple[re.Match[str], list[str]]] = []
    rows: list[str] | None = None  # of the cue that is being read
    for number, row in enumerate(text.split("\n"), 1):
        times = _TIMES.match(row)
        if times:
            if rows and rows[-1].strip().isdecimal():  # this cue's number, with no blank row before it
                rows.pop()
            rows = []
            found.append((times, rows))
            if times["words"] is not None:
                rows.append(times["words"])
                rows = None
        elif "-->" in row:
            warn(f"the times in line {number} can't be read, so its words are not used; write them like 00:01:02,500")
            rows = None
        elif not row.strip() and rows:
            rows = None
        elif row.strip() and rows is not None:
            rows.append(row)
    shown = []
    for times, rows in found:
        plain_rows = (" ".join(_MARKUP.sub("", row).split()) for row in rows)
        start = _seconds(*times.groups()[:4])
        shown.append(_Shown(start, _seconds(*times.groups()[4:8]), list(filter(None, plain_rows))))
    return shown


def _is_rolling(shown: list[_Shown]) -> bool:
    """Whether a line comes back for an instant, or most lines come back above the next."""
    again = [(before, cue) for before, cue in pairwise(shown) if cue.rows and cue.rows[:1] == before.rows[-1:]]
    flashes = any(cue.end - cue.start <= _FLASH for _, cue in again)
    carried = sum(len(cue.rows) == 2 and cue.rows != before.rows for before, cue in again)
    return flashes or (carried > 1 and 2 * carried >= len(shown))


def _unrolled(shown: list[_Shown]) -> list[_Shown]:
    """Each line at its first showing. One that is sung again comes anew in the lower row, and so stays."""
    lines: list[_Shown] = []
    for start, end, rows in shown:
        is_carried = bool(lines) and rows[:1] == lines[-1].rows[-1:] and (len(rows) > 1 or end - start <= _FLASH)
        new = rows[1:] if is_carried else rows
        if new:
            lines.append(_Shown(start, end, new))
    return lines
