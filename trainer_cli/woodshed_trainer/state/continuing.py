"""Deciding what a checkpoint means under the present data, model and settings."""

import hashlib
import json
import os
from collections.abc import Collection, Container, Sequence
from pathlib import Path
from typing import Any

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import refuse_fixed
from woodshed_schemas.settings import Settings
from woodshed_schemas.settings.changes import REMEASURED, Change, change_of, settings_with

from ..runtime.watch import Watch
from .checkpoints import RunRecord, Standing

_LABELS = ("prompt", "lyrics", "bpm", "keyscale", "timesignature", "language", "instrumental")


def _as_stored(settings: Settings) -> dict[str, Any]:
    return json.loads(json.dumps(settings.model_dump(), default=str))


def labels_digest(item: Item) -> str:
    times = [(line.start, line.end) for line in item.lines or ()]  # nothing, in a run from before lyrics had any
    return hashlib.sha256(json.dumps([getattr(item, name) for name in _LABELS] + times).encode()).hexdigest()[:16]


def changed_settings(record: RunRecord, settings: Settings) -> set[str]:
    """Those of the recipe: where things lie, and on what machine, is no part of it."""
    differing = {name for name, value in _as_stored(settings).items() if record.settings.get(name, value) != value}
    if "labels" in differing and _has_moved(record.settings["labels"], getattr(settings, "labels", None)):
        differing.remove("labels")  # what it holds is compared instead
    return differing - set(settings_with(type(settings), Change.IN_PLACE, Change.ORIGIN))


def _has_moved(before: str | None, now: Path | None) -> bool:
    return bool(before and now and not os.path.exists(before))


def changes_since(record: RunRecord, settings: Settings) -> set[Change]:
    changes = {change_of(type(settings), name) for name in changed_settings(record, settings)}
    if record.arithmetic and record.arithmetic.int8 and settings.strategy == "fsdp":  # int8 weights can't be sharded
        changes.add(Change.PRECISION)
    return changes


def reads_labels_afresh(saved: RunRecord, settings: Settings, *, later: bool) -> bool:
    asked = changes_since(saved, settings) & {Change.LABELS, Change.SELECTION}
    return bool(asked) or (settings.accept_changed_data and not later)


def kept_files(saved: RunRecord, settings: Settings, *, later: bool) -> Collection[str]:
    """The files that a run goes on with, although a new run might leave them out."""
    chosen_anew = Change.SELECTION in changes_since(saved, settings) or (settings.accept_changed_data and not later)
    return () if chosen_anew else saved.items.keys()


def _standing(item: Item) -> Standing:
    return Standing(group=item.group, version_of=item.version_of, looks_like=item.looks_like, use=item.use)


def restore_versions(items: Sequence[Item], saved: RunRecord, settings: Settings) -> None:
    """The same files stay the same songs, even if a project's file was since put beside them, or guessing improves."""
    same_files = {item.name: item.digest for item in items} == {name: own[0] for name, own in saved.items.items()}
    if saved.standings is None or not same_files or Change.SELECTION in changes_since(saved, settings):
        return
    standings = [saved.standings.get(item.name) or Standing(group=item.digest) for item in items]
    if all(standing.use == item.use for standing, item in zip(standings, items, strict=True)):
        for standing, item in zip(standings, items, strict=True):
            item.group = standing.group
            item.version_of = standing.version_of
            item.looks_like = standing.looks_like


def _other_uses(saved: RunRecord, fresh: RunRecord) -> list[str]:
    """The items whose `use` label now asks for another split."""
    before, now = ({name: one.use for name, one in (record.standings or {}).items()} for record in (saved, fresh))
    return [
        name
        for name in fresh.items
        if before.get(name) != now.get(name) and (now.get(name) == "held out") != (name in saved.held_out)
    ]


def _data_changes(
    before: dict[str, tuple[str, str]], now: dict[str, tuple[str, str]], relabelled: Container[str]
) -> list[str]:
    changes = [f"{name} is gone" for name in sorted(before.keys() - now.keys())]
    changes += [f"{name} is new" for name in sorted(now.keys() - before.keys())]
    for name in sorted(before.keys() & now.keys()):
        if before[name][0] != now[name][0]:
            changes.append(f"{name} has changed")
        elif before[name][1] != now[name][1] and name not in relabelled:
            changes.append(f"the labels of {name} have changed")
    return changes


def begin(settings: Settings, items: Sequence[Item], held_out: Collection[str], ranks: int) -> RunRecord:
    digests = {item.name: (item.digest, labels_digest(item)) for item in items}
    record = RunRecord(settings=_as_stored(settings), ranks=ranks, items=digests, held_out=sorted(held_out))
    record.guesses_parts = False
    if settings.scan_version > 1:
        record.standings = {item.name: own for item in items if (own := _standing(item)) != Standing(group=item.digest)}
    return record


def settled_items(saved: RunRecord, now: RunRecord, settings: Settings) -> set[str]:
    """The names of those that go on with whatever the run heard in them, be it nothing."""
    if Change.LABELS in changes_since(saved, settings):
        return set()
    return {name for name, digests in saved.items.items() if now.items.get(name) == digests}


