"""Rows of a start, an end and words with tabs between, as an audio editor saves its labels and Whisper its .tsv."""

import math
import re

from woodshed_schemas.userfiles.labels.text import Warn
from woodshed_schemas.userfiles.lyrics.rows import Cue

_NUMBER = r"(\d{1,9}(?:[.,]\d+)?)"
_LABEL = re.compile(rf"{_NUMBER}\t{_NUMBER}(?:\t(.*))?")
_WHISPER_HEADER = "start\tend\ttext"  # under which the times are milliseconds
_SECTION = re.compile(r"(?:intro|outro|verse|(?:pre-?)?chorus|bridge|hook|solo|break|drop) ?\d*", re.IGNORECASE)


def _rows(text: str) -> dict[int, str]:
    """By their numbers. Audacity gives a label's frequencies in a row that begins with a backslash."""
    rows = enumerate(map(str.strip, text.split("\n")), 1)
    return {number: row for number, row in rows if row and row != _WHISPER_HEADER and not row.startswith("\\")}


def is_label_track(text: str) -> bool:
    rows = _rows(text).values()
    return 2 * sum(bool(_LABEL.fullmatch(row)) for row in rows) >= max(1, len(rows))


def read_cues(text: str, warn: Warn) -> list[Cue]:
    """A label at a single point has no end. One that only names a section is that section's tag."""
    unit = 0.001 if text.startswith(_WHISPER_HEADER) else 1
    cues = []
    for number, row in _rows(text).items():
        label = _LABEL.fullmatch(row)
        if not label:
            warn(f"line {number} has no times, so it is not used; begin it with a start and an end in seconds")
            continue
        start, end = (round(unit * float(time.replace(",", ".")), 3) for time in label.group(1, 2))
        words = " ".join((label[3] or "").split())
        cues.append(Cue(start, end if end > start else math.inf, f"[{words}]" if _SECTION.fullmatch(words) else words))
    return cues
