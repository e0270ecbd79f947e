"""What a scan finds in the user's folder: `woodshed inspect` prints it and the trainer trains on it."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from ..userfiles.lyrics.rows import Line
from .text import Text

_SHORTEST_TRANSCRIBED = 5  # seconds, for a transcript to be told from an invention

LeftOutBy = Literal["skip", "min_seconds", "use", "looks"]
Oddity = Literal["project", "stem", "channel", "reference", "one-shot"]
ODDITIES: dict[Oddity, str] = {
    "one-shot": "one-shots or short loops",
    "stem": "stems",
    "channel": "single sides of a stereo pair",
    "project": "the insides of a DAW project",
    "reference": "reference tracks",
}


def marks_instrumental(lyrics: str) -> bool:
    """Whether these lyrics say only that there are none."""
    return bool(re.fullmatch(r"[\[(]? *inst(rumental)?\.? *[])]?", lyrics.strip(), re.IGNORECASE))


class Timing(BaseModel):
    """What a speech model made of one song."""

    outcome: Literal["timed", "unsure", "transcribed", "unclear", "instrumental", "mismatched", "unheard", "untimed"]
    lyrics: str | None = None  # what is taught where the song's own are missing or wrong
    lines: list[Line] | None = None
    language: str | None = None


class Item(BaseModel):
    """One song or picture. The song labels stay at their defaults for a picture."""

    path: str  # absolute
    name: str  # relative to the data folder, with forward slashes
    digest: str  # of the file's content
    group: str  # shared by duplicates and versions, which stay on one side of the held-out split
    kind: Literal["audio", "latents", "picture"] = "audio"
    version_of: str | None = None  # the name of its song's main version, with which it shares its draws
    looks_like: Oddity | None = None  # if not like a song
    stem: Literal["vocal", "other"] | None = None  # if it is a part of the song that `version_of` names
    use: Literal["yes", "no", "held out"] | None = None  # its label; a scan lists "no" as skipped
    problems: list[Text] = []  # what the scan's warnings say of it

    seconds: float | None = None
    width: int | None = None
    height: int | None = None

    prompt: str = ""  # what the model is told: the caption or genre, with the trigger in its place
    trigger: str | None = None
    caption: str | None = None
    lyrics: str | None = None
    lines: list[Line] | None = None  # in order of time, one for each row of `lyrics` that is sung
    genre: str | None = None
    bpm: float | None = None
    keyscale: str | None = None
    timesignature: str | None = None
    language: str | None = None
    instrumental: bool | None = None
    sources: dict[str, str] = {}  # label -> the file or tag that it came from, or "estimate"

    @property
    def may_be_sung(self) -> bool:
        """Whether a speech model has lyrics to time, or may find some."""
        return self.sung or not (self.instrumental or (self.seconds or 0) < _SHORTEST_TRANSCRIBED)

    @property
    def sung(self) -> bool:
        """Whether its labels give words to sing."""
        return not self.instrumental and (self.lyrics or "").strip().lower() not in ("", "[instrumental]")

    def adopt(self, timing: Timing) -> None:
        """Take what was heard in the song into its labels."""
        self.lines = timing.lines
        self.lyrics = timing.lyrics or self.lyrics
        self.language = self.language or timing.language
        if timing.outcome == "instrumental":
            self.instrumental = True


def main_versions(items: Iterable[Item]) -> list[Item]:
    """One item for each song."""
    return [item for item in items if item.version_of is None]


class Skipped(BaseModel):
    path: str
    name: str
    reason: Text
    left_out_by: LeftOutBy | None = None  # None if it can't be used


class Suggestion(BaseModel):
    """Parts of songs that are trained on, and the patterns that would leave them out."""

    looks_like: Oddity
    names: list[str]
    skip: list[str] = []
    message: Text  # also among the warnings


class LabelFile(BaseModel):
    """A file that may hold labels, whether or not it could be read."""

    path: Path
    digest: str  # of its bytes


class Inspection(BaseModel):
    items: list[Item] = []  # sorted by name
    skipped: list[Skipped] = []
    warnings: list[Text] = []
    suggestions: list[Suggestion] = []
    plain_text: Literal["lyrics", "caption"] | None = None  # how `song.txt` was read
    label_files: dict[str, LabelFile] = Field({}, exclude=True)  # by name; a resume tells an edit by them