def resumed(
    saved: RunRecord,
    fresh: RunRecord,
    settings: Settings,
    watch: Watch,
    *,
    later: bool = False,
    reread: Collection[str] = (),
) -> RunRecord:
    """The record to continue with. If nothing has changed, it equals the saved one.

    `fresh` is how a new run would `begin` now. `later` is whether this run has saved by itself, since taking
    over from another. The labels of `reread` differ although their files don't.
    """
    carried = {"progress": saved.progress, "history": saved.history, "model": saved.model}
    record = fresh.model_copy(update=carried).model_copy(deep=True)
    record.guesses_parts = saved.guesses_parts
    progress = record.progress
    if not saved.settings:
        progress.epoch = settings.completed_epochs or 0
        record.history.unknown_past = True
        return record
    if settings.completed_epochs not in (None, progress.epoch, saved.settings.get("completed_epochs")):
        progress.epoch = settings.completed_epochs or 0  # the caller's count
        progress.offset = 0
        progress.rounds = 0
    refuse_fixed(type(settings), sorted(changed_settings(saved, settings)))
    changes = changes_since(saved, settings)

    if Change.PRECISION not in changes:
        record.arithmetic = saved.arithmetic
    relabelled = record.items if changes & {Change.LABELS, Change.SELECTION} else reread
    other_uses = _other_uses(saved, record)
    data = _data_changes(saved.items, record.items, relabelled)
    data += [f"the `use` of {name} has changed" for name in other_uses]
    if data:
        chosen_anew = Change.SELECTION in changes or "labels" in changed_settings(saved, settings)
        listed = ", ".join(data[:3]) + (f" and {len(data) - 3} more" if len(data) > 3 else "")
        if not chosen_anew and (later or not settings.accept_changed_data):
            raise SettingsError(
                f"The data differs from when this run was saved ({listed}); put it back, or continue into a new "
                "folder with accept_changed_data.",
                "data",
                retry={"accept_changed_data": True},
            )
        watch.warn(f"The data differs from when this run was saved: {listed}.")
    else:
        record.fitted = saved.fitted
    settled = settled_items(saved, record, settings)
    record.timings = {name: timing for name, timing in saved.timings.items() if name in settled}
    # Or the measure would be of songs that it has already trained on.
    if Change.HOLDOUT not in changes and not other_uses:
        record.held_out = _with_versions([name for name in saved.held_out if name in record.items], record)
        if len(record.held_out) == len(record.items):
            record.held_out = []
    if any(record.history.uses.get(name) for name in record.held_out):  # at every start, so the last report has it
        watch.warn("Some of what is now held out was trained on before, so the measured gain will flatter this run.")
    if _may_hold_out_what_it_lost(saved, record):
        record.history.unknown_past = True
    if data or record.held_out != saved.held_out:
        progress.offset = 0
    if data or reread or changes or record.ranks != saved.ranks:
        progress.rounds = 0  # the part-done step was of other passes, and is made again
    reread_held_out = any(name in reread for name in record.held_out)
    if reread_held_out:
        watch.warn("What is held out has other labels now, so the held-out history and best/ start afresh.")
    if data or reread_held_out or changes & REMEASURED:
        record.history.forget_measurements()
    if data or changes & {*REMEASURED, Change.PREVIEWS}:
        record.history.forget_previews()

    finished = progress.step >= saved.progress.total_steps > 0
    if Change.LENGTH in changes or (
        finished and settings.resume_from and settings.hours and saved.settings["out"] != str(settings.out)
    ):
        progress.hours_start = progress.seconds
        progress.total_steps = 0
        if finished:  # its schedule has run down to nothing, so the extension gets one of its own
            progress.schedule_start = progress.step
    return record


def _may_hold_out_what_it_lost(saved: RunRecord, record: RunRecord) -> bool:
    """An item that was trained on and has since gone or changed may be back, under a name that is newly held out."""
    before = {name: own[0] for name, own in saved.items.items()}
    now = {name: own[0] for name, own in record.items.items()}
    newly_held_out = {now[name] for name in record.held_out} - {before[name] for name in saved.held_out}
    lost = any(name not in now or now[name] != before.get(name) for name in saved.history.uses)
    return bool(newly_held_out) and lost


def _with_versions(names: Sequence[str], record: RunRecord) -> list[str]:
    if record.standings is None:
        return list(names)
    group_of = {name: own[0] for name, own in record.items.items()}
    group_of |= {name: standing.group for name, standing in record.standings.items()}
    groups = {group_of[name] for name in names}
    return sorted(name for name, group in group_of.items() if group in groups)


def record_settings(run: RunFolder, settings: Settings) -> None:
    """Keep what was changed in place. Call it once nothing refuses that, so that a mistake leaves no trace."""
    if run.settings_file.exists() and run.read_settings() != settings:
        run.write_settings(settings)


def check_model(record: RunRecord, fingerprint: str, settings: Settings) -> None:
    if record.model not in ("", fingerprint):
        message = f"The base model {settings.model} differs from the one that this run began on; put that one back."
        if Path(settings.model).is_file():
            message += (
                " Its other parts are looked for around it at every start, so also move away any VAE or text encoder "
                "that was added there since."
            )
        raise SettingsError(message, "model")
    record.model = fingerprint
