"""LRC, in which each row begins with the times at which it is sung: `[01:02.50]carry on`."""

import bisect
import math
import re
from collections.abc import Mapping, Sequence

from ..labels.text import Warn
from .rows import Cue, Line, check_length, is_sung, is_tag

TRANSCRIPT = "Woodshed, as a machine transcript"  # how the `by` header of one begins
_TIME = r"(?:(\d{1,2}):(?=\d+:\d+[.,]))?(\d{1,3}):(\d{1,2})(?:[.,:](\d{1,6}))?"
_STAMP = re.compile(rf"\[{_TIME}\]")
_OPENING_STAMPS = re.compile(rf"(?:\s*{_STAMP.pattern})*")
_ANY_STAMP = re.compile(rf"[\[<]{_TIME}[\]>]")
# `[Chorus: Ana]` has the same form and is a section, so a header is told by its name.
_HEADER = re.compile(
    r"\[(ti|ar|al|au|lr|by|re|ve|la|id|#|lang|language|length|offset|tool|title|artist|album|author|version|encoding"
    r"|hash|sign|qq|total|kana)\s*:([^\n]*)\]",
    re.IGNORECASE,
)


def has_stamps(text: str) -> bool:
    return bool(_ANY_STAMP.search(text))


def headers(text: str) -> dict[str, str]:
    found = (_HEADER.fullmatch(row.strip()) for row in text.split("\n"))
    return {header[1].lower(): header[2].strip() for header in found if header}


def _words(row: str) -> str:
    words = " ".join(_ANY_STAMP.sub("", row).split())
    return "" if _HEADER.fullmatch(words) else words


def without_stamps(text: str) -> str:
    return "\n".join(map(_words, text.split("\n"))).strip()


def _starts(row: str) -> list[float]:
    opening = _OPENING_STAMPS.match(row)
    assert opening  # it also matches nothing
    return [
        3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction}0")
        for hours, minutes, seconds, fraction in _STAMP.findall(opening[0])
    ]


def is_lrc(text: str) -> bool:
    """Most of its lines have stamps. Plain lyrics with a note such as `[1:20] solo` are not timed by it."""
    stamped = [bool(_starts(row)) for row in text.split("\n") if is_sung(_words(row))]
    return 2 * sum(stamped) >= max(1, len(stamped))


def _offset(text: str, warn: Warn) -> float:
    given = headers(text).get("offset") or "0"
    if not re.fullmatch(r"[+-]?\d{1,8}(\.\d*)?", given):
        warn(f"its offset {given[:20]!r} is not used; write milliseconds, as in [offset:+500]")
        return 0
    return float(given) / 1000


def read_cues(text: str, warn: Warn) -> list[Cue]:
    """In order of time. A line ends at the next stamp of any kind."""
    stamped: list[tuple[list[float], list[str]]] = []
    waiting_tags: list[str] = []
    for number, row in enumerate(text.split("\n"), 1):
        words = _words(row)
        starts = _starts(row)
        if starts:
            if is_sung(words):
                stamped += [(starts, [tag]) for tag in waiting_tags]
                waiting_tags.clear()
            stamped.append((starts, [words]))
        elif is_tag(words):
            waiting_tags.append(words)
        elif is_sung(words) and stamped:
            warn(f"line {number} has no time, so it is joined to the one before; begin it like [01:02.50]")
            stamped[-1][1].append(words)
        elif is_sung(words):
            warn(f"line {number} has no time, so it is not used; if it is sung, begin it like [01:02.50]")
    # A row counts once for each time that it is sung.
    check_length(sum(len(starts) * (1 + sum(map(len, parts))) for starts, parts in stamped))
    offset = _offset(text, warn)
    stamps = [*sorted({start for starts, _ in stamped for start in starts}), math.inf]
    cues = []
    for starts, parts in stamped:
        words = " ".join(parts).strip()
        for start in set(starts):
            end = stamps[bisect.bisect_right(stamps, start)]
            cues.append(Cue(max(0, round(start - offset, 3)), max(0, round(end - offset, 3)), words))
    return sorted(cues, key=lambda cue: (cue.start, not is_tag(cue.text)))


def _stamp(seconds: float) -> str:
    minutes, hundredths = divmod(round(100 * seconds), 6000)
    return f"[{minutes:02}:{hundredths / 100:05.2f}]"


def as_lrc(lyrics: str, lines: Sequence[Line], header: Mapping[str, str]) -> str:
    """`lines` times the sung rows of `lyrics`. An empty stamp ends a line that the next does not follow at once."""
    written = [f"[{name}:{value}]" for name, value in header.items()]
    starts = [*(line.start for line in lines), lines[-1].end]
    done = 0
    for row in map(str.strip, lyrics.split("\n")):
        if is_sung(row):
            written.append(_stamp(starts[done]) + row)
            end = lines[done].end
            done += 1
            if done == len(lines) or _stamp(end) != _stamp(starts[done]):
                written.append(_stamp(end))
        else:
            written.append(_stamp(starts[done]) + row if is_tag(row) else "")
    return "\n".join(written) + "\n"
