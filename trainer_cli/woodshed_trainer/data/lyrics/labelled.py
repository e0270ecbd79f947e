"""Timed lyrics among a song's other labels, where `lines` goes with the `lyrics` that it was read from."""

from woodshed_schemas.userfiles.labels.text import Warn
from woodshed_schemas.userfiles.labels.values import MAX_TEXT, Labels, read_labels
from woodshed_schemas.userfiles.lyrics.rows import same_words, sung_rows

from .reading import read_lyrics


def with_lines(labels: Labels, warn: Warn) -> Labels:
    """One source's labels, with the stamps of its lyrics turned into `lines`."""
    others = {label: value for label, value in labels.items() if label != "lyrics"}
    try:
        lyrics = read_lyrics(labels["lyrics"], warn)
    except ValueError as error:
        warn(f"the lyrics are not used: {error}")
        return others
    if not lyrics.text.strip():
        warn("its lyrics hold times or headers, and no words; fill them in or remove them")
    elif len(lyrics.text) > MAX_TEXT:
        warn(f"the lyrics are not used: they are over the limit of {MAX_TEXT:,} characters; shorten them")
    else:
        own = {"lyrics": lyrics.text} | ({"lines": lyrics.lines} if lyrics.lines else {})
        return read_labels([("language", lyrics.language)], warn) | others | own
    return others


def match_lines(labels: Labels) -> None:
    """Of the labels that won, `lines` may come from a lower source than `lyrics`. They stay if the words agree."""
    lines = labels.pop("lines", None)
    lyrics = labels.get("lyrics", "")
    if lines and same_words(lyrics, "\n".join(line.text for line in lines)):
        rows = sung_rows(lyrics)
        labels["lines"] = [line.model_copy(update={"text": row}) for line, row in zip(lines, rows, strict=True)]
