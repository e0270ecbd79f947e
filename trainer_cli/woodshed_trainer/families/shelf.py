"""The parts of models that stay loaded from one take to the next, as far as the memory allows."""

import gc
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from woodshed_schemas.display.units import size as in_words
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting

from ..runtime.watch import now

if TYPE_CHECKING:  # a player makes its shelf at once, and refuses what it can before it waits for torch
    from ..runtime.hardware import Hardware

T = TypeVar("T")

_WORKING_BYTES = int(1.5 * 2**30)  # the libraries, an adapter, a pass's activations and a song's sound
_MOST_RESULTS = 32


def stamps(*paths: Path) -> tuple[Hashable, ...]:
    """What changes when one of these files does, or a file directly in one of these folders."""
    files = [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    found = [(os.path.realpath(file), file.stat()) for file in files if file.is_file()]
    return tuple((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in found)


def no_room(problem: str) -> SettingsError:
    """For a GPU that can't hold a take, most often because a run is training on it."""
    remedy = "; pause any run that is training on it, or use " + setting("device", "cpu") + ", which is far slower."
    return SettingsError(problem + remedy, "device", {"device": "cpu"})


def _require_room(needed: int, hardware: "Hardware") -> None:
    free = hardware.free_memory()
    if needed > free:
        raise no_room(f"This needs {in_words(needed)} at least and {hardware.device} has only {in_words(free)} free")


@dataclass
class _Held:
    part: Any
    size: int
    device: str
    seconds: float  # that it took to load
    take: int  # the last that used it


class Shelf:
    """A key holds all that its part or result depends on, so what came before can't change a take.

    Unless it `keeps`, only one part is loaded at a time. A caller drops each part before asking for the next.
    """

    def __init__(self, *, keeps: bool = False) -> None:
        self.keeps = keeps
        self._held: dict[Hashable, _Held] = {}
        self._results: dict[Hashable, Any] = {}
        self._free_when_empty: dict[str, int] = {}
        self._take = 0

    def begin_take(self) -> None:
        self._take += 1

    def part(self, key: Hashable, hardware: "Hardware", size: Callable[[], float], load: Callable[[], T]) -> T:
        """`size` gives the bytes that it takes once it is in use."""
        key = key, hardware
        if key not in self._held:
            needed = int(size()) if self.keeps or hardware.is_card else 0
            self._make_room(needed, hardware)
            if hardware.is_card:
                _require_room(needed, hardware)
            began = now()
            part = load()
            self._held[key] = _Held(part, needed, str(hardware.device), now() - began, self._take)
        self._held[key].take = self._take
        return self._held[key].part

    def result(self, key: Hashable, make: Callable[[], T]) -> T:
        """Something small that takes may share, such as an encoded prompt. Don't change it."""
        made = self._results.pop(key) if key in self._results else make()
        self._results[key] = made
        if len(self._results) > _MOST_RESULTS:
            del self._results[next(iter(self._results))]
        return made

    def clear(self) -> None:
        self._unload(list(self._held))

    def _make_room(self, needed: int, hardware: "Hardware") -> None:
        """What the last take did without goes first, and then what is quickest to load again."""
        if not self.keeps:
            self.clear()
            return
        device = str(hardware.device)
        here = [key for key, held in self._held.items() if held.device == device]
        if not here:
            self._free_when_empty[device] = hardware.free_memory()
        # The system counts mapped weights as free, so the memory seems to grow as they are read.
        room = min(self._free_when_empty[device], hardware.free_memory()) - _WORKING_BYTES - needed
        used = sum(self._held[key].size for key in here)
        leaving = []
        for key in sorted(here, key=self._worth):
            if used > room:
                leaving.append(key)
                used -= self._held[key].size
        self._unload(leaving)

    def _worth(self, key: Hashable) -> tuple[bool, float]:
        held = self._held[key]
        return held.take >= self._take - 1, held.seconds

    def _unload(self, keys: list[Hashable]) -> None:
        for key in keys:
            del self._held[key]
        if keys:
            from ..runtime.hardware import release_memory

            gc.collect()
            release_memory()
