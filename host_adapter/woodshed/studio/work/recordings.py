"""The recordings that Listen can start from: a run's songs, and the takes that it has made."""

from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.requests import Comparison
from woodshed_schemas.settings import Settings
from woodshed_schemas.userfiles.formats import read_suffixes
from woodshed_schemas.userfiles.walking import walk

from .limits import StudioLimits

_MOST_FILES = 5000  # that are looked at for one page


def songs_of(settings: Settings, limits: StudioLimits) -> dict[str, str]:
    """Each one's title, by its path. A playlist's songs may lie anywhere, so those beside it are offered."""
    folder = settings.data.parent if settings.data.is_file() else settings.data
    if not (settings.reworks and limits.may_read(folder)):
        return {}
    suffixes = read_suffixes("songs")
    songs = [path for path in islice(walk(folder), _MOST_FILES) if path.suffix.lower() in suffixes]
    return {str(path): path.relative_to(folder).as_posix() for path in songs if limits.may_read(path)}


def takes_of(run: Path, comparisons: Mapping[int, Comparison]) -> dict[str, str]:
    """Each one's title, by its path. The run may have been moved since they were made."""
    return {
        str(run / "comparisons" / str(number) / Path(clip.path).name): f"Comparison {number}: {clip.title}"
        for number, comparison in comparisons.items()
        for clip in comparison.clips
        if clip.path
    }


def rework_settings(audio: str, typed: Mapping[str, str], limits: StudioLimits) -> dict[str, Any]:
    """The settings of `sample` for what the form says. Only the chosen task's field counts."""
    limits.inside(audio, "audio")
    task = typed.get("task", "repaint")
    if task == "cover":
        return {"audio": audio, "cover": True}
    if task not in ("repaint", "extend"):
        raise SettingsError("Choose what to do with the recording.", "task")
    if task not in typed:
        wanted = "the stretch to make anew, such as 0:30, 0:45" if task == "repaint" else "how many seconds to add"
        raise SettingsError(f"Type {wanted}.", task)
    return {"audio": audio, task: typed[task]}
