"""LABELS: a folder that mirrors the data's with label files, which outrank those beside the songs."""

from collections.abc import Sequence
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.userfiles.formats import LABEL_SUFFIXES
from woodshed_schemas.userfiles.labels.sheet import SHEET, mirrored
from woodshed_schemas.userfiles.walking import is_readable, walk

from ..catalogue.unread import name_unread
from ..songs.findings import Findings
from .files import LabelReader, TextRules, note_label_file
from .matching import Names
from .sources import LabelSources

MAX_FILES = 200_000


def read_label_folder(
    labels: Path, songs: Sequence[Path], rules: TextRules, label_sources: LabelSources, findings: Findings
) -> None:
    """`labels` may also be a single table."""
    if not is_readable(labels):
        raise SettingsError(f"{labels} lies outside the folders that this host allows; copy it into one.", "labels")
    single = not labels.is_dir()
    if single and labels.suffix.lower() not in LABEL_SUFFIXES:
        raise SettingsError(f"{labels} is no folder of labels, nor a table; give one of those.", "labels")
    top = labels.parent if single else labels
    folders = {mirrored(top, findings.name(song)).parent: song.parent for song in songs}

    def songs_folder(path: Path) -> Path:
        return folders.get(path.parent) or findings.root / path.parent.relative_to(top)

    names = Names(songs)
    reader = LabelReader(names, label_sources, findings, rules, songs_folder)
    with label_sources.correcting():
        for path in [labels] if single else _files(labels, findings):
            findings.check()
            if path.suffix.lower() not in LABEL_SUFFIXES:
                if top != findings.root:  # where they were named already
                    name_unread([path], names, findings, songs_folder(path))
                continue
            note_label_file(path, findings)
            dataset = reader.read(path, is_given=single)
            if dataset:
                reader.add_rows(path, {sample.place: sample.labels for sample in dataset.samples})


def _files(folder: Path, findings: Findings) -> list[Path]:
    """The sheet is first, since a later table wins, and one saved from it in another format has the corrections."""

    def forbidden(path: Path) -> None:
        findings.warn_of("These lead outside the allowed folders and are not read: {}.", findings.name(path))

    holds_data = findings.root != folder and findings.root.is_relative_to(folder)
    files = []
    for count, path in enumerate(walk(folder, forbidden), 1):
        findings.check()
        if count > MAX_FILES:
            message = f"{folder} holds more than the limit of {MAX_FILES:,} files; give the folder of labels alone."
            raise SettingsError(message, "labels")
        if not (holds_data and path.is_relative_to(findings.root)):
            files.append(path)
    return sorted(files, key=lambda path: path != folder / SHEET)
