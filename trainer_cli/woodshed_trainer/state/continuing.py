"""Deciding what a checkpoint means under the present data, model and settings."""

import json
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import action, setting
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.places import input_settings, is_absent
from woodshed_schemas.runs.resolve import refuse_fixed
from woodshed_schemas.settings import Settings
from woodshed_schemas.settings.changes import REMEASURED, Change, change_of, changed_in_place, settings_with

from ..runtime.watch import Watch
from .carrying import Carried, Keeping
from .checkpoints import RunRecord
from .stored_data import StoredData


class Added(NamedTuple):
    """The names of the songs that join a run, and of those among them to hold out."""

    names: list[str]
    held_out: set[str]


def _as_stored(settings: Settings) -> dict[str, Any]:
    return json.loads(json.dumps(settings.model_dump(), default=str))


def changed_settings(record: RunRecord, settings: Settings) -> set[str]:
    """Those of the recipe: where things lie, and on what machine, is no part of it."""
    differing = {name for name, value in _as_stored(settings).items() if record.settings.get(name, value) != value}
    places = differing.intersection(input_settings(type(settings)))
    # What has only moved is compared by what it holds.
    differing -= {name for name in places if is_absent(record.settings[name]) and getattr(settings, name)}
    return differing - set(settings_with(type(settings), Change.IN_PLACE, Change.ORIGIN))


def changes_since(record: RunRecord, settings: Settings) -> set[Change]:
    changes = {change_of(type(settings), name) for name in changed_settings(record, settings)}
    if record.dtypes and record.dtypes.int8 and settings.strategy == "fsdp":  # int8 weights can't be sharded
        changes.add(Change.PRECISION)
    return changes


def keeping(saved: RunRecord, settings: Settings, *, accepts: bool) -> Keeping:
    """`accepts` is whether changed data was accepted for this very start."""
    changes = changes_since(saved, settings)
    relabels = bool(changes & {Change.LABELS, Change.SELECTION})
    return Keeping(
        files=not (accepts or _chooses_anew(saved, settings)),
        labels=not (accepts or relabels),
        versions=Change.SELECTION not in changes,
        relabels=relabels,
    )


def _chooses_anew(saved: RunRecord, settings: Settings) -> bool:
    return Change.SELECTION in changes_since(saved, settings) or "labels" in changed_settings(saved, settings)


def begin(settings: Settings, data: StoredData, held_out: Collection[str], ranks: int) -> RunRecord:
    return RunRecord(settings=_as_stored(settings), ranks=ranks, data=data, held_out=sorted(held_out))


def heard_before(saved: RunRecord, carried: Carried, settings: Settings) -> set[str]:
    """The names of the items that go on with whatever the run heard in them, be it nothing."""
    return set() if Change.LABELS in changes_since(saved, settings) else carried.unchanged | carried.reread


