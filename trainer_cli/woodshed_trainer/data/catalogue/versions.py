"""Which files are one song: its mixes and masters, its stems and sides, and its project's insides."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath

from woodshed_schemas.protocol.items import Item

from ..songs.duplicates import groups
from .names import folder_title, holds_stems, is_distinctive, read_name, unnumbered, words
from .roles import File, like_length, shared_start

Likeness = Callable[[Item, Item], float]  # the correlation of two recordings, at their best alignment

_LONGEST_SONG = 20 * 60  # `Summer mix 1` and `Summer mix 2` are no versions, if each fills an hour
_MOST_FOLDERS = 4  # a name that is found in more is a habit of naming, like `audio.wav`, and not a title
_NEAREST_IN_LENGTH = 32
_MOST_COMPARED = 4  # stems, and songs that they may belong to
_HEARD_IN = 0.3  # a stem with a tenth of a mix's energy correlates with it so much
_LOSSLESS = (".wav", ".flac", ".aiff", ".aif")


def join_versions(files: Sequence[File], likeness: Likeness) -> None:
    """Give the items of each song one group, and one main version. So far a group holds only duplicates."""
    titles = _Titles([file for file in files if file.role is None and file.seconds <= _LONGEST_SONG])
    links = [(file.item.group, other.item.group) for file, other in titles.links()]
    song_of = groups((file.item.group for file in files), links)
    parts = [file for file in files if file.role in ("project", "stem", "channel")]
    wholes = {file.item.group for file in files if file.role is None}
    for recording, owners in _owners(parts, titles, likeness).items():
        # A drum hit that two projects share, or a song imported into another's project, does not make them one.
        if recording not in wholes and len({song_of(owner.item.group) for owner in owners}) == 1:
            links.append((recording, owners[0].item.group))
    song_of = groups((file.item.group for file in files), links)
    songs = defaultdict(list)
    for file in files:
        file.item.group = song_of(file.item.group)
        songs[file.item.group].append(file)
    for versions in songs.values():
        main, *others = sorted(versions, key=_precedence)
        for file in others:
            file.item.version_of = main.item.name


def _precedence(file: File) -> tuple[bool, bool, bool, int, str]:
    is_lossy = PurePath(file.item.name).suffix.lower() not in _LOSSLESS
    is_odd = file.role is not None or file.item.looks_like is not None
    return is_odd, file.name.is_version, is_lossy, -round(file.seconds), file.stem


class _Titles:
    """The whole songs, by title."""

    def __init__(self, songs: Sequence[File]) -> None:
        self._songs = songs
        self._by_length = sorted(songs, key=lambda song: song.seconds)
        self._by_title: dict[str, list[File]] = defaultdict(list)
        for song in songs:
            if song.title:
                self._by_title[song.title].append(song)
        self._distinctive = {
            title
            for title, alike in self._by_title.items()
            if is_distinctive(title) and len({one.folders for one in alike if not one.name.is_version}) <= _MOST_FOLDERS
        }

    def find(self, title: str, near: File) -> File | None:
        """Of several called `Intro`, the nearest."""
        alike = self._by_title.get(title, [])
        if title in self._distinctive:
            return alike[0]
        plain = [song for song in alike if not song.name.is_version]
        return _nearest(plain or [song for song in alike if song.folders == near.folders][:1] or alike, near)

    def as_long_as(self, part: File) -> list[File]:
        middle = bisect_left(self._by_length, part.seconds, key=lambda song: song.seconds)
        around = self._by_length[max(0, middle - _NEAREST_IN_LENGTH) : middle + _NEAREST_IN_LENGTH]
        return [song for song in around if like_length(song, part)]

    def links(self) -> Iterator[tuple[File, File]]:
        for song in self._songs:
            if (song.title in self._distinctive or song.name.is_version) and (other := self.find(song.title, song)):
                yield song, other
            # A shop puts the artist and the album before the title.
            if " - " in song.stem and (title := read_name(song.stem.rpartition(" - ")[2]).title) in self._distinctive:
                yield song, self._by_title[title][0]

    def song_of(self, part: File) -> File | None:
        """The one that its project is named for, or its own name starts with, or else a folder above it."""
        own = unnumbered(words(part.stem)).split() if part.name.bare else []
        starts = [" ".join(own[:count]) for count in range(len(own), 0, -1)]
        if part.project:
            titles = [folder_title(part.project.name)]
        elif any(map(holds_stems, part.folders)):
            titles = [*starts, part.name.bare, *part.folder_titles]
        else:
            titles = [*(start for start in starts if len(start) > len(part.title)), part.title]
        return next((song for title in titles if (song := self.find(title, part))), None)


def _nearest(songs: Sequence[File], file: File) -> File | None:
    return min(songs, key=lambda song: _distance(song, file), default=None)


def _distance(song: File, file: File) -> tuple[int, float]:
    return -shared_start(song.folders, file.folders), abs(song.seconds - file.seconds)


def _owners(parts: Sequence[File], titles: _Titles, likeness: Likeness) -> dict[str, list[File]]:
    """For each recording that is a part, what each copy of it belongs with: its song, or else its fellow parts."""
    owners = defaultdict(list)
    unowned = defaultdict(list)
    for part in parts:
        song = titles.song_of(part)
        if song:
            owners[part.item.group].append(song)
        elif key := _fellowship(part):
            unowned[key].append(part)
    for fellows in unowned.values():
        fellows.sort(key=lambda part: -part.seconds)
        owner = _song_by_sound(fellows, titles.as_long_as(fellows[0]), likeness) or fellows[0]
        for part in fellows:
            owners[part.item.group].append(owner)
    return owners


def _fellowship(part: File) -> tuple[object, ...]:
    """Equal for the parts of one song whose mix has another name, or is absent. Empty where nothing tells."""
    if part.project:
        is_data_folder = PurePath(part.item.path).parents[len(part.folders)] == part.project
        return (part.project,) if folder_title(part.project.name) and not is_data_folder else ()
    if part.folders and folder_title(part.folders[-1]) and any(map(holds_stems, part.folders)):
        return (part.folders,)
    if part.name.part and part.name.bare:
        return part.folders, part.name.bare
    return part.folders, round(part.seconds)


def _song_by_sound(parts: Sequence[File], songs: Sequence[File], likeness: Likeness) -> File | None:
    """The one song that is exactly as long as these parts, or else the one in which they are best heard."""
    longest = parts[0]
    candidates = sorted(songs, key=lambda song: _distance(song, longest))
    exact = [song for song in candidates if abs(song.seconds - longest.seconds) < 0.01]
    if len({song.title for song in exact}) == 1:
        return exact[0]
    candidates = candidates[:_MOST_COMPARED]
    heard = [[likeness(part.item, song.item) for part in parts[:_MOST_COMPARED]] for song in candidates]
    best = max(heard, key=sum, default=[0.0])
    return candidates[heard.index(best)] if max(best) >= _HEARD_IN else None
