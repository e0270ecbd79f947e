"""A musician's folder, as the items to train on."""

import hashlib

from woodshed_schemas.items import SUFFIXES, Inspection, Item, Skipped, walk
from woodshed_schemas.settings.songs import SongSettings

from ..watch import Watch
from .audio import read_blocks
from .decoders import Unusable


def scan_songs(settings: SongSettings, watch: Watch) -> Inspection:
    found = Inspection(plain_text=settings.plain_text)
    paths = [path for path in walk(settings.data) if path.suffix.lower() in SUFFIXES["songs"]]
    for done, path in enumerate(paths):
        name = path.relative_to(settings.data).as_posix()
        watch.phase("scan", done, len(paths), name)
        watch.check()
        try:
            seconds = sum(block.shape[1] for block in read_blocks(path, 48_000)) / 48_000
        except Unusable as error:
            found.skipped.append(Skipped(path=str(path), name=name, reason=error.reason))
            continue
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        labels = {}
        for label, ending in ((settings.plain_text, ".txt"), ("caption", ".caption.txt"), ("lyrics", ".lyrics.txt")):
            if (sidecar := path.with_name(path.stem + ending)).is_file():
                labels[label] = sidecar.read_text("utf-8-sig", "replace").strip()
        prompt = ", ".join(filter(None, [settings.trigger, labels.get("caption")])) or "music"
        fields = {"path": str(path), "name": name, "digest": digest, "group": digest, "seconds": seconds}
        found.items.append(Item.model_validate({**fields, **labels, "prompt": prompt}))
    found.items.sort(key=lambda item: item.name)
    return found
