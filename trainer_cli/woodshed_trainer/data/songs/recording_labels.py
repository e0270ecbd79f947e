"""A recording's labels: those from files, joined by what its name, its tags and its sound say."""

from pathlib import Path

from woodshed_schemas.settings.songs import SongSettings
from woodshed_schemas.userfiles.labels.values import Labels, read_labels

from ..labels.file_names import labels_in_name, names_an_instrumental
from ..labels.sources import LabelSources, Rank
from .analysis import Song
from .estimates import can_estimate
from .findings import Findings


def recording_labels(
    path: Path, song: Song, settings: SongSettings, label_sources: LabelSources, findings: Findings
) -> tuple[Labels, dict[str, str]]:
    """The labels, and where each came from."""
    tags = song.tags()
    warn = findings.about(path, "its tags")
    label_sources.add(path, Rank.FILE_NAME, "file name", labels_in_name(path.stem))
    if names_an_instrumental(path.stem):
        label_sources.add(path, Rank.VERSION_NAME, "file name", {"instrumental": True})
    if tags.guessed_encoding:
        example = next(word for text in tags.labels.values() for word in text.split(" ") if not word.isascii())
        reading = f"they claim Latin-1 but were read as {tags.guessed_encoding}, giving {example[:30]!r}"
        warn(f"{reading}; if that is wrong, save them as Unicode")
    tagged = read_labels(tags.labels.items(), warn)
    label_sources.add(path, Rank.TAG, "embedded tag", tagged)
    labels, sources, unknown = label_sources.merged(path)
    if not (settings.estimate and unknown):
        return labels, sources
    if not can_estimate():
        findings.warn("BPM and key are not estimated, since sonara is not installed; `pip install sonara`.")
        return labels, sources
    estimates = song.estimates()
    estimated = {label: value for label, value in estimates if label in unknown and value is not None}
    return labels | estimated, sources | dict.fromkeys(estimated, "estimate")
