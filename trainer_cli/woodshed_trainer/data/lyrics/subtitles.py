"""SubRip (.srt) and WebVTT (.vtt), in which each cue has a row with its times, and then its words."""

import html
import re

from woodshed_schemas.userfiles.labels.text import Warn
from woodshed_schemas.userfiles.lyrics.rows import Cue

_TIME = r"(?:(\d{1,3}):)?(\d{1,2}):(\d{1,2})(?:[.,](\d{1,6}))?"
_TIMES = re.compile(rf"^[ \t]*{_TIME}[ \t]*-->[ \t]*{_TIME}.*", re.MULTILINE)
_MARKUP = re.compile(r"<rt>[^<>]*</rt>|</?[a-z][^<>]{0,200}>|<[\d:.,]+>|\{\\[^{}]{0,200}\}|[♩♪♫♬🎵🎶]", re.IGNORECASE)
# What captions put where nobody sings. Left in, it would become the section tag of the lines after it.
_NO_WORDS = re.compile(r"[\[(] ?(music|musi[ck]a?|musique|música|applause)( playing)? ?[\])]", re.IGNORECASE)


def is_subtitles(text: str) -> bool:
    return text.lstrip().startswith("WEBVTT") or bool(_TIMES.search(text))


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return round(3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}"), 3)


def _words(rows: list[str]) -> str:
    """A cue is one line, however it was wrapped for the screen."""
    text = html.unescape(_MARKUP.sub("", " ".join(rows)))
    return " ".join(_NO_WORDS.sub("", text).split())


def read_cues(text: str, warn: Warn) -> list[Cue]:
    """In order of time. What stands between a blank row and the next times is a number, a name or a note."""
    found: list[tuple[re.Match[str], list[str]]] = []
    rows: list[str] | None = None  # of the cue that is being read
    for number, row in enumerate(text.split("\n"), 1):
        times = _TIMES.match(row)
        if times:
            if rows and rows[-1].strip().isdecimal():  # this cue's number, with no blank row before it
                rows.pop()
            rows = []
            found.append((times, rows))
        elif "-->" in row:
            warn(f"the times in line {number} can't be read, so its words are not used; write them like 00:01:02,500")
            rows = None
        elif not row.strip() and rows:
            rows = None
        elif row.strip() and rows is not None:
            rows.append(row)
    cues = []
    for times, rows in found:
        start = _seconds(*times.groups()[:4])
        cues.append(Cue(start, max(start, _seconds(*times.groups()[4:])), _words(rows)))
    return sorted(cues, key=lambda cue: cue.start)
