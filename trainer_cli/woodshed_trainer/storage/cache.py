"""Encoded items, kept by what they were made from, so that only what changed is made again."""

import gc
import hashlib
import json
import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from woodshed_schemas.errors import SettingsError, WoodshedError, write_cause
from woodshed_schemas.files import new_file
from woodshed_schemas.messages import setting
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs.packed import ENCODINGS, pack_of

from ..runtime.hardware import release_memory
from ..runtime.watch import Watch
from .cache_folder import cache_folder, require_folder

T = TypeVar("T")
Tensors = Mapping[str, torch.Tensor]
Advance = Callable[[float], None]  # reports more of a task's size as done, and honours a stop

_STALLED = 60  # seconds


def _unmark(busy: Path) -> None:
    with suppress(OSError):
        busy.unlink()


def _stalled(busy: Path) -> bool:
    with suppress(OSError):
        return time.time() - busy.stat().st_mtime > _STALLED
    return False


@contextmanager
def _writing(entry: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:  # an OSError, but only another process at work
        raise
    except (OSError, SafetensorError) as error:
        cause = write_cause(error)
        raise WoodshedError(
            f"The cache {entry.parent.parent} can't be written to ({cause}); make room there and check its "
            "permissions, or give another folder with " + setting("cache") + ". What is encoded so far is kept."
        ) from error


def _file_name(made_from: object) -> str:
    return f"{hashlib.sha256(json.dumps(made_from, sort_keys=True).encode()).hexdigest()[:32]}.safetensors"


def _checksum(tensors: Tensors) -> str:
    value = 0
    for name in sorted(tensors):
        value = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, value)
    return str(value)


@dataclass(frozen=True)
class Entry:
    path: Path
    is_packed: bool = False  # it came with a run, in place of the file that it could be made again from

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> torch.Tensor:
        """A tensor, or only its rows from `start` to `stop`."""
        with self._open() as file:
            whole = start is None and stop is None
            return (file.get_tensor(name) if whole else file.get_slice(name)[start:stop]).clone()

    def shape(self, name: str) -> list[int]:
        with self._open() as file:
            return file.get_slice(name).get_shape()

    def _open(self) -> safe_open:
        try:
            return safe_open(self.path, "pt")
        except FileNotFoundError:
            raise WoodshedError("The cache was cleared during the run; resume, and it is refilled.") from None
        except (OSError, SafetensorError) as error:
            raise WoodshedError(f"{self.path} in the cache can't be read; resume, and it is made again.") from error

    def write(self, tensors: Tensors, source: str) -> None:
        stored = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        if not all(tensor.float().isfinite().all() for tensor in stored.values() if tensor.is_floating_point()):
            raise WoodshedError(f"Encoding {source} gave values that are not finite; check it and the model.")
        # Not synced: after a power cut the checksum fails, and the entry is made again.
        with _writing(self.path), new_file(self.path, durable=False) as scratch:
            # `save_file` would write through a scratch file of its own, which nobody could find after a kill.
            scratch.write_bytes(save(stored, {"crc32": _checksum(stored)}))

    def is_whole(self) -> bool:
        try:
            with safe_open(self.path, "pt") as file:
                names = file.keys()
                return (file.metadata() or {}).get("crc32") == _checksum({n: file.get_tensor(n) for n in names})
        except (OSError, SafetensorError):
            return False


@dataclass(frozen=True)
class Task:
    """An entry to make."""

    entry: Entry
    source: str  # the item's name, for people
    size: float = 1  # its share of the progress bar, such as its seconds


class Cache:
    def __init__(self, folder: Path | None, watch: Watch) -> None:
        self.folder = cache_folder(folder)
        self.watch = watch
        require_folder(self.folder)
        self.encoded = self.reused = 0
        self.of_items: dict[str, Entry] = {}  # those that a packed run takes along, by their names there

    def entry(self, kind: str, *made_from: object) -> Entry:
        """`made_from` is everything that the content depends on: digests, text, model, precision, method."""
        return Entry(self.folder / kind / _file_name(made_from))

    def of_item(self, item: Item, entry: Entry, *made_from: object) -> Entry:
        """`entry`, which only the item's file can give, or else what was packed in that file's place.

        `made_from` leaves out the precision, since another machine has to make do with the encodings that it is given.
        """
        name = _file_name([entry.path.parent.name, item.digest, *made_from])
        pack = pack_of(item)
        self.of_items[name] = Entry(pack / ENCODINGS / name, is_packed=True) if pack else entry
        return self.of_items[name]

    def _missing(self, work: Iterable[Task]) -> list[Task]:
        """One task for each entry that is absent or damaged. The others are counted as reused."""
        tasks = list({task.entry: task for task in work}.values())
        queue = []
        for task in tasks:
            self.watch.check()
            if not task.entry.is_whole():
                if task.entry.is_packed:
                    problem = f"This run was packed without {task.source}, and has no whole encoding of it"
                    remedy = "unpack it again, or give the folder that holds it with " + setting("data")
                    raise SettingsError(f"{problem} for this model and these settings; " + remedy + ".", "data")
                if os.path.exists(task.entry.path):
                    self.watch.warn(f"The cached encoding of {task.source} was damaged, and is being made again.")
                queue.append(task)
        self.reused += len(tasks) - len(queue)
        return queue

    def fill(self, work: Mapping[Task, T], open_encoder: Callable[[], Callable[[T, Advance], Tensors]]) -> None:
        """Make the missing entries. The encoder is loaded only if there are any, and freed afterwards.

        Each is made under a lock, and what another process holds is left for last. So ranks, and separate
        jobs, share the work between them with no other coordination. A holder that shows no progress, such
        as a paused job, is not waited for.
        """
        queue = self._missing(work)
        total = sum(task.size for task in queue)
        done = 0.0
        within = 0.0
        encoder = None
        taken: set[Task] = set()  # found locked by another

        def advance(amount: float) -> None:
            nonlocal within
            within = min(within + amount, task.size)
            with suppress(OSError):
                busy.touch()
            self.watch.phase("encode", done + within, total, task.source)
            self.watch.check()

        while queue:
            task = queue.pop(0)
            within = 0.0
            # Not the lock's own time, which some versions of filelock renew at every attempt to take it.
            lock = task.entry.path.with_suffix(".lock")
            busy = task.entry.path.with_suffix(".busy")
            try:
                with ExitStack() as held:
                    with _writing(task.entry.path):
                        lock.parent.mkdir(parents=True, exist_ok=True)
                        if not (task in taken and _stalled(busy)):
                            held.enter_context(FileLock(lock, timeout=0.05))
                        busy.touch()
                    held.callback(_unmark, busy)
                    if not task.entry.is_whole():
                        encoder = encoder or open_encoder()
                        advance(0)
                        with torch.no_grad():
                            task.entry.write(encoder(work[task], advance), task.source)
                        self.encoded += 1
            except Timeout:
                queue.append(task)
                taken.add(task)
                self.watch.check()
                continue
            try:
                advance(task.size)
            finally:
                _unmark(busy)
            done += task.size
        if encoder:
            del encoder
            gc.collect()
            release_memory()
