"""`pack` and `unpack`: a run in one file, with its labels and encodings and without its recordings."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from woodshed_schemas.errors import SettingsError, WoodshedError, why_unwritten
from woodshed_schemas.files import check_unused, new_output, write_text
from woodshed_schemas.messages import packed, setting
from woodshed_schemas.protocol.disk import PackedRun, UnpackedRun
from woodshed_schemas.runs.folder import RunFolder, Status, settings_text, stored_values
from woodshed_schemas.runs.packed import MANIFEST, Gathered, Manifest, is_pack, read_manifest
from woodshed_schemas.runs.places import is_absent, machine_limits, refuse_missing
from woodshed_schemas.runs.resolve import check_output, continuation, resolve_settings
from woodshed_schemas.runs.sizes import files_in
from woodshed_schemas.scratch import SCRATCH
from woodshed_schemas.settings import FAMILIES, Settings, validated
from woodshed_schemas.settings.paths import model_settings

from . import archive
from .commands import CommandStopped, OnEvent, ask, hub_lister, with_hub_adapters
from .idle import held_idle
from .keywords import Place, Recipe
from .launch import checked_path
from .options import Cancel
from .overview import is_run
from .status import recorded

# They tell of processes and folders on the machine that is being left.
_LOCAL_STATUS = {"pid", "pid_created", "guard_pid", "guard_created", "folder_inode", "host_options", "refusal"}
_WANDB_ID = "wandb/run-id"  # the rest of that folder is W&B's own cache, with links that lead out of the run


def pack(
    run: Place,
    *,
    out: Place,
    data: Place | None = None,
    python: Place | None = None,
    on_event: OnEvent = None,
    cancel: Cancel = None,
    **settings: Unpack[Recipe],
) -> PackedRun:
    """Write a stopped or finished run into the zip file `out`. What is not yet encoded is encoded first.

    `run` may also be a folder of songs or pictures, which with `settings` plans a run that is to begin elsewhere.
    A run that exists takes only what may change in place, such as its `data`'s new place.
    """
    source = _absolute(run, "run")
    file = _absolute(out, "out")
    check_unused(file)
    check = partial(_check, "pack", cancel)
    gather = partial(ask, "gather", answer=Gathered, python=python, on_event=on_event, cancel=cancel)
    given: dict[str, Any] = {name: value for name, value in {**settings, "data": data}.items() if value is not None}
    if not is_run(source):
        if not source.exists() or data:
            remedy = "check the path, or for a run that is only planned, give its songs or pictures and its settings"
            raise SettingsError(f"{source} is not a run folder; {remedy}.", "run")
        values = with_hub_adapters(given | {"data": source}, python, on_event, cancel)
        planned = resolve_settings(values, hub_lister(python, cancel))
        gathered = gather(planned.model_dump())
        return _write(file, {"events.jsonl": ""}, planned, Status(state="stopped"), gathered, check)

    folder = RunFolder(source)
    with held_idle(folder) as now:
        stored = folder.read_settings()
        if is_pack(stored.data) and not given:
            gathered = _as_it_came(stored.data)
        elif folder.is_tidied or (now.state == "done" and is_absent(stored.data) and not data):
            gathered = Gathered(manifest=Manifest())  # it still plays and exports
        else:
            stored = _in_place(folder, given, python, cancel)
            gathered = _as_it_came(stored.data) if is_pack(stored.data) else gather(stored.model_dump())
        answer = _write(file, {"events.jsonl": ""} | _own_files(folder), stored, now, gathered, check)
    others = [path.name for path in folder.path.iterdir() if not archive.is_part_of_run(path.name)]
    answer.left_out = sorted(name for name in others if not name.startswith(".") and name not in ("stop", file.name))
    return answer


def unpack(file: Place, *, out: Place, cancel: Cancel = None) -> UnpackedRun:
    """Make the run folder `out` from a packed run, ready to resume or to play."""
    source = _absolute(file, "file")
    run = RunFolder(check_output(_absolute(out, "out")))
    with _writing(run.path), new_output(run.path, folder=True) as scratch:
        archive.extract(source, scratch, partial(_check, "unpack", cancel))
        arrived = RunFolder(scratch)
        before = _packed_settings(arrived, source)
        settings = _for_this_machine(before, arrived, run)
        arrived.write_settings(settings)
        now = recorded(arrived) or Status(state="stopped")
        write_text(arrived.status_file, _status_text(now))
    answer = UnpackedRun(
        path=run.path, step=now.global_step, finished=now.state == "done", left_behind=machine_limits(before)
    )
    try:
        refuse_missing(run, settings, {})
    except SettingsError as error:
        answer.warnings.append(str(error))
    return answer


def _absolute(path: Place, argument: str) -> Path:
    text = checked_path(path, argument)
    if not text.strip():
        raise SettingsError(f"The {argument} is empty; give a path.", argument)
    return Path(os.path.abspath(text))


def _check(command: str, cancel: Cancel) -> None:
    if cancel and cancel.is_set():
        raise CommandStopped.before(command)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WoodshedError(f"{path} can't be written {why_unwritten(error)}") from error


def _in_place(run: RunFolder, given: Mapping[str, Any], python: Place | None, cancel: Cancel) -> Settings:
    try:
        return continuation(run, given, hub_lister(python, cancel))
    except SettingsError as error:
        if error.argument != "out":
            raise
        remedy = "pack it as it is, and change that when you resume it, into a new folder with " + setting("out")
        raise SettingsError("Packing does not change how a run trains; " + remedy + ".", "run") from None


def _named_files(folder: Path, top: Path) -> dict[str, Path]:
    """A link is refused, since it may lead to anything, a recording included."""
    files = {}
    for path in files_in(folder):
        if path.is_symlink():
            raise SettingsError(f"{path} is a link, which is not packed; remove it, or put a copy there.", "run")
        name = path.relative_to(top).as_posix()
        if SCRATCH not in name:
            files[name] = path
    return files


def _own_files(run: RunFolder) -> dict[str, Path | str]:
    files: dict[str, Path | str] = {}
    for path in sorted(run.path.iterdir()):
        if archive.is_part_of_run(path.name) and path.name not in (archive.PACKED, "wandb"):
            files |= _named_files(path, run.path)
    if (run.path / _WANDB_ID).is_file():
        files[_WANDB_ID] = run.path / _WANDB_ID
    return files


def _as_it_came(folder: Path) -> Gathered:
    files = {name: str(path) for name, path in _named_files(folder, folder).items()}
    return Gathered(manifest=read_manifest(folder), files=files)


def _status_text(now: Status) -> str:
    fields = now.model_dump(mode="json", exclude=_LOCAL_STATUS)
    return json.dumps(packed(fields, now.model_copy(update={"refusal": None})))


def _write(
    file: Path,
    own: Mapping[str, Path | str],
    settings: Settings,
    now: Status,
    gathered: Gathered,
    check: archive.Check,
) -> PackedRun:
    manifest = gathered.manifest
    models = {name: getattr(settings, name) for name in model_settings(type(settings))}
    manifest.models = manifest.models or {name: model for name, model in models.items() if model}
    members = {
        **own,
        **{f"{archive.PACKED}/{name}": Path(place) for name, place in gathered.files.items()},
        f"{archive.PACKED}/{MANIFEST}": json.dumps(packed(manifest.model_dump(), manifest), default=str),
        "settings.json": settings_text(settings),
        "status.json": _status_text(now),
    }
    with _writing(file), new_output(file) as scratch:
        archive.write(scratch, members, check)
    return PackedRun(path=file, bytes=file.stat().st_size, step=now.global_step, items=len(manifest.inspection.items))


def _packed_settings(arrived: RunFolder, source: Path) -> Settings:
    """Not by `read_settings`, which would look for the run's files around the scratch folder."""
    try:
        values = stored_values(json.loads(arrived.settings_file.read_bytes()), source)
        kind = FAMILIES[values["family"]]
    except SettingsError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise SettingsError(f"The settings in {source} are damaged; pack the run again.", "file") from None
    return validated(kind, values)


def _for_this_machine(before: Settings, arrived: RunFolder, run: RunFolder) -> Settings:
    """The settings for this machine: without the other's limits, and with what was packed in place of the files."""
    kind = type(before)
    manifest = read_manifest(arrived.path / archive.PACKED)
    folder = run.path / archive.PACKED
    changes: dict[str, Any] = {name: kind.model_fields[name].default for name in machine_limits(before)}
    changes |= {"out": run.path, "data": folder}
    for name in model_settings(kind):  # a run that has come home finds its models where it left them
        first = manifest.models.get(name)
        if first and is_absent(getattr(before, name)) and not is_absent(first):
            changes[name] = first
    if not arrived.has_saved():
        starts = manifest.starts.keys() & {"init_adapter", "resume_from"} & kind.model_fields.keys()
        changes |= {name: folder / manifest.starts[name] for name in starts}
    return before.model_copy(update=changes)
