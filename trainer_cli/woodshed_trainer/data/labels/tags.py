"""Labels embedded in the audio file."""

import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import BaseModel
from tinytag import TinyTag, TinyTagException
from tinytag.tinytag import _ID3

from woodshed_schemas.userfiles.labels.decoding import decoded
from woodshed_schemas.userfiles.labels.text import plain
from woodshed_schemas.userfiles.labels.values import MAX_TEXT, MAX_TIMED, SONG_LABELS, label_named
from woodshed_schemas.userfiles.walking import is_readable

from ..lyrics.reading import is_timed
from ..songs.decoders import open_container
from .synced_tags import keep_line_breaks

keep_line_breaks()

Fields = dict[str, list[str]]

# Titles and comments are not captions: they name the song or advertise its shop.
_NOT_CAPTIONS = ("description", "prompt")
# FFmpeg and some taggers leave lyrics under these names, the first with a description and a language.
_LYRICS = re.compile(r"(?:lyrics|uslt)(?:[-:](?:.*[-:])?[a-z]{2,3})?|unsynced[ _]?lyrics(?:-[a-z]{2,3})?", re.I)
# Western words never hold three accents in a row, nor most of Latin-1's signs. Other code pages and UTF-8 soon do.
_NOT_LATIN = re.compile(r"[\x80-\xff]{3}|[ÂÃ][\x80-\xbf]|(?![\xa0¡«°´·»¿ªº©®])[\x80-\xbf×÷]")
# What taggers write for no genre, and the categories that a video site's downloader leaves in its place.
_NO_GENRES = {
    "other", "others", "unknown", "unknown genre", "<unknown>", "no genre", "genre", "misc", "default",
    "music", "people & blogs", "entertainment", "film & animation", "autos & vehicles", "pets & animals", "sports",
    "travel & events", "gaming", "news & politics", "howto & style", "education", "science & technology",
    "nonprofits & activism",
}  # fmt: skip


class Tags(BaseModel):
    """Those that stand for a label, unparsed."""

    labels: dict[str, str] = {}
    title: str = ""
    guessed_encoding: str = ""


def read_tags(path: Path) -> Tags:
    """Damaged tags don't make the sound unusable."""
    try:
        with path.open("rb") as file:
            as_claimed = _by_tinytag(file)
            encoding = _true_encoding(file, as_claimed)
            fields = _by_tinytag(file, encoding) if encoding else as_claimed
            if not as_claimed or as_claimed.get("mime_type") == ["audio/mp4"]:
                fields = _by_ffmpeg(file) | fields
    except OSError:
        return Tags()
    renamed = {"lyrics" if _LYRICS.fullmatch(name) else name: texts for name, texts in fields.items()}
    # A player's own lookup often leaves timed lyrics beside the plain ones.
    lyrics = (plain(text[: MAX_TIMED + 1]) for name in fields if _LYRICS.fullmatch(name) for text in fields[name])
    timed = list(filter(is_timed, lyrics))
    labels = _labels(renamed | fields | ({"lyrics": timed} if timed else {}))
    return Tags(
        labels=labels,
        title=plain(fields.get("title", [""])[0][:MAX_TEXT]),
        guessed_encoding=encoding if encoding and not "".join(labels.values()).isascii() else "",
    )


def read_title(path: Path) -> str:
    return read_tags(path).title if is_readable(path) and path.is_file() else ""


def _labels(fields: Fields) -> dict[str, str]:
    found = {}
    for name, texts in fields.items():
        label = label_named(name)
        if label in SONG_LABELS and name not in _NOT_CAPTIONS:
            text = ", ".join(filter(None, map(_genre, texts))) if label == "genre" else texts[0].strip()
            found[name] = plain(text[: (MAX_TIMED if label == "lyrics" else MAX_TEXT) + 1])
    return found


def _genre(text: str) -> str:
    """Empty if it says nothing about the music. A number is a place in ID3's list, in any format."""
    genre = text.strip()
    numbered = re.fullmatch(r"\((\d{1,9})\)(.*)|(\d{1,9})", genre)
    if numbered:
        listed = dict(enumerate(_ID3._ID3V1_GENRES))
        genre = numbered[2] or listed.get(int(numbered[1] or numbered[3]), "")
    return "" if genre.casefold().replace(" and ", " & ") in _NO_GENRES else genre


def _by_tinytag(file: BinaryIO, encoding: str | None = None) -> Fields:
    """`encoding` takes the place of Latin-1. Empty for a format that it does not know."""
    file.seek(0)
    try:
        tags = TinyTag.get(file_obj=file, duration=False, encoding=encoding).as_dict()
    except TinyTagException:
        return {}
    return {name: [str(one) for one in (value if isinstance(value, list) else [value])] for name, value in tags.items()}


def _by_ffmpeg(file: BinaryIO) -> Fields:
    """For Matroska, CAF, APE, WavPack and the like, and for the custom tags of a QuickTime file."""
    container = open_container(file)
    if container is None:
        return {}
    with container:
        return {name.lower(): [text] for name, text in container.metadata.items()}


def _true_encoding(file: BinaryIO, as_claimed: Fields) -> str | None:
    """Of the ID3 tags that claim Latin-1, if they hold something else. The title and artist help the guess."""
    if not any(_NOT_LATIN.search(text) for texts in as_claimed.values() for text in texts):
        return None
    otherwise = _by_tinytag(file, "ascii")  # a tag that claims Unicode reads the same again
    wanted = (name for name in as_claimed if name in ("title", "artist", "album") or _is_label(name))
    text = "\n".join(text for name in wanted for text in as_claimed[name] if text not in otherwise.get(name, ()))
    if _NOT_LATIN.search(text):
        with suppress(ValueError):
            return decoded(text.encode("latin-1"))[1]
    return None


def _is_label(name: str) -> bool:
    return label_named(name) in SONG_LABELS or bool(_LYRICS.fullmatch(name))
