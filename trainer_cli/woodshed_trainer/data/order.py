"""Which items are held out, and in what order the rest are drawn: all a function of the seed."""

import hashlib
import math
from collections.abc import Collection, Sequence

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.items import Item

from .draw import Draw

_SONG_SECONDS = 240


def derive(*parts: object) -> int:
    """A seed that depends on these parts alone, on every system and version."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "big") >> 1


def choose_held_out(items: Sequence[Item], count: int | None, seed: int) -> set[str]:
    """The names of the items to hold out. Duplicates count as one, and go together."""
    groups = sorted({item.group for item in items}, key=lambda group: derive(seed, "holdout", group))
    if count is None:
        # Two are the fewest that show how much songs differ; beyond that, a tenth is enough to measure by.
        most = 32 if items[0].kind == "picture" else 8
        count = 0 if len(groups) < 5 else 1 if len(groups) < 8 else min(max(2, len(groups) // 10), most)
        # A long mix may be most of the material, so it is the last thing to give up.
        long = {item.group for item in items if (item.seconds or 0) > 2 * _SONG_SECONDS}
        groups.sort(key=lambda group: group in long)
    if count >= len(groups):
        raise SettingsError(
            f"Holding out {count} of {len(groups)} distinct items leaves none to train on; lower holdout.", "holdout"
        )
    held = set(groups[:count])
    return {item.name for item in items if item.group in held}


def split(items: Sequence[Item], held_out: Collection[str]) -> tuple[list[Item], list[Item]]:
    groups = {item.group for item in items if item.name in held_out}
    return [item for item in items if item.group not in groups], [item for item in items if item.group in groups]


class Order:
    """An epoch draws each item once, and a long recording once for every four minutes of it."""

    def __init__(self, items: Sequence[Item], seed: int, per_step: int) -> None:
        self.seed = seed
        self.per_step = per_step
        self._slots = [
            (item, repeat) for item in items for repeat in range(max(1, round((item.seconds or 0) / _SONG_SECONDS)))
        ]
        self.per_epoch = len(self._slots)
        self.steps_per_epoch = math.ceil(self.per_epoch / per_step)
        self._shuffled: tuple[int, list[Item]] = (-1, [])

    def steps_until(self, epochs: int, epoch: int, offset: int) -> int:
        """Steps from draw `offset` of `epoch` (from 0) until `epochs` are complete."""
        rest = math.ceil((self.per_epoch - offset) / self.per_step)
        return max(0, rest + (epochs - epoch - 1) * self.steps_per_epoch)

    def epochs_after(self, steps: int, epoch: int, offset: int) -> int:
        """How many epochs will have begun, `steps` on from draw `offset` of `epoch`."""
        beyond = steps - self.steps_until(epoch + 1, epoch, offset)
        return epoch + 1 + math.ceil(beyond / self.steps_per_epoch)

    def draws(self, epoch: int, offset: int, position: int) -> list[Draw]:
        """One step's draws. A step never spans two epochs, so an epoch's last may be short."""
        if self._shuffled[0] != epoch:
            slots = sorted(self._slots, key=lambda slot: derive(self.seed, "order", epoch, slot[0].name, slot[1]))
            self._shuffled = (epoch, [item for item, _ in slots])
        items = self._shuffled[1][offset : offset + self.per_step]
        return [Draw(item, derive(self.seed, "draw", n), n) for n, item in enumerate(items, position)]
