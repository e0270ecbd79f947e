"""The items that a run resolved, as its checkpoints hold them. A resume compares the user's files with these."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from woodshed_schemas.protocol.items import Inspection, Item

# What decides how often an item is drawn, and on which side of the split it lies.
STANDING = {"group", "version_of", "looks_like", "stem", "use"}
# What is true of the file, however it is read.
FACTS = {"path", "name", "digest", "kind", "seconds", "width", "height", "problems"}
_TAUGHT = ("prompt", "lyrics", "bpm", "keyscale", "timesignature", "language", "instrumental")


def labels_digest(item: Item) -> str:
    times = [(line.start, line.end) for line in item.lines or ()]
    return hashlib.sha256(json.dumps([getattr(item, name) for name in _TAUGHT] + times).encode()).hexdigest()[:16]


class StoredItem(BaseModel):
    digest: str  # of its file
    labels: dict[str, Any] | None = None  # as trained on, with its length; None if the run did not store them
    standing: dict[str, Any] = {}
    # How its files were last read, which a better reader may make differ from what is trained on.
    reading: str  # the digest of its labels
    use: str | None = None

    def as_item(self, name: str) -> Item:
        """With no path, since the data may have moved."""
        known = {"group": self.digest, **(self.labels or {}), **self.standing}
        return Item(path="", name=name, digest=self.digest, **known)


class StoredData(BaseModel):
    items: dict[str, StoredItem] = {}  # by name
    label_files: dict[str, str] = {}  # each one's digest
    unseen_suffixes: list[str] = []  # of the label files that the release which stored it did not read
    # The names of the files that it saw and does not use. None if it is not known what else lay there.
    passed_over: list[str] | None = []

    @property
    def digests(self) -> dict[str, str]:
        return {name: item.digest for name, item in self.items.items()}


def stored_data(read: Inspection, used: Sequence[Item]) -> StoredData:
    """`used` are those of the items that were `read` that the run takes, as it takes them."""
    as_read = {item.name: item for item in read.items}
    items = {item.name: _stored(item, as_read[item.name]) for item in used}
    seen = [*as_read, *(skipped.name for skipped in read.skipped)]
    return StoredData(
        items=items,
        label_files={name: file.digest for name, file in read.label_files.items()},
        passed_over=sorted(name for name in seen if name not in items),
    )


def _stored(used: Item, read: Item) -> StoredItem:
    standing = used.model_dump(include=STANDING, exclude_defaults=True)
    if used.group == used.digest:
        del standing["group"]
    unstored = (FACTS | STANDING) - {"seconds"}  # a song's length tells which of its lines a preview sang
    labels = used.model_dump(mode="json", exclude=unstored, exclude_defaults=True)
    return StoredItem(digest=used.digest, labels=labels, standing=standing, reading=labels_digest(read), use=read.use)
