"""Telling an edited label from one that is now read better, for a run that stored only a digest of its labels."""

from contextlib import suppress
from functools import lru_cache
from itertools import product
from pathlib import Path

from woodshed_schemas.events import parse_event
from woodshed_schemas.protocol.items import Inspection, Item
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.userfiles.labels.decoding import decoded
from woodshed_schemas.userfiles.labels.text import plain

from ...state.continuing import labels_digest

# What the release that wrote format 1 chose from, for a file that is not Unicode.
_FORMER_ENCODINGS = (
    "cp1252", "mac_roman", "cp1250", "cp850", "cp932", "gb18030", "cp950", "cp949", "euc_jp",
    "cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874",
)  # fmt: skip


def former_reading(item: Item, read: Inspection, digest: str) -> Item | None:
    """The item as another guess at its files' encodings would label it, if that gives the stored digest."""
    names = {name for source in item.sources.values() for name in (source, source.rpartition(", ")[0])}
    files = [read.label_files[name] for name in names & read.label_files.keys()]
    encodings = {_legacy_encoding(file.path, file.digest) for file in files} - {""}
    prompts: list[dict[str, str]] = [{}]
    lyrics: list[dict[str, str]] = [{}]
    as_utf_16 = [text for file in files if (text := _taken_for_utf_16(file.path, file.digest))]

    def readings(text: str) -> list[str]:
        return [_misread(text, now, former) for now, former in product(encodings, _FORMER_ENCODINGS)] + as_utf_16

    for label in ("caption", "genre"):
        if text := (getattr(item, label) or "").strip():
            prompts += [{label: then, "prompt": item.prompt.replace(text, then.strip())} for then in readings(text)]
    if item.trigger:  # that release added it even to a caption that held it elsewhere
        prompts += [{"prompt": f"{item.trigger}, {item.prompt}"}, {"prompt": f"{item.prompt}, {item.trigger}"}]
    if item.lyrics:
        lyrics += [{"lyrics": then} for then in readings(item.lyrics)]
    candidates = (item.model_copy(update=prompt | words) for prompt, words in product(prompts, lyrics))
    return next((candidate for candidate in candidates if labels_digest(candidate) == digest), None)


@lru_cache(16)
def _legacy_encoding(path: Path, digest: str) -> str:
    """Empty for Unicode. One table may label every song, so it is remembered, by its content."""
    with suppress(OSError, ValueError):
        text, encoding = decoded(path.read_bytes())
        return "" if text.isascii() or encoding.startswith("utf") else encoding
    return ""


@lru_cache(16)
def _taken_for_utf_16(path: Path, digest: str) -> str:
    """What that release made of a file whose one zero byte is its last. Empty for any other."""
    with suppress(OSError, ValueError):
        data = path.read_bytes()
        if data.count(0) == 1 and data.endswith(b"\0"):
            return plain(data.decode("utf-16-le")).strip()
    return ""


def _misread(text: str, now: str, former: str) -> str:
    return plain(text.encode(now, "replace").decode(former, "replace"))


def older_than_run(read: Inspection, checkpoint: Path) -> bool:
    """Whether no label file was written, removed or renamed since the run began.

    The run's first event gives that time. The checkpoint's own is later than the scan, and a copy renews it.
    """
    files = [file.path for file in read.label_files.values()]
    folders = {file.parent for file in files}
    # A table that was removed may have lain in any folder above its songs.
    folders |= {folder for item in read.items for folder in Path(item.path).parents[: item.name.count("/") + 1]}
    with suppress(OSError), RunFolder(checkpoint.parent).events_file.open("rb") as lines:
        first = parse_event(lines.readline())
        return first is not None and all(path.stat().st_mtime < first.time for path in (*files, *folders))
    return False
