"""What kind of data a folder holds, before any file is opened."""

from pathlib import Path

from .formats import ENCODED_SUFFIXES, HEIC, VIDEOS, read_suffixes
from .stand_ins import stood_in_for
from .walking import walk

_AUDIO = {*read_suffixes("songs"), *ENCODED_SUFFIXES} - {*VIDEOS}
_PICTURES = {*read_suffixes("pictures"), *HEIC}
_PHONE_FILMS = (".mov", ".mp4")


def media_in(folder: Path) -> list[str]:
    """The media that it holds, the likelier first.

    Cover art lies among songs and films among photos. So audio outranks pictures, and videos do only where they are
    as many. A phone's film that has a photo's name is part of that photo.
    """
    has_audio = False
    pictures: set[Path] = set()
    videos: list[Path] = []
    for found in walk(folder):
        absent = stood_in_for(found)
        path = absent[0] if absent else found
        suffix = path.suffix.lower()
        has_audio |= suffix in _AUDIO
        if suffix in _PICTURES:
            pictures.add(path.with_suffix(""))
        elif suffix in VIDEOS:
            videos.append(path)
        if has_audio and pictures:
            break
    if not pictures:
        return ["songs"] if has_audio or videos else []
    films = sum(path.suffix.lower() not in _PHONE_FILMS or path.with_suffix("") not in pictures for path in videos)
    if has_audio or films >= len(pictures):
        return ["songs", "pictures"]
    return ["pictures", "songs"] if videos else ["pictures"]
