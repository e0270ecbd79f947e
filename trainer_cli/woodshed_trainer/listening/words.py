"""A sample's prompt and lyrics, read as training reads a song's."""

from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import marks_instrumental
from woodshed_schemas.protocol.requests import SampleRequest
from woodshed_schemas.userfiles.labels.text import Unreadable, Warn, read_text, tidy
from woodshed_schemas.userfiles.labels.values import read_labels
from woodshed_schemas.userfiles.walking import is_readable

from ..data.labels.field_text import fields_in
from ..data.labels.files import MAX_SIDECAR
from ..data.lyrics.reading import read_lyrics
from ..runtime.watch import Watch


def with_words_read(request: SampleRequest, watch: Watch) -> SampleRequest:
    """With the lyrics as words alone, wherever they were given. What was typed outranks what a lyrics file says."""
    read: dict[str, object] = {"prompt": tidy(request.prompt), "lyrics_file": None}
    argument = "lyrics_file" if request.lyrics_file else "lyrics"
    source = request.lyrics_file or "The lyrics"

    def warn(problem: str) -> None:
        watch.warn(f"{source}: {problem}.")

    try:
        text = _file_text(request.lyrics_file, warn) if request.lyrics_file else request.lyrics
        if text is not None:
            lyrics = read_lyrics(_trimmed(tidy(text)), warn)
            if request.lyrics_file and not lyrics.text.strip():
                raise Unreadable("it holds no lyrics; write them into it, or leave it out for an instrumental")
            read["lyrics"] = None if marks_instrumental(lyrics.text) else lyrics.text
            read["language"] = request.language or read_labels([("language", lyrics.language)], warn).get("language")
    except (Unreadable, ValueError) as error:
        raise SettingsError(f"{source} can't be used: {error}.", argument) from None
    return request.model_copy(update=read)


def _trimmed(text: str) -> str:
    return "\n".join(line.rstrip() for line in text.split("\n"))


def _file_text(path: Path, warn: Warn) -> str:
    if not is_readable(path):
        raise Unreadable("it lies outside the folders that may be read")
    text = read_text(path, MAX_SIDECAR, warn).strip()
    fields = fields_in(text, "lyrics", warn)
    return text if fields is None else read_labels(fields, warn).get("lyrics", "")
