"""Which items are held out, and in what order the rest are drawn: all a function of the seed."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting
from woodshed_schemas.protocol.items import Item, main_versions
from woodshed_schemas.settings import Settings

from .catalogue.lengths import MIX_SECONDS, SONG_SECONDS, usual_seconds
from .draw import Draw


def derive(*parts: object) -> int:
    """A seed that depends on these parts alone, on every system and version."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest(), "big") >> 1


def held_out_for(items: Sequence[Item], settings: Settings, trained_before: Collection[str] = ()) -> set[str]:
    return choose_held_out(
        items,
        settings.holdout,
        settings.seed,
        fewest=settings.fewest_to_hold_out,
        trained_before=trained_before,
    )


def choose_held_out(
    items: Sequence[Item],
    count: int | None,
    seed: int,
    *,
    fewest: int = 5,
    trained_before: Collection[str] = (),
) -> set[str]:
    """The names of the items to hold out. Duplicates and versions count as one, and go together.

    Those that are labelled so are always held out. No song with a name in `trained_before` is added to them.
    """
    songs = defaultdict(list)
    for item in items:
        songs[item.group].append(item)
    groups = sorted(songs, key=lambda group: derive(seed, "holdout", group))
    labelled = {item.group for item in items if item.use == "held out"}
    if count is None:
        song_like = {item.group for item in items if not item.looks_like}
        count = len(labelled) or _usual_count(len(song_like), fewest, items[0].kind)
    if len(labelled) == len(groups):
        raise SettingsError("Every song's `use` is held out, which leaves none to train on; set some to yes.", "data")
    if count >= len(groups):
        apart = (
            ", or count versions apart with " + setting("group_versions", False)
            if any(item.version_of for item in items)
            else ""
        )
        raise SettingsError(
            f"Holding out {count} of {len(groups)} distinct items leaves none to train on; lower "
            + setting("holdout")
            + apart
            + ".",
            "holdout",
        )
    if count:
        groups = _fairest_first({group: songs[group] for group in groups}, count)
    barred = labelled | {item.group for item in items if item.name in trained_before}
    free = [group for group in groups if group not in barred]
    held = labelled.union(free[: max(0, count - len(labelled))])
    return {item.name for item in items if item.group in held}


def _usual_count(songs: int, fewest: int, kind: str) -> int:
    """Two are the fewest that can prove a gain, and three usually do; beyond that, a tenth is enough to measure by."""
    if songs < fewest:
        return 0
    if kind == "picture":
        return 1 if songs < 8 else min(max(2, songs // 10), 32)
    if songs < 5:
        return 1
    return 2 if songs < 8 else min(max(3, songs // 10), 8)


def held_out_of_added(added: Sequence[Item], settings: Settings) -> set[str]:
    """Of songs that join a run: up to half, so that its verdict can speak of them and it still learns from them."""
    if all(item.use == "held out" for item in added):
        return {item.name for item in added}
    songs = len({item.group for item in added if item.use != "yes" and not item.looks_like})
    most = _usual_count(max(songs, 8), 0, "audio") if settings.holdout is None else settings.holdout
    return choose_held_out(added, min(songs // 2, most), settings.seed)


def _seconds(versions: Sequence[Item]) -> float:
    return max(item.seconds or 0 for item in versions)


def _fairest_first(songs: Mapping[str, Sequence[Item]], count: int) -> list[str]:
    """A long mix may be most of the material, and a drum hit measures nothing. Equals stay in their order."""
    lengths = {group: _seconds(versions) for group, versions in songs.items()}
    usual = usual_seconds(lengths.values())
    longest = min(3 * usual, MIX_SECONDS, sum(lengths.values()) / 2 / count)

    def objections(group: str) -> tuple[float, bool, bool]:
        is_odd = lengths[group] < usual / 4 or all(item.looks_like for item in songs[group])
        excess = lengths[group] if lengths[group] > longest else 0
        return excess, any(item.use == "yes" for item in songs[group]), is_odd

    return sorted(songs, key=objections)


def split(items: Sequence[Item], held_out: Collection[str]) -> tuple[list[Item], list[Item]]:
    groups = {item.group for item in items if item.name in held_out}
    return [item for item in items if item.group not in groups], [item for item in items if item.group in groups]


def _repeats(item: Item) -> int:
    return max(1, round((item.seconds or 0) / SONG_SECONDS))


class Order:
    """An epoch draws each song or picture once, and a long recording once for every four minutes of it."""

    def __init__(self, items: Sequence[Item], seed: int, per_step: int) -> None:
        self.seed = seed
        self.per_step = per_step
        self._slots = [(item, repeat) for item in main_versions(items) for repeat in range(_repeats(item))]
        self._versions = defaultdict(list)
        for item in items:
            self._versions[item.version_of or item.name].append(item)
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
            self._shuffled = (epoch, [self._version(item, epoch * _repeats(item) + repeat) for item, repeat in slots])
        items = self._shuffled[1][offset : offset + self.per_step]
        return [Draw(item, derive(self.seed, "draw", n), n) for n, item in enumerate(items, position)]

    def _version(self, main: Item, turn: int) -> Item:
        """A song's versions take turns. Its stems and other parts, however many, share every other turn."""
        versions = self._versions[main.name]
        if len(versions) == 1:
            return main
        wholes = [item for item in versions if not item.looks_like]
        parts = [item for item in versions if item.looks_like]
        kinds = [kind for kind in (wholes, parts) if kind]
        cycle, index = divmod(turn + derive(self.seed, "version", main.name), len(kinds))
        return kinds[index][cycle % len(kinds[index])]
