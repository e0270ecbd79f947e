"""Sorting a folder's files into songs, tensors and labels, less what is to be left out."""

from dataclasses import dataclass, field
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.settings.songs import SongSettings
from woodshed_schemas.userfiles.formats import ENCODED_SUFFIXES, LABEL_SUFFIXES, read_suffixes, why_not_read
from woodshed_schemas.userfiles.stand_ins import stood_in_for
from woodshed_schemas.userfiles.walking import walk

from ...storage.cache_folder import FACTS_SUFFIX
from ..songs.findings import Findings
from .skips import Skips

MAX_SONGS = 20_000
MAX_FILES = 200_000
FORBIDDEN = "it lies outside the folders that this host allows; copy it into the data folder"


@dataclass
class Files:
    songs: list[Path] = field(default_factory=list)
    tensors: list[Path] = field(default_factory=list)
    labels: list[Path] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)


def refuse_beyond(limit: int, count: int, what: str, data: Path) -> None:
    if count > limit:
        raise SettingsError(f"{data} holds more than the limit of {limit:,} {what}; choose a smaller folder.", "data")


def leaves_out(skips: Skips, path: Path, findings: Findings) -> bool:
    """Whether a pattern does. If so it is listed as skipped."""
    reason = skips.reason(findings.name(path))
    if reason:
        findings.skip(path, reason, left_out_by="skip")
    return bool(reason)


def list_files(folder: Path, settings: SongSettings, skips: Skips, findings: Findings) -> Files:
    songs = read_suffixes("songs")

    def forbidden(path: Path) -> None:
        if path.suffix.lower() in (*songs, *ENCODED_SUFFIXES):
            findings.skip(path, FORBIDDEN)
        else:
            findings.warn_of("These lead outside the allowed folders and are not read: {}.", findings.name(path))

    files = Files()
    for count, found in enumerate(walk(folder, forbidden), 1):
        path, absence = stood_in_for(found) or (found, None)
        suffix = path.suffix.lower()
        unread = why_not_read(suffix, "songs")
        if suffix in songs or suffix in ENCODED_SUFFIXES or unread:
            if leaves_out(skips, path, findings):
                pass
            elif reason := absence or unread:
                findings.skip(path, reason)
            else:
                (files.songs if suffix in songs else files.tensors).append(path)
        elif is_label_file(path, settings):
            if not absence:
                files.labels.append(path)
            elif not skips.reason(findings.name(path)):
                findings.warn(f"{findings.name(path)} is not used: {absence}.")
        elif not is_in_labels(path, settings):
            files.others.append(path)
        refuse_beyond(MAX_SONGS, len(files.songs or files.tensors), "songs", folder)
        refuse_beyond(MAX_FILES, count, "files", folder)
        if not count % 256:
            findings.check()
    return files


def is_in_labels(path: Path, settings: SongSettings) -> bool:
    """LABELS is read by itself, and outranks what lies beside the songs, wherever it lies."""
    labels = settings.labels
    return labels is not None and path.is_relative_to(labels) and not settings.data.is_relative_to(labels)


def is_label_file(path: Path, settings: SongSettings) -> bool:
    if is_in_labels(path, settings):
        return False
    return path.suffix.lower() in LABEL_SUFFIXES and not path.name.endswith(FACTS_SUFFIX)


def unskipped_labels(labels: list[Path], songs: list[Path], skips: Skips, findings: Findings) -> list[Path]:
    """A label file that is left out is listed, unless it only goes with the songs that are."""
    in_use = {folder for song in songs for folder in song.parents}
    left_out = {(path.parent, path.name.partition(".")[0]) for path in findings.skipped}
    kept = []
    for path in labels:
        reason = skips.reason(findings.name(path))
        if not reason:
            kept.append(path)
        elif path.parent in in_use and (path.parent, path.name.partition(".")[0]) not in left_out:
            findings.skip(path, reason, left_out_by="skip")
    return kept
