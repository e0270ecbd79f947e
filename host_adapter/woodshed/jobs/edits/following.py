"""Edits belong to a song: they follow its file through a rename, and stay when it is exported again in its place."""

import os
from collections import defaultdict
from pathlib import Path

from woodshed_schemas.userfiles.walking import walk

from .store import Song, Stamp, Store

_COARSEST_TIME = 2 * 10**9  # nanoseconds, which is FAT's
_ABSENT = Stamp("", "", -1, 0)


def stamp_of(path: Path | None) -> Stamp:
    try:
        found = os.stat(path or "")
    except OSError:
        return _ABSENT
    return Stamp(str(found.st_dev), str(found.st_ino), found.st_size, found.st_mtime_ns)


def _has_become(song: Song, path: Path, stamp: Stamp) -> bool:
    """A copy on the same drive is another song, or deleting a duplicate that was left out would leave out the other."""
    if (stamp.inode, stamp.modified) == (song.stamp.inode, song.stamp.modified):
        return True
    is_as_old = abs(stamp.modified - song.stamp.modified) <= _COARSEST_TIME
    is_gone = song.path is not None and song.path.name == path.name and not os.path.exists(song.path)
    return stamp.device != song.stamp.device and is_as_old and is_gone


def follow(store: Store, data: Path) -> None:
    """Find the edited songs that have come to lie elsewhere in this folder."""
    lost = defaultdict(list)
    unmoved = set()
    for song in store.songs():
        if song.stamp != _ABSENT and stamp_of(song.path) == song.stamp:
            unmoved.add(song.path)
        else:
            lost[song.stamp.size].append(song)
    if not lost:
        return
    for path in walk(data):
        stamp = _ABSENT if path in unmoved else stamp_of(path)
        moved = next((song for song in lost.get(stamp.size, ()) if _has_become(song, path, stamp)), None)
        if moved and stamp != _ABSENT:
            lost[stamp.size].remove(moved)
            store.place_song(moved.id, path, stamp)
    for song in store.songs_in(data):
        stamp = stamp_of(song.path)
        if song.path and stamp not in (song.stamp, _ABSENT):
            store.place_song(song.id, song.path, stamp)
    store.commit()


def song_id(store: Store, data: Path, path: Path) -> int:
    """Of the song that lies at `path` now. The folder is searched only if something there has moved."""
    stamp = stamp_of(path)
    song = store.song_at(path)
    if song and stamp in (song.stamp, _ABSENT):
        return song.id
    if stamp != _ABSENT and (song or store.songs_like(stamp)):
        follow(store, data)
        song = store.song_at(path)
    return song.id if song else store.add_song(path, stamp)
