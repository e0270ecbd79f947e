"""Which files DATA holds or names, before any is decoded."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.settings.songs import SongSettings
from woodshed_schemas.userfiles.formats import AS_QUEUED, LABEL_SUFFIXES, PLAYLISTS, read_suffixes
from woodshed_schemas.userfiles.labels.text import Unreadable
from woodshed_schemas.userfiles.stand_ins import why_absent
from woodshed_schemas.userfiles.walking import is_readable, walk

from ..catalogue.listing import (
    FORBIDDEN,
    MAX_SONGS,
    Files,
    is_label_file,
    leaves_out,
    list_files,
    refuse_beyond,
    unskipped_labels,
)
from ..catalogue.playlists import read_playlist
from ..catalogue.skips import Skips
from ..catalogue.unread import name_unread
from ..labels.dataset import Dataset, Sample, as_dataset
from ..labels.files import MAX_TABLE, TABLES, LabelReader, TextRules, note_label_file, read_json
from ..labels.matching import Names, folded, located
from ..labels.sources import LabelSources, Rank
from .findings import Findings, printable
from .latents import SILENCE


def find_songs(settings: SongSettings, rules: TextRules, label_sources: LabelSources, findings: Findings) -> list[Path]:
    """The recordings, or else the tensors, to examine. Their label files are read into `label_sources`."""
    data = settings.data
    if not is_readable(data):
        raise SettingsError(f"{data} can't be used: {FORBIDDEN}.", "data")
    skips = Skips(settings.skip)
    if data.is_file():
        songs = _from_list(settings, rules, label_sources, findings)
    else:
        files = list_files(data, settings, skips, findings)
        if settings.labels and os.path.isdir(settings.labels / AS_QUEUED):
            queued = settings.labels / AS_QUEUED
            findings.copies = {data / copy.relative_to(queued): copy for copy in walk(queued)}
            files.labels = [path for path in findings.copies if is_label_file(path, settings)]
        files.labels = unskipped_labels(files.labels, files.songs or files.tensors, skips, findings)
        songs = _from_folder(files, rules, label_sources, findings)
        others = (path for path in files.others if not skips.reason(findings.name(path)))
        name_unread(others, Names(songs), findings)
        _note_outside([*songs, *files.labels], findings)
    songs = [song for song in songs if not leaves_out(skips, song, findings)]
    for message in skips.warnings():
        findings.warn(message)
    refuse_beyond(MAX_SONGS, len(songs), "songs", data)
    return sorted({song for song in songs if _is_ordinary(song, findings)}, key=findings.name)


def _from_folder(files: Files, rules: TextRules, label_sources: LabelSources, findings: Findings) -> list[Path]:
    tensors = [path for path in files.tensors if path.name != SILENCE]
    if files.songs:
        for path in tensors:
            findings.warn_of(
                "Tensors are used only from a folder with no audio, so these are not: {}.", findings.name(path)
            )
    songs = files.songs or tensors
    # The labels of a song that is left out are no mistake.
    left_out = [path for path, skipped in findings.skipped.items() if skipped.left_out_by == "skip"]
    names = Names([*songs, *(path for path in left_out if path.suffix.lower() not in LABEL_SUFFIXES)])
    folders = {path.parent for path in tensors}
    # What describes an array is read with it, unless it is a song's file too.
    described = {path.with_suffix(".json") for path in tensors if path.suffix.lower() == ".npy"}
    reader = LabelReader(names, label_sources, findings, rules)
    for path in files.labels:
        findings.check()
        note_label_file(path, findings)
        if path in described and not (files.songs and reader.is_sidecar(path)):
            continue
        if path.name == "manifest.json" and path.parent in folders:
            if not files.songs:
                _follow_manifest(path, songs, names, findings)
        elif dataset := reader.read(path):
            songs = songs + _follow_dataset(dataset, names, label_sources, findings) if files.songs else songs
    return list(dict.fromkeys(songs))


def _from_list(settings: SongSettings, rules: TextRules, label_sources: LabelSources, findings: Findings) -> list[Path]:
    """The songs of a dataset JSON or a playlist, with the label files that lie beside them."""
    data = settings.data
    is_playlist = data.suffix.lower() in PLAYLISTS
    dataset = _read_playlist(settings, findings) if is_playlist else _read_dataset(data, findings)
    refuse_beyond(MAX_SONGS, len(dataset.samples), "songs", data)
    stated = [located(sample.file, data.parent) for sample in dataset.samples]
    present = [path for path in stated if is_readable(path) and os.path.isfile(path)]
    if is_playlist:
        nearby = _songs_around(stated, settings, findings)
    else:  # only a dataset that was moved is worth a search
        nearby = [] if present == stated else _songs_below(data.parent, settings, findings)
    songs = _follow_dataset(dataset, Names([*present, *nearby]), label_sources, findings)
    folders = {song.parent for song in songs}
    if is_playlist:  # an album's table labels its songs as it does when the folder is given
        folders |= {folder for song in songs for folder in song.parents if folder.is_relative_to(data.parent)}
        findings.unlisted = sorted(set(nearby) - set(songs))
    else:
        _note_outside(songs, findings)
    reader = LabelReader(Names([*songs, *findings.unlisted]), label_sources, findings, rules)
    beside = _files_in(folders)
    name_unread(beside, Names(songs), findings)
    for path in beside:
        is_table = is_playlist and path.suffix.lower() in (*TABLES, ".jsonl")
        if path != data and is_label_file(path, settings) and (is_table or reader.is_sidecar(path)):
            note_label_file(path, findings)
            reader.read(path)
    return songs


def _read_dataset(data: Path, findings: Findings) -> Dataset:
    note_label_file(data, findings)
    try:
        value = read_json(data, MAX_TABLE, findings)
    except Unreadable as error:
        raise SettingsError(f"{data} can't be used: {error}.", "data") from None
    dataset = as_dataset(value, data, findings)
    if dataset is None:
        raise SettingsError(f'{data} is no dataset JSON with "samples" that name songs; give their folder.', "data")
    return dataset


def _read_playlist(settings: SongSettings, findings: Findings) -> Dataset:
    """An entry that is a folder stands for the songs in it."""
    data = settings.data
    try:
        entries = read_playlist(data, findings)
    except Unreadable as error:
        raise SettingsError(f"{data} can't be used: {error}.", "data") from None
    if not entries and not findings.skipped:
        raise SettingsError(f"The playlist {data} names no song; save it again with its songs in it.", "data")
    samples = []
    seen = set()
    for place, entry in entries:
        path = located(entry, data.parent)
        if path in seen:  # in another spelling
            continue
        seen.add(path)
        files = _songs_below(path, settings, findings) if os.path.isdir(path) else [entry]
        samples += [Sample(place, str(file), {}, labeled=True) for file in files]
        refuse_beyond(MAX_SONGS, len(samples), "songs", data)
    return Dataset(data, samples)


def _songs_around(entries: list[Path], settings: SongSettings, findings: Findings) -> list[Path]:
    """Those that a playlist may mean if it was moved or misspelt, and that a table may label besides its own."""
    suffixes = read_suffixes("songs")
    songs = [path for path in _files_in({entry.parent for entry in entries}) if path.suffix.lower() in suffixes]
    if any(entry.is_relative_to(findings.root) or not os.path.exists(entry) for entry in entries):
        with suppress(SettingsError):  # a playlist may well pick from a library that is over the limits
            songs += _songs_below(findings.root, settings, findings)
    return songs


def _songs_below(folder: Path, settings: SongSettings, findings: Findings) -> list[Path]:
    """Nothing else that lies there is reported."""
    return list_files(folder, settings, Skips(), Findings(folder, findings.check)).songs


def _files_in(folders: Iterable[Path]) -> list[Path]:
    found = (path for folder in sorted(folders) if is_readable(folder) for path in sorted(folder.glob("*")))
    return [path for path in found if is_readable(path) and not path.name.startswith("._")]


def _follow_dataset(dataset: Dataset, names: Names, label_sources: LabelSources, findings: Findings) -> list[Path]:
    """The songs that it names. Its paths are absolute, so a copied folder's own songs are looked at first."""
    songs = []
    source = findings.name(dataset.path)
    meant = names.meant([sample.file for sample in dataset.samples], dataset.path.parent)
    for sample, found in zip(dataset.samples, meant, strict=True):
        if len(found) > 1:
            findings.ambiguous(dataset.path, sample.place, sample.file, found)
            continue
        stated = located(sample.file, dataset.path.parent)
        song = found[0] if found else stated
        if folded(song.parent.name) != folded(stated.parent.name):
            findings.warn_of(
                f"{source} names other folders for these, so they were found by name: {{}}.", findings.name(song)
            )
        if not found and not is_readable(song):
            findings.skip(song, FORBIDDEN)
        elif not found and not os.path.isfile(song):
            findings.skip(song, why_absent(song) or f"{source} names it, but there is no such file; correct its path")
        elif not sample.labeled:
            findings.skip(song, f'{source} marks it as not labelled; set "labeled" to true to use it')
        else:
            label_sources.add(song, Rank.DATASET, f"{source}, {sample.place}", sample.labels)
            songs.append(song)
    return songs


