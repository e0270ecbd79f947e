"""Which items a run has, which of them it holds out, and the record that it starts from."""

from dataclasses import dataclass
from typing import NamedTuple

from woodshed_schemas.protocol.items import Inspection, Item
from woodshed_schemas.settings import Settings
from woodshed_schemas.settings.changes import Change

from ..data.order import held_out_for, held_out_of_added
from ..data.scan import usable
from ..runtime.ranks import Ranks
from ..runtime.watch import Watch
from ..state import carrying, continuing
from ..state.checkpoints import Found, RunRecord
from ..state.stored_data import stored_data
from . import starting_adapter


class Saved(NamedTuple):
    """What a run carries on from."""

    found: Found = None
    is_own: bool = False  # whether it has saved by itself, since taking over from another


@dataclass(frozen=True)
class Selection:
    inspection: Inspection
    items: list[Item]  # with the labels that belong to the record
    record: RunRecord
    heard_before: set[str]
    changes: set[Change]  # of the settings, since the checkpoint


def select(settings: Settings, saved: Saved, devices: int, ranks: Ranks, watch: Watch) -> Selection:
    if saved.found is None:
        inspection = ranks.first(watch, lambda: usable(settings, watch))
        record = _beginning(settings, inspection, inspection.items, None, devices)
        selection = Selection(inspection, inspection.items, record, set(), set())
    else:
        selection = _carried_on(settings, saved.found[1], saved.is_own, devices, ranks, watch)
    starting_adapter.set_baseline(selection.record, settings, selection.items, watch)
    return selection


def _beginning(
    settings: Settings, inspection: Inspection, items: list[Item], before: RunRecord | None, devices: int
) -> RunRecord:
    inherited = starting_adapter.inherited(settings, items, before)
    held_out = held_out_for(items, settings, starting_adapter.trained_before(items, inherited))
    record = continuing.begin(settings, stored_data(inspection, items), held_out, devices)
    record.inherited = inherited
    return record


def _carried_on(
    settings: Settings, before: RunRecord, is_own: bool, devices: int, ranks: Ranks, watch: Watch
) -> Selection:
    # Changed data was accepted for the takeover, and not for the resumes that follow it.
    accepts = settings.accept_changed_data and not is_own
    keeping = continuing.keeping(before, settings, accepts=accepts)
    inspection = ranks.first(watch, lambda: usable(settings, watch, before.data.items if keeping.files else ()))
    carried = carrying.carry(inspection, before.data, keeping, watch)
    fresh = _beginning(settings, inspection, carried.items, before, devices)
    songs = _added_songs(carried.items, before, settings)
    added = continuing.Added([song.name for song in songs], held_out_of_added(songs, settings))
    record = continuing.resumed(before, fresh, carried, added, settings, watch, accepts=accepts)
    heard_before = continuing.heard_before(before, carried, settings)
    return Selection(inspection, carried.items, record, heard_before, continuing.changes_since(before, settings))


def _added_songs(items: list[Item], before: RunRecord, settings: Settings) -> list[Item]:
    """Another version of a song that the run knows is no new song, and nor is a file that was renamed or edited."""
    if settings.medium != "songs" or not before.settings:
        return []
    known = before.data.digests
    digests = set(known.values())
    old = {item.group for item in items if item.name in known or item.digest in digests}
    return [item for item in items if item.group not in old]
