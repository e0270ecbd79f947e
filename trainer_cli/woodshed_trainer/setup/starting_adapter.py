"""What a run inherits from `init_adapter`: a starting point for its verdict, and songs that are no fair test."""

import os
from collections.abc import Sequence
from pathlib import Path

from woodshed_schemas.models.adapter_header import describe
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs.packed import is_pack, read_manifest
from woodshed_schemas.settings import Settings, SongSettings

from ..families.song_settings import starting_adapter
from ..runtime.watch import Watch
from ..state.checkpoints import RunRecord
from ..state.looking_back import latest_record

_DEPTH = 3  # an adapter's file lies at most this far below its run


def _path(settings: Settings) -> Path | None:
    return settings.init_adapter if isinstance(settings, SongSettings) else None


def inherited(settings: Settings, items: Sequence[Item], saved: RunRecord | None) -> list[str] | None:
    """The digests of what the starting weights were trained on. None if there is no adapter, or that isn't known."""
    if saved:
        return saved.inherited
    path = _path(settings)
    if path and is_pack(settings.data) and path.is_relative_to(settings.data):
        return read_manifest(settings.data).inherited
    return trained_digests(path, items, settings.data) if path else None


def trained_digests(adapter: Path, items: Sequence[Item], data: Path) -> list[str] | None:
    """Of what the adapter is known to have trained on, or None if it lies in no run. `items` are those of `data`."""
    source = _run_of(adapter)
    if source is None:
        return None
    names = {name for name in source.data.items if name not in source.held_out or source.history.uses.get(name)}
    digests = {source.data.items[name].digest for name in names}
    # Of a song that was trained on and later left out, the record has only the name.
    known_by_name = source.history.uses.keys() - source.data.items.keys()
    if source.settings.get("data") == str(data):  # a song that was tagged or remastered since is still known
        known_by_name |= names
    digests |= {item.digest for item in items if item.name in known_by_name}
    return sorted(digests.union(source.inherited or ()))


def trained_before(items: Sequence[Item], digests: Sequence[str] | None) -> set[str]:
    known = set(digests or ())
    return {item.name for item in items if item.digest in known}


def _run_of(adapter: Path) -> RunRecord | None:
    """The newest record of the run that the adapter lies in."""
    real = Path(os.path.realpath(adapter))
    for folder in (real, *real.parents[:_DEPTH]):
        record = latest_record(folder)
        if record:
            return record
    return None


def _has_unknown_past(source: RunRecord | None) -> bool:
    """Whether its weights trained on anything besides the items that its record lists."""
    if source is None:
        return True
    unknown_start = bool(source.settings.get("init_adapter")) and source.inherited is None
    return unknown_start or source.history.unknown_past or not source.history.uses.keys() <= source.data.items.keys()


def set_baseline(record: RunRecord, settings: Settings, items: Sequence[Item], watch: Watch) -> None:
    """Have the first measurement be of the starting adapter, and warn of whatever makes the verdict less than fair."""
    history = record.history
    path = _path(settings)
    if not history.measurements:
        history.from_adapter = path is not None or bool(history.added)
    if path is None:
        return
    assert isinstance(settings, SongSettings)
    if not record.progress.position and starting_adapter(settings):
        doubt = describe(path, "init_adapter").doubt
        if doubt:
            watch.warn(doubt)
    seen = trained_before(items, record.inherited)
    source = None if record.progress.position else _run_of(path)
    if source:
        known = seen | trained_before(items, list(source.data.digests.values()))
        history.added = [item.name for item in items if item.name not in known]
    if record.inherited is None or (not record.progress.position and _has_unknown_past(source)):
        history.unknown_past = True
    if not history.from_adapter:  # an earlier release began these measurements
        watch.warn("This run is measured against the base model, so its gain includes the starting adapter's.")
    elif record.held_out and record.inherited is None:
        watch.warn(
            f"{path} lies in no run's folder, so what it trained on is unknown. If that includes what is held out "
            "here, the verdict is no test of new songs."
        )
    elif seen.intersection(record.held_out):
        watch.warn("The starting adapter trained on some of what is held out, so the verdict is no test of new songs.")
    elif seen and not record.held_out and settings.holdout != 0:
        watch.warn(
            "Nothing is held out, because the starting adapter trained on these songs; a verdict needs new ones."
        )
