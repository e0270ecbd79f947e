"""Which files DATA holds or names, before any is decoded."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.items import ENCODED_SUFFIXES, SUFFIXES, is_readable, walk
from woodshed_schemas.labels.text import Unreadable

from ...storage.cache_folder import FACTS_SUFFIX
from ..labels.dataset import Dataset, as_dataset
from ..labels.files import LABEL_SUFFIXES, MAX_TABLE, LabelReader, TextRules, note_label_file, read_json
from ..labels.matching import Names, located
from ..labels.sources import LabelSources, Rank
from .findings import Findings, printable
from .latents import SILENCE

MAX_SONGS = 20_000
MAX_FILES = 200_000
_OTHER_AUDIO = (".wma", ".alac", ".ape", ".wv", ".caf", ".oga", ".mp2", ".mp4", ".m4b", ".m4p", ".webm", ".aifc")
_FORBIDDEN = "it lies outside the folders that this host allows; copy it into the data folder"


@dataclass
class _Files:
    songs: list[Path] = field(default_factory=list)
    tensors: list[Path] = field(default_factory=list)
    labels: list[Path] = field(default_factory=list)


def find_songs(data: Path, rules: TextRules, label_sources: LabelSources, findings: Findings) -> list[Path]:
    """The recordings, or else the tensors, to examine. Their label files are read into `label_sources`."""
    if not is_readable(data):
        raise SettingsError(f"{data} can't be used: {_FORBIDDEN}.", "data")
    if data.is_file():
        songs = _from_json(data, rules, label_sources, findings)
    else:
        files = _list(data, findings)
        songs = _from_folder(files, rules, label_sources, findings)
        _note_outside([*songs, *files.labels], findings)
    _refuse_beyond(MAX_SONGS, len(songs), "songs", data)
    return sorted({song for song in songs if _is_ordinary(song, findings)}, key=findings.name)


def _refuse_beyond(limit: int, count: int, what: str, data: Path) -> None:
    if count > limit:
        raise SettingsError(f"{data} holds more than the limit of {limit:,} {what}; choose a smaller folder.", "data")


def _list(folder: Path, findings: Findings) -> _Files:
    def forbidden(path: Path) -> None:
        if path.suffix.lower() in (*SUFFIXES["songs"], *ENCODED_SUFFIXES):
            findings.skip(path, _FORBIDDEN)
        else:
            findings.gather("These lead outside the allowed folders and are not read: {}.", findings.name(path))

    files = _Files()
    for count, path in enumerate(walk(folder, forbidden), 1):
        suffix = path.suffix.lower()
        if suffix in SUFFIXES["songs"]:
            files.songs.append(path)
        elif suffix in ENCODED_SUFFIXES:
            files.tensors.append(path)
        elif suffix in LABEL_SUFFIXES and not path.name.endswith(FACTS_SUFFIX):
            files.labels.append(path)
        elif suffix in _OTHER_AUDIO:
            findings.skip(path, f"{suffix} files are not read; export it as WAV or FLAC")
        _refuse_beyond(MAX_SONGS, len(files.songs or files.tensors), "songs", folder)
        _refuse_beyond(MAX_FILES, count, "files", folder)
        if not count % 256:
            findings.check()
    return files


def _from_folder(files: _Files, rules: TextRules, label_sources: LabelSources, findings: Findings) -> list[Path]:
    tensors = [path for path in files.tensors if path.name != SILENCE]
    for path in tensors if files.songs else ():
        findings.gather("Tensors are used only from a folder with no audio, so these are not: {}.", findings.name(path))
    songs = files.songs or tensors
    names = Names(songs)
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


def _from_json(data: Path, rules: TextRules, label_sources: LabelSources, findings: Findings) -> list[Path]:
    note_label_file(data, findings)
    try:
        value = read_json(data, MAX_TABLE, findings)
    except Unreadable as error:
        raise SettingsError(f"{data} can't be used: {error}.", "data") from None
    if (dataset := as_dataset(value, data, findings)) is None:
        raise SettingsError(f'{data} is no dataset JSON with "samples" that name songs; give their folder.', "data")
    _refuse_beyond(MAX_SONGS, len(dataset.samples), "songs", data)
    stated = [located(sample.file, data.parent) for sample in dataset.samples]
    present = [path for path in stated if is_readable(path) and os.path.isfile(path)]
    # Only a dataset that was moved is worth a search, of which nothing else is reported.
    nearby = [] if present == stated else _list(data.parent, Findings(data.parent, findings.check)).songs
    songs = _follow_dataset(dataset, Names([*present, *nearby]), label_sources, findings)
    _note_outside(songs, findings)
    reader = LabelReader(Names(songs), label_sources, findings, rules)
    for folder in sorted({song.parent for song in songs if is_readable(song.parent)}):
        for path in sorted(folder.glob("*")):
            if path != data and path.suffix.lower() in LABEL_SUFFIXES and reader.is_sidecar(path) and is_readable(path):
                note_label_file(path, findings)
                reader.read(path)
    return songs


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
        if song.parent.name != stated.parent.name:
            findings.gather(
                f"{source} names other folders for these, so they were found by name: {{}}.", findings.name(song)
            )
        if not found and not is_readable(song):
            findings.skip(song, _FORBIDDEN)
        elif not found and not os.path.isfile(song):
            findings.skip(song, f"{source} names it, but there is no such file; correct its audio_path")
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
            findings.gather("These lie outside the data folder, and are read all the same: {}.", findings.name(path))


def _is_ordinary(path: Path, findings: Findings) -> bool:
    if printable(str(path)) != str(path):
        findings.skip(path, "its name is not valid Unicode; rename it")
    elif not os.path.isfile(path):
        findings.skip(path, "it is a broken link or no ordinary file; replace it with the recording")
    return path not in findings.skipped
