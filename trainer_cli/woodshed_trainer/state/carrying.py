"""A run goes on with the items that it began with, for as long as their files stay as they are.

A later release may read the same files better. That is no change of the data, and must not stop a resume.
"""

from dataclasses import dataclass, field

from woodshed_schemas.messages import listed, setting
from woodshed_schemas.protocol.items import Inspection, Item
from woodshed_schemas.userfiles.walking import lies_hidden

from ..runtime.watch import Watch
from .stored_data import FACTS, STANDING, StoredData, StoredItem, labels_digest


@dataclass(frozen=True)
class Keeping:
    """What a resume takes from the stored run, and not from today's scan."""

    files: bool
    labels: bool
    versions: bool
    relabels: bool  # other labels were asked for, so they are no change of the data


@dataclass
class Carried:
    items: list[Item]
    changes: list[str] = field(default_factory=list)  # of the data, in words
    unchanged: set[str] = field(default_factory=set)  # the items that have the same sound and the same labels
    reread: set[str] = field(default_factory=set)  # those whose labels differ, and of which it is not known why
    other_uses: list[Item] = field(default_factory=list)  # those whose `use` was edited


def carry(read: Inspection, stored: StoredData, keeping: Keeping, watch: Watch) -> Carried:
    """Compare today's scan with what the run stored."""
    same_files = _has_same_label_files(read, stored)
    unused = {item.name for item in read.items if keeping.files and _was_passed_over(item, stored, same_files)}
    carried = Carried([])
    gone = stored.items.keys() - {item.name for item in read.items}
    carried.changes += [f"{name} is gone" for name in sorted(gone)]
    read_better = []
    for item in read.items:
        if item.name in unused:
            continue
        own = stored.items.get(item.name)
        if own is None or own.digest != item.digest:
            carried.changes.append(f"{item.name} {'has changed' if own else 'is new'}")
            carried.items.append(item.model_copy())
            continue
        taken = _carry_labels(item, own, carried, keeping, same_files)
        carried.items.append(taken)
        if labels_digest(taken) != labels_digest(item):
            read_better.append(item.name)
        keeps_use = item.use == own.use or (keeping.files and (same_files or stored.passed_over is None))
        if keeps_use:
            taken.use = own.standing.get("use")
        else:
            carried.other_uses.append(taken)
    has_same_items = {item.name: item.digest for item in carried.items} == stored.digests
    if keeping.versions and has_same_items and not carried.other_uses and stored.passed_over is not None:
        _restore_versions(carried.items, stored)
    _warn(sorted(unused), read_better, sorted(carried.reread), watch)
    return carried


def _has_same_label_files(read: Inspection, stored: StoredData) -> bool:
    unseen = tuple(stored.unseen_suffixes)
    now = {name: file.digest for name, file in read.label_files.items() if not name.lower().endswith(unseen)}
    if stored.passed_over is None:  # it may not have seen the files that it lacks
        now = {name: digest for name, digest in now.items() if name in stored.label_files}
    return now == {name: digest for name, digest in stored.label_files.items() if not lies_hidden(name)}


def _was_passed_over(item: Item, stored: StoredData, same_files: bool) -> bool:
    if item.name in stored.items:
        return False
    return stored.passed_over is None or (same_files and item.name in stored.passed_over)


def _carry_labels(item: Item, own: StoredItem, carried: Carried, keeping: Keeping, same_files: bool) -> Item:
    """The item with the labels to go on with. What was found is added to `carried`."""
    reading = labels_digest(item)
    trained = own.reading if own.labels is None else labels_digest(own.as_item(item.name))
    if keeping.labels and own.labels is not None and (same_files or reading in (own.reading, trained)):
        carried.unchanged.add(item.name)
        return Item.model_validate(own.labels | item.model_dump(include=FACTS | STANDING))
    if reading == trained:
        carried.unchanged.add(item.name)
    elif keeping.labels and own.labels is None:
        carried.reread.add(item.name)
    elif not keeping.relabels:
        carried.changes.append(f"the labels of {item.name} have changed")
    return item.model_copy()


def _restore_versions(items: list[Item], stored: StoredData) -> None:
    """The same files stay the same songs, even if a project's file was since put beside them, or guessing improves."""
    for item in items:
        before = stored.items[item.name].as_item(item.name)
        for name in STANDING:
            setattr(item, name, getattr(before, name))


def _warn(unused: list[str], read_better: list[str], reread: list[str], watch: Watch) -> None:
    remedy = "continue into a new folder with " + setting("accept_changed_data", True) + "."
    if unused:
        watch.warn(f"This run began without {listed(unused)}, and goes on so. To add them, " + remedy)
    if read_better:
        watch.warn(
            f"The labels of {listed(read_better)} are now read differently, though their files are unchanged. "
            "This run keeps the earlier reading; for the new one, " + remedy
        )
    if reread:
        watch.warn(
            f"This run did not store its labels, and those of {listed(reread)} now read differently. "
            "It goes on with the new reading."
        )
