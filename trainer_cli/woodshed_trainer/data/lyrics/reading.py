"""Lyrics from any source, as the words that are sung and the times of their lines. All lyrics pass through here."""

import math
from itertools import pairwise
from typing import NamedTuple

from woodshed_schemas.protocol.items import marks_instrumental
from woodshed_schemas.userfiles.labels.text import Warn
from woodshed_schemas.userfiles.lyrics import lrc
from woodshed_schemas.userfiles.lyrics.rows import Cue, Line, check_length, is_sung, is_tag

from . import label_tracks, markup, subtitles, ttml, unsung

_NO_WORDS = "[Instrumental]"
_NOT_WORDS = "it is mostly times, markup or JSON; keep only the words, or save it as LRC, SRT, VTT or TTML"


class Lyrics(NamedTuple):
    text: str
    lines: list[Line] | None = None  # the last may end at infinity, until `within` is given the song's length
    language: str | None = None  # as an LRC's header spells it


def is_timed(text: str) -> bool:
    return ttml.is_ttml(text) or subtitles.is_subtitles(text) or lrc.is_lrc(text) or label_tracks.is_label_track(text)


def read_lyrics(text: str, warn: Warn) -> Lyrics:
    """The text says what it is, since a file's name and a tag's kind often don't.

    Raises ValueError past the limit, and for a text that is not words.
    """
    check_length(len(text))
    found = ttml.read_cues(text) if ttml.is_ttml(text) else _cues_or_words(text, warn)
    lyrics = _plain(found) if isinstance(found, str) else _timed(found, warn)
    if markup.is_for_a_program(lyrics.text):
        raise ValueError(_NOT_WORDS)
    header = lrc.headers(text)
    rows = [row for row in lyrics.text.split("\n") if any(map(str.isalnum, row))] or [header.get("au", "")]
    if all(map(unsung.is_notice, rows)) and len(set(rows)) == 1:
        return Lyrics(lyrics.text if marks_instrumental(lyrics.text) else _NO_WORDS)
    if header.get("by", "").startswith(lrc.TRANSCRIPT):
        warn("it is a machine's transcript; correct its words, then delete its row that begins [by:")
    return lyrics._replace(language=header.get("la") or header.get("lang"))


def _cues_or_words(text: str, warn: Warn) -> list[Cue] | str:
    if markup.is_document(text) and not lrc.is_lrc(text):
        raise ValueError(_NOT_WORDS)
    text = markup.with_line_breaks(text)
    if subtitles.is_subtitles(text):
        # Its entities are decoded last, or an escaped `<` would be taken for markup.
        return [cue._replace(text=markup.without_entities(cue.text)) for cue in subtitles.read_cues(text, warn)]
    text = markup.without_entities(markup.without_styles(text))
    if lrc.is_lrc(text):
        return lrc.read_cues(text, warn)
    if label_tracks.is_label_track(text):
        return label_tracks.read_cues(text, warn)
    if not (lrc.has_stamps(text) or lrc.headers(text)):
        return text
    words = lrc.without_stamps(text)
    if lrc.has_stamps(text) and any(map(is_sung, words.split("\n"))):
        warn("most of its lines have no time, so the few times are not used; give each line one, or none")
    return words


def _plain(text: str) -> Lyrics:
    rows = text.split("\n")
    credits = unsung.credit_rows(rows)
    return Lyrics("\n".join(row for place, row in enumerate(rows) if place not in credits).strip())


def _timed(cues: list[Cue], warn: Warn) -> Lyrics:
    cues = _ended(sorted(cues, key=lambda cue: cue.start))
    cues = [cue._replace(text=_as_sung(cue.text)) for cue in cues]
    cues = _without(cues, unsung.credit_rows([cue.text for cue in cues]))
    translations = unsung.translated_cues(cues)
    if translations:
        example = cues[min(translations)].text[:30]
        warn(f"the second rows at each time, such as {example!r}, are taken for a translation and are not sung")
    cues = _without(cues, translations)
    lines = [Line(start=cue.start, end=cue.end, text=cue.text) for cue in cues if is_sung(cue.text)]
    return Lyrics("\n".join(cue.text for cue in cues if is_sung(cue.text) or is_tag(cue.text)), lines or None)


def _ended(cues: list[Cue]) -> list[Cue]:
    """One that gives no end lasts until the next begins."""
    following = dict(pairwise([*sorted({cue.start for cue in cues}), math.inf]))
    return [cue._replace(end=following[cue.start] if cue.end == math.inf else max(cue.start, cue.end)) for cue in cues]


def _as_sung(row: str) -> str:
    """A passage that is marked as instrumental is a section, and no line."""
    words = unsung.without_singer(" ".join(row.split()))
    return _NO_WORDS if marks_instrumental(words.strip(f" {unsung.NOTES}")) else words


def _without(cues: list[Cue], places: set[int]) -> list[Cue]:
    return [cue for place, cue in enumerate(cues) if place not in places]


def within(lines: list[Line], seconds: float, warn: Warn) -> list[Line]:
    """The lines of a song that lasts so long. One that nothing ends lasts as long as the song."""
    late = sum(line.start >= seconds for line in lines)
    if late:
        warn(f"{late} of its {len(lines)} timed lines begin after it ends; check that they are for this recording")
    return [line.model_copy(update={"end": min(line.end, max(line.start, round(seconds, 3)))}) for line in lines]