def _follow_manifest(path: Path, tensors: list[Path], names: Names, findings: Findings) -> None:
    """Preprocessing again leaves the earlier files behind under other names; the manifest lists the current ones."""
    try:
        value = read_json(path, MAX_TABLE, findings)
        samples = value.get("samples") if isinstance(value, dict) else None
        if not isinstance(samples, list) or not all(isinstance(name, str) for name in samples):
            raise Unreadable('its "samples" are no list of file names; preprocess again or remove it')
    except Unreadable as error:
        findings.warn(f"{findings.name(path)} is not used: {error}.")
        return
    current = set()
    for name, found in zip(samples, names.meant(samples, path.parent), strict=True):
        current.update(found)
        if not found:
            findings.skip(located(name, path.parent), f"{findings.name(path)} names it, but it is not in the folder")
    for tensor in tensors:
        if tensor.parent == path.parent and tensor not in current:
            findings.skip(tensor, f"{findings.name(path)} does not list it; add it there, or remove the manifest")


def _note_outside(paths: Iterable[Path], findings: Findings) -> None:
    root = os.path.realpath(findings.root)
    for path in paths:
        if not Path(os.path.realpath(path)).is_relative_to(root):
            findings.warn_of("These lie outside the data folder, and are read all the same: {}.", findings.name(path))


def _is_ordinary(path: Path, findings: Findings) -> bool:
    if printable(str(path)) != str(path):
        findings.skip(path, "its name is not valid Unicode; rename it")
    elif not os.path.isfile(path):
        findings.skip(path, "it is a broken link or no ordinary file; replace it with the recording")
    return path not in findings.skipped