def resumed(
    saved: RunRecord,
    fresh: RunRecord,
    carried: Carried,
    added: Added,
    settings: Settings,
    watch: Watch,
    *,
    accepts: bool,
) -> RunRecord:
    """The record to continue with. If nothing has changed, it equals the saved one.

    `fresh` is how a new run would `begin` now.
    """
    kept = {"progress": saved.progress, "history": saved.history, "model": saved.model, "parts": saved.parts}
    record = fresh.model_copy(update=kept).model_copy(deep=True)
    progress = record.progress
    if not saved.settings:
        progress.epoch = settings.completed_epochs or 0
        record.history.unknown_past = True
        return record
    if settings.completed_epochs not in (None, progress.epoch, saved.settings.get("completed_epochs")):
        progress.epoch = settings.completed_epochs or 0  # the caller's count
        progress.offset = 0
        progress.passes = 0
    refuse_fixed(type(settings), sorted(changed_settings(saved, settings)))
    changes = changes_since(saved, settings)

    if Change.PRECISION not in changes:
        record.dtypes = saved.dtypes
    other_uses = [item.name for item in carried.other_uses if _asks_for_another_split(item, saved)]
    data = carried.changes + [f"the `use` of {name} has changed" for name in other_uses]
    if data:
        _accept_or_refuse(data, accepts or _chooses_anew(saved, settings), watch)
    else:
        record.fitted = saved.fitted
    heard = heard_before(saved, carried, settings)
    record.timings = {name: timing for name, timing in saved.timings.items() if name in heard}
    # The split stays, so that the measure is never of songs that it has already trained on.
    if Change.HOLDOUT not in changes and not other_uses:
        record.held_out = _with_versions(added.held_out.union(saved.held_out), carried.items)
    _check_split(saved, record, watch)
    if data or record.held_out != saved.held_out:
        progress.offset = 0
    if data or carried.reread or changes or record.ranks != saved.ranks:
        progress.passes = 0  # the part-done step was of other passes, and is made again
    reread_held_out = carried.reread.intersection(record.held_out)
    if reread_held_out:
        watch.warn("What is held out has other labels now, so its history and " + action("best") + " start afresh.")
    if data or reread_held_out or changes & REMEASURED:
        record.history.forget_measurements()
    if added.names and progress.step:  # It is then judged by what it adds to the weights that it has now.
        record.history.added = added.names
    if data or changes & {*REMEASURED, Change.PREVIEWS}:
        record.history.forget_previews()

    finished = progress.step >= saved.progress.total_steps > 0
    gets_more_hours = finished and settings.resume_from and settings.hours
    if Change.LENGTH in changes or (gets_more_hours and saved.settings["out"] != str(settings.out)):
        progress.hours_start = progress.seconds
        progress.total_steps = 0
        if finished:  # its schedule has run down to nothing, so the extension gets one of its own
            progress.schedule_start = progress.step
    return record


def _asks_for_another_split(item: Item, saved: RunRecord) -> bool:
    return item.use == "no" or (item.use == "held out") != (item.name in saved.held_out)


def _accept_or_refuse(changes: Sequence[str], accepted: bool, watch: Watch) -> None:
    named = ", ".join(changes[:3]) + (f" and {len(changes) - 3} more" if len(changes) > 3 else "")
    if not accepted:
        problem = f"The data differs from when this run was saved ({named})"
        remedy = "put it back, or continue into a new folder with " + setting("accept_changed_data", True)
        raise SettingsError(problem + "; " + remedy + ".", "data", retry={"accept_changed_data": True})
    watch.warn(f"The data differs from when this run was saved: {named}.")


def _with_versions(names: Collection[str], items: Sequence[Item]) -> list[str]:
    """Nothing, if that would be all of them."""
    groups = {item.group for item in items if item.name in names}
    versions = sorted(item.name for item in items if item.group in groups)
    return versions if len(versions) < len(items) else []


def _check_split(saved: RunRecord, record: RunRecord, watch: Watch) -> None:
    """It warns at every start, so that the last report has it."""
    if any(record.history.uses.get(name) for name in record.held_out):
        watch.warn("Some of what is now held out was trained on before, so the measured gain will flatter this run.")
    # An item that was trained on and has since gone or changed may be back, under a name that is newly held out.
    before = saved.data.digests
    now = record.data.digests
    newly_held_out = {now[name] for name in record.held_out} - {before[name] for name in saved.held_out}
    if newly_held_out and any(name not in now or now[name] != before.get(name) for name in saved.history.uses):
        record.history.unknown_past = True


def record_settings(run: RunFolder, settings: Settings) -> None:
    """Keep what was changed in place. Call it once nothing refuses that, so that a mistake leaves no trace."""
    if run.settings_file.exists():
        stored = run.read_settings()
        record_places(run, stored.model_copy(update=changed_in_place(stored, settings)))


def record_places(run: RunFolder, settings: Settings) -> None:
    """Keep the new place of a model too. Call it once that has proved to be the same model."""
    if run.settings_file.exists() and run.read_settings() != settings:
        run.write_settings(settings)


def check_model(record: RunRecord, fingerprint: str, settings: Settings) -> None:
    if record.model not in ("", fingerprint):
        message = f"The base model {settings.model} differs from the one that this run began on; put that one back."
        raise SettingsError(message, "model")
