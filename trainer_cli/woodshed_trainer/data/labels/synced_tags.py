"""ID3's synchronised lyrics (SYLT), which may time each syllable, as LRC with a row for each line.

tinytag drops the line breaks that tell a line from a syllable, so this takes the place of that one method of its.
"""

import re
from typing import Any

from tinytag.tinytag import _ID3

from woodshed_schemas.userfiles.labels.values import MAX_TIMED

_CODECS = {1: "utf-16", 2: "utf-16-be", 3: "utf-8"}
_MILLISECONDS = 2  # the other kind of time counts MPEG frames


def keep_line_breaks() -> None:
    _ID3._parse_synced_lyrics = _as_lrc  # type: ignore[method-assign, assignment]


def _as_lrc(reader: Any, frame: bytes) -> str:
    pieces = _pieces(frame, _CODECS.get(frame[0]) or reader._default_encoding or "latin-1")
    has_breaks = any(re.search("[\r\n]", text) for _, text in pieces)
    rows: list[str] = []
    is_new_line = True
    for milliseconds, text in pieces:
        words = text.strip("\r\n")
        if is_new_line or text.startswith(("\r", "\n")):
            minutes, rest = divmod(milliseconds, 60_000)
            rows.append(f"[{minutes:02}:{rest / 1000:06.3f}]" if frame[4] == _MILLISECONDS else "")
            is_new_line = True
        rows[-1] += words
        is_new_line = not has_breaks or text.endswith(("\r", "\n")) or (is_new_line and not words)
    return "\n".join(rows)


def _pieces(frame: bytes, codec: str) -> list[tuple[int, str]]:
    """After six bytes of header and a description, each is a text, its terminator, and four bytes of time."""
    text = rb"((?:(?!\0\0)..)*+)\0\0" if frame[0] in (1, 2) else rb"([^\0]*+)\0"
    description = re.compile(text, re.DOTALL).match(frame, 6)
    pattern = re.compile(text + b"(.{4})", re.DOTALL)
    pieces: list[tuple[int, str]] = []
    piece = description and pattern.match(frame, description.end())
    while piece and len(pieces) < MAX_TIMED:
        pieces.append((int.from_bytes(piece[2]), piece[1].decode(codec, "replace")))
        piece = pattern.match(frame, piece.end())
    return pieces
