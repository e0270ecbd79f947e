"""Lyrics from any source, as words without stamps and as the times of their lines."""

from typing import NamedTuple

from woodshed_schemas.userfiles.labels.text import Warn
from woodshed_schemas.userfiles.lyrics import lrc
from woodshed_schemas.userfiles.lyrics.rows import Line, check_length, is_sung, is_tag

from . import subtitles


class Lyrics(NamedTuple):
    text: str
    lines: list[Line] | None = None  # the last may end at infinity, until `within` is given the song's length
    language: str | None = None  # as an LRC's header spells it


def is_timed(text: str) -> bool:
    return subtitles.is_subtitles(text) or lrc.is_lrc(text)


def read_lyrics(text: str, warn: Warn) -> Lyrics:
    """The text says what it is, since a file's name and a tag's kind often don't. Raises ValueError past the limit."""
    check_length(len(text))
    if subtitles.is_subtitles(text):
        cues = subtitles.read_cues(text, warn)
    elif lrc.is_lrc(text):
        cues = lrc.read_cues(text, warn)
    elif lrc.has_stamps(text) or lrc.headers(text):
        words = lrc.without_stamps(text)
        if lrc.has_stamps(text) and any(map(is_sung, words.split("\n"))):
            warn("most of its lines have no time, so the few times are not used; give each line one, or none")
        return Lyrics(words)
    else:
        return Lyrics(text)
    lines = [Line(start=cue.start, end=cue.end, text=cue.text) for cue in cues if is_sung(cue.text)]
    words = "\n".join(cue.text for cue in cues if is_sung(cue.text) or is_tag(cue.text))
    header = lrc.headers(text)
    if header.get("by", "").startswith(lrc.TRANSCRIPT):
        warn("it is a machine's transcript; correct its words, then delete its row that begins [by:")
    return Lyrics(words, lines or None, header.get("la") or header.get("lang"))


def within(lines: list[Line], seconds: float, warn: Warn) -> list[Line]:
    """The lines of a song that lasts so long. One that nothing ends lasts as long as the song."""
    late = sum(line.start >= seconds for line in lines)
    if late:
        warn(f"{late} of its {len(lines)} timed lines begin after it ends; check that they are for this recording")
    return [line.model_copy(update={"end": min(line.end, max(line.start, round(seconds, 3)))}) for line in lines]
