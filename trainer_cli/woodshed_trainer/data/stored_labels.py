"""A run goes on with the labels that it began with, for as long as their files stay as they are.

A later version may read the same files better. That is no change of the data, and must not stop a resume.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from woodshed_schemas.messages import listed
from woodshed_schemas.protocol.items import Inspection, Item

from ..runtime.watch import Watch
from ..state.checkpoints import RunRecord, StoredLabels
from ..state.continuing import labels_digest
from .labels import format_1

# An item's other fields. `use` is among them, since it chooses items and tells the model nothing.
_OF_THE_FILE = {
    "path", "name", "digest", "group", "kind", "seconds", "width", "height",
    "version_of", "looks_like", "stem", "use", "problems",
}  # fmt: skip


@dataclass(frozen=True)
class Labelled:
    items: list[Item]
    reread: frozenset[str] = frozenset()  # their files are unchanged, but the labels that were trained on are unknown


def record(read: Inspection, trained: Sequence[Item]) -> StoredLabels:
    unstored = _OF_THE_FILE - {"seconds"}  # a song's length tells which of its lines a preview sang
    labels = {item.name: item.model_dump(mode="json", exclude=unstored, exclude_defaults=True) for item in trained}
    return StoredLabels(
        files=_digests(read),
        trained={name: own for name, own in labels.items() if own},
        readings={
            now.name: labels_digest(now)
            for now, then in zip(read.items, trained, strict=True)
            if labels_digest(now) != labels_digest(then)
        },
    )


def trained_songs(saved: RunRecord) -> list[Item]:
    """The songs that a run trains on, as far as its record tells. One of format 1 tells of none."""
    songs = []
    for name, labels in (saved.labels.trained if saved.labels else {}).items():
        if name in saved.held_out:
            continue
        song = Item(path="", name=name, digest="", group="", **labels)
        if saved.standings and name in saved.standings:
            song.version_of = saved.standings[name].version_of
        if name in saved.timings:
            song.adopt(saved.timings[name])
        songs.append(song)
    return songs


def as_trained(read: Inspection, saved: RunRecord, checkpoint: Path, watch: Watch) -> Labelled:
    """The items with the labels that the run has trained on. One whose labels were edited stays as it was read."""
    known = [item for item in read.items if item.name in saved.items and saved.items[item.name][0] == item.digest]
    differing = {item.name: item for item in known if labels_digest(item) != saved.items[item.name][1]}
    reread: frozenset[str] = frozenset()
    if saved.labels:
        restored = _from_record(known, saved.labels, saved.labels.files == _digests(read))
    else:
        found = (format_1.former_reading(item, read, saved.items[name][1]) for name, item in differing.items())
        restored = {item.name: item for item in found if item}
        if differing.keys() - restored.keys() and format_1.older_than_run(read, checkpoint):
            reread = frozenset(differing.keys() - restored.keys())
    if names := sorted(differing.keys() & restored.keys()):
        watch.warn(
            f"The labels of {listed(names)} are now read differently, though their files are unchanged. This run keeps "
            "the earlier reading; for the new one, continue into a new folder with accept_changed_data."
        )
    if reread:
        watch.warn(
            f"The labels of {listed(sorted(reread))} are now read differently, though their files are older than "
            "this run. It goes on with the new reading."
        )
    return Labelled([restored.get(item.name, item) for item in read.items], reread)


def _from_record(items: Sequence[Item], stored: StoredLabels, same_files: bool) -> dict[str, Item]:
    restored = {}
    for item in items:
        trained = Item.model_validate(stored.trained.get(item.name, {}) | item.model_dump(include=_OF_THE_FILE))
        if same_files or labels_digest(item) in (labels_digest(trained), stored.readings.get(item.name)):
            restored[item.name] = trained
    return restored


def _digests(read: Inspection) -> dict[str, str]:
    return {name: file.digest for name, file in read.label_files.items()}
