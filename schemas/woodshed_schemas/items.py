"""What a scan finds in the user's folder: `woodshed inspect` prints it and the trainer trains on it."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from pydantic import BaseModel, Field

# The usual formats, which are written too. `media.formats` has all that are read.
SUFFIXES = {
    "songs": (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".aac", ".aiff", ".aif"),
    "pictures": (".jpg", ".jpeg", ".png", ".webp", ".bmp"),
}
_READABLE = "WOODSHED_READABLE"
ENCODED_SUFFIXES = (".pt", ".npy")  # latents from the official preprocessors

# A drive's bin, and the previews and snapshots that a NAS keeps.
_SYSTEM_FOLDERS = {
    "__macosx", "$recycle.bin", "system volume information", "lost+found",
    "#recycle", "#snapshot", "@eadir", "@recycle", "@recently-snapshot", "@__thumb",
}  # fmt: skip

LeftOutBy = Literal["skip", "min_seconds", "use", "looks"]
Oddity = Literal["project", "stem", "channel", "reference", "one-shot"]
ODDITIES: dict[Oddity, str] = {
    "one-shot": "one-shots or short loops",
    "stem": "stems",
    "channel": "single sides of a stereo pair",
    "project": "the insides of a DAW project",
    "reference": "reference tracks",
}


class Line(BaseModel):
    """A line of the lyrics, and the seconds between which it is sung."""

    start: float
    end: float
    text: str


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
    problems: list[str] = []  # what the scan's warnings say of it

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
    reason: str
    left_out_by: LeftOutBy | None = None  # None if it can't be used


class Suggestion(BaseModel):
    """Parts of songs that are trained on, and the patterns that would leave them out."""

    looks_like: Oddity
    names: list[str]
    skip: list[str] = []
    message: str  # also among the warnings


class LabelFile(BaseModel):
    """A file that may hold labels, whether or not it could be read."""

    path: Path
    digest: str  # of its bytes


class Inspection(BaseModel):
    items: list[Item] = []  # sorted by name
    skipped: list[Skipped] = []
    warnings: list[str] = []
    suggestions: list[Suggestion] = []
    plain_text: Literal["lyrics", "caption"] | None = None  # how `song.txt` was read
    label_files: dict[str, LabelFile] = Field({}, exclude=True)  # by name; a resume tells an edit by them


def confinement(readable: Iterable[Path]) -> dict[str, str]:
    """The environment that confines a trainer's reading to these folders, whose names may hold the separator."""
    escaped = (str(folder).replace("%", "%25").replace(os.pathsep, quote(os.pathsep)) for folder in readable)
    return {_READABLE: os.pathsep.join(escaped)}


def is_readable(path: str | Path) -> bool:
    """False if the host confines reading to some folders, and `path` or a link in it leads outside them."""
    allowed = os.environ.get(_READABLE)
    if allowed is None:
        return True
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(unquote(root)) for root in allowed.split(os.pathsep) if root)


def is_hidden(name: str, scan_version: int = 2) -> bool:
    """A title may start with an ellipsis. What iCloud hides in a file's place is seen too, so that it can be named."""
    if scan_version == 1:
        return name.startswith(".") or name == "__MACOSX"
    is_seen = name.startswith("...") or (name.endswith(".icloud") and not name.startswith("._"))
    return (name.startswith(".") and not is_seen) or name.casefold() in _SYSTEM_FOLDERS


def walk(
    folder: Path, forbidden: Callable[[Path], object] = lambda path: None, scan_version: int = 2
) -> Iterator[Path]:
    """Every visible file below `folder`, in one order on every system. Links are followed once.

    What `is_readable` forbids is left out, and given to `forbidden` so that a scan can name it.
    """
    seen: set[str] = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if not is_readable(parent):
            forbidden(Path(parent))
            folders.clear()
            continue
        real = os.path.realpath(parent)
        # A run kept among the data holds previews, which are not the user's work.
        if real in seen or {"settings.json", "events.jsonl"} <= set(names):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name, scan_version))
        for path in (Path(parent, name) for name in sorted(names) if not is_hidden(name, scan_version)):
            if not os.path.islink(path) or is_readable(path):  # only a link leads elsewhere than its folder
                yield path
            else:
                forbidden(path)
