"""What a stem takes from its song: the tempo and key, and for a voice the words."""

from collections.abc import Sequence

from woodshed_schemas.protocol.items import Item

from .names import names_a_voice
from .roles import File, like_length

_MUSIC = ("bpm", "keyscale", "timesignature")
_WORDS = ("lyrics", "language", "instrumental")


def inherit_labels(files: Sequence[File]) -> None:
    """Set each part's `stem`, and fill in what its own labels leave open. The versions must be joined already."""
    songs = {file.item.name: file for file in files if file.role is None}
    for file in files:
        song = songs.get(file.item.version_of or "")
        if song is None or file.role not in ("stem", "channel"):
            continue
        item = file.item
        is_voice = file.role == "channel" or names_a_voice(file.stem, song.title)
        item.stem = "vocal" if is_voice else "other"
        # A bass line alone is easily heard in the wrong key, so the song's label outranks the stem's estimate.
        _take(item, song.item, [label for label in _MUSIC if item.sources.get(label, "estimate") == "estimate"])
        if is_voice and item.lyrics is None and not item.instrumental:
            _take(item, song.item, _WORDS)
            if like_length(file, song):  # a trimmed stem has other times
                item.lines = song.item.lines


def _take(stem: Item, song: Item, labels: Sequence[str]) -> None:
    for label in labels:
        if label in song.sources:
            setattr(stem, label, getattr(song, label))
            stem.sources[label] = song.sources[label]
