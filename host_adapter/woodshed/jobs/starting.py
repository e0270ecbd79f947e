"""Starting, finding and continuing jobs. Whatever can be refused is refused before anything is created."""

import json
import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, Unpack

from woodshed_schemas.display.flags import as_flags
from woodshed_schemas.errors import SettingsError, WoodshedError, why_unwritten
from woodshed_schemas.events import PREFIX
from woodshed_schemas.files import read_text, remove_created
from woodshed_schemas.messages import setting
from woodshed_schemas.runs.folder import AFTER_EPOCH, FINAL_STATES, SPENT, Refusal, RunFolder, Status
from woodshed_schemas.runs.places import found_elsewhere
from woodshed_schemas.runs.remedies import ResumeRefused
from woodshed_schemas.runs.resolve import HubFiles, check_inside, check_output, continuation, resolve_settings
from woodshed_schemas.settings import Settings
from woodshed_schemas.settings.changes import changed_in_place

from ..guard.config import ALREADY_RUNNING, GuardConfig, Timeouts
from .apart import detaching_warning
from .commands import CommandStopped, hub_lister, with_hub_adapters
from .connection import Connection
from .guard_connection import GuardConnection
from .job import Job
from .keywords import Place
from .launch import guard_environment, trainer_argv, trainer_environment
from .options import Cancel, HostOptions, JobKeywords, OnEvent, check_callback, options_of, split_options
from .readiness import LibrariesMissing, require_libraries
from .refusals import remedy_of
from .result import Result
from .status import Run, run_folder, status

_CANCEL_SECONDS = 0.1  # how soon a call that waits for a job sees its `cancel`


class Resuming(NamedTuple):
    """What a resume was given, which its guard records if the trainer refuses it."""

    run: RunFolder
    changes: dict[str, Any]


def start(
    *, out: Place | None = None, config: Place | None = None, cancel: Cancel = None, **keywords: Unpack[JobKeywords]
) -> Job:
    """Start training, and return once the trainer's process exists. Other keywords are the flags' names.

    detach: keep running when this process ends, for a later `attach`.
    python: another interpreter for the trainer.
    output_root: `out` must lie within this folder, and a relative one is taken from it.
    on_event: called with each event, on a thread of its own. If it raises, the job stops and `wait` raises that.
    grace: the least time, in seconds, that a stop is given before it is forced.
    silence_warning, silence_limit: seconds with no sign of life before a warning, and before failure.
    env: more environment variables for the trainer.
    config: a TOML or JSON file of settings, which keywords override.
    cancel: ends this call with CommandStopped while it asks the hub about a model. It does not stop the job.
    """
    options, settings = split_options({**keywords, "out": out})
    host = HostOptions.checked(**options)
    values = with_hub_adapters(host.values(config, settings), host.python, cancel=cancel)
    return _begin(host, resolve_settings(values, hub_lister(host.python, cancel)))


def train(
    *, out: Place | None = None, config: Place | None = None, cancel: Cancel = None, **keywords: Unpack[JobKeywords]
) -> Result:
    """Start and wait. Ctrl-C stops the job, a second one forces it, and the interrupt is raised once it is gone.

    Setting `cancel` stops it too, and the result then says `stopped`.
    """
    with start(out=out, config=config, cancel=cancel, **keywords) as job:
        if _cancelled_first(job, cancel):
            job.stop()
        return job.wait()


def _cancelled_first(job: Job, cancel: Cancel) -> bool:
    """Wait for the job's end or for `cancel`. With none, there is no need to."""
    while cancel and job.state not in FINAL_STATES:
        if cancel.wait(_CANCEL_SECONDS):
            return True
    return False


def attach(run: Run, *, on_event: OnEvent | None = None) -> Job:
    """The latest job in a run folder, whoever started it, running or ended. This process's end does not stop it."""
    folder = run_folder(run)
    check_callback(on_event)
    adjust = partial(_adjust_attached, on_event)
    return Job(Connection(folder, status(folder)), owned=False, on_event=on_event, adjust=adjust)


def resume(
    run: Run,
    *,
    out: Place | None = None,
    config: Place | None = None,
    cancel: Cancel = None,
    **keywords: Unpack[JobKeywords],
) -> Job:
    """Wake a paused run, or restart one that stopped, failed or was interrupted. Takes `start`'s keywords.

    `memory`, `device`, `threads`, `cache` and the place of whatever has moved may change in place. Other changes, or
    more steps for a finished run, go to a new folder named by `out`. A refusal ends with a call that works.
    """
    folder = run_folder(run)
    options, changes = split_options({**keywords} if out is None else {**keywords, "out": out})
    host = None
    try:
        host = HostOptions.checked(**options)
        changes = with_hub_adapters(host.values(config, changes), host.python, cancel=cancel)
        return _resume(folder, host, options.keys(), changes, hub_lister(host.python, cancel))
    except LibrariesMissing:
        raise
    except SettingsError as error:
        at_fault = {name: value for name, value in {**options, "config": config}.items() if name == error.argument}
        refusal = Refusal(argument=error.argument, run=str(folder.path), changes=changes | at_fault)
        remedy = remedy_of(refusal, host.root, host.python) if host else remedy_of(refusal)
        if remedy:
            raise ResumeRefused(str(error), error.argument, remedy) from None
        raise


def _resume(
    folder: RunFolder, host: HostOptions, options: Iterable[str], changes: dict[str, Any], hub_files: HubFiles
) -> Job:
    seen, now = _status_and_its_text(folder)
    state = now.state
    settings = continuation(folder, changes, hub_files) if changes or state in FINAL_STATES else None
    in_place = settings is None or settings.out == folder.path
    if in_place:
        check_inside(folder.path, host.root, "run")
    # The trainer gets these as flags, and stores them once it has accepted them.
    moved: dict[str, Any] = {}
    if settings and in_place:
        stored = folder.read_settings()
        moved = changed_in_place(stored, settings) | found_elsewhere(stored, settings)
    if state == "paused" and in_place:
        for name in moved:
            raise _only_paused(folder, name)
        _refuse_other_options(folder, now, {name: getattr(host, name) for name in options})
        job = attach(folder, on_event=host.on_event)
        job.resume()
        return job
    if settings is None or state not in FINAL_STATES:
        raise SettingsError(ALREADY_RUNNING.format(folder.path), "run")
    # As they were checked, so that a path among them means the same from any directory.
    checked = settings.model_dump(include={name for name, value in changes.items() if value is not None})
    resuming = Resuming(folder, json.loads(json.dumps(checked, default=str)))
    if not in_place:
        return _begin(host, settings, resuming)
    if state == "done" and not folder.lacks_results():
        raise SettingsError(
            f"{folder.path} is finished; to train it further, give more steps and a new folder with "
            + setting("out")
            + ".",
            "out",
        )
    require_libraries(host.python, host.env)
    return _launch(host, folder, [], seen, resuming, as_flags(moved))


def _only_paused(run: RunFolder, name: str) -> SettingsError:
    return SettingsError(f"{run.path} is only paused, so its {name} can't change; stop it, then resume it.", name)


def _status_and_its_text(run: RunFolder) -> tuple[str, Status]:
    """The guard compares the text, to learn whether another start came in between."""
    before = read_text(run.status_file)
    now = status(run)
    if now.state in FINAL_STATES and (after := read_text(run.status_file)) != before:  # it ended as we looked
        return after, status(run)
    return before, now


def _refuse_other_options(run: RunFolder, now: Status, asked: dict[str, Any]) -> None:
    """Waking a job leaves its guard as it is, so an option that differs from the job's own would be dropped."""
    own = HostOptions.checked(**options_of(now) or {})
    for name in sorted(asked.keys() - {"on_event", "output_root"}):
        if asked[name] != getattr(own, name) and (name != "detach" or (asked[name] and now.guard_pid)):
            raise _only_paused(run, name)


def _adjust_attached(on_event: OnEvent | None, job: Job, out: Place, changes: dict[str, Any], cancel: Cancel) -> Job:
    """The new job gets the options of the old, which only its guard knows."""
    now = job.status
    options = options_of(now)
    if options is None:
        for name in now.host_options:
            if changes.get(name) is None:
                message = f"That job was started with its own {name}, which ended with it; give {name} again."
                raise SettingsError(message, name)
    return _adjust({**(options or {}), "detach": True, "on_event": on_event}, job, out, changes, cancel)


def _adjust(inherited: dict[str, Any], job: Job, out: Place, keywords: dict[str, Any], cancel: Cancel) -> Job:
    options, changes = split_options(keywords)
    host = HostOptions.checked(**inherited | options)
    values = host.values(None, {**changes, "out": out})
    hub_files = hub_lister(host.python, cancel)
    # Checked now as well as afterwards, because a mistake must not cost the run.
    settings = continuation(job.run, values, hub_files)
    now = job.status
    check_output(settings.out if out else None, host.root)
    under_way = now.state not in FINAL_STATES
    if under_way and values.get("steps") and (settings.steps or 0) <= now.global_step:
        raise SettingsError(f"That run has already done {now.global_step} steps; give a greater total.", "steps")
    require_libraries(host.python, host.env)
    job.stop(after_epoch=True)
    if _cancelled_first(job, cancel):
        raise CommandStopped(f"The settings were not changed; {job.run.path} still stops after this epoch.")
    result = job.wait()
    if under_way and result.state not in ("done", "stopped"):
        raise WoodshedError(f"The settings were not changed, because the run ended first: {result.error}")
    if under_way and result.state == "stopped" and AFTER_EPOCH not in read_text(job.run.stop_file):
        raise WoodshedError(f"The settings were not changed, because {job.run.path} was stopped; resume it with them.")
    for name, done in (("steps", result.global_step), ("epochs", result.completed_epochs)):
        if under_way and values.get(name) and getattr(settings, name) <= done:
            raise SettingsError(
                f"The settings were not changed, because {job.run.path} had done {done} {name} "
                "when it saved; resume it with a greater total.",
                name,
            )
    return _begin(host, continuation(job.run, values, hub_files))


def _begin(host: HostOptions, settings: Settings, resuming: Resuming | None = None) -> Job:
    run = RunFolder(check_output(settings.out, host.root))
    require_libraries(host.python, host.env)
    created = [str(path) for path in (run.path, *run.path.parents) if not os.path.lexists(path)]
    try:
        run.claim(settings)
    except OSError as error:  # the folder was made, but its settings could not be written
        remove_created(created)
        raise SettingsError(f"{run.path} can't be written to {why_unwritten(error, 'choose another')}", "out") from None
    return _launch(host, run, created, "", resuming)


def _launch(
    host: HostOptions,
    run: RunFolder,
    created: list[str],
    seen_status: str,
    resuming: Resuming | None,
    flags: Sequence[str] = (),
) -> Job:
    names = ("status_file", "events_file", "log_file", "stop_file", "lock_file", "adapter")
    guard_config = GuardConfig(
        argv=[*trainer_argv(host.python), "--spec", str(run.settings_file), "--supervised", *flags],
        environment={**trainer_environment(host.python), **host.env},
        timeouts=Timeouts(host.grace, host.silence_warning, host.silence_limit),
        host_pid=os.getpid(),
        detach=host.detach,
        warning=detaching_warning() if host.detach else None,
        option_names=host.unrecorded(),
        created=created,
        seen_status=seen_status,
        run=str(run.path),
        prefix=PREFIX,
        after_epoch=AFTER_EPOCH,
        spent=SPENT,
        resumed=str(resuming.run.path) if resuming else None,
        changes=resuming.changes if resuming else None,
        **{name: str(getattr(run, name)) for name in names},
    )
    try:
        connection = GuardConnection(run, guard_config, guard_environment() | host.for_guard())
        try:
            connection.await_launch()
        except KeyboardInterrupt:  # the caller will get no handle, so the job must not run on
            connection.await_launch()
            Job(connection, owned=True, on_event=None, adjust=partial(_adjust, host.given())).close()
            raise
    except WoodshedError as error:
        if getattr(error, "argument", None) != "run":  # unless another job has the folder by now
            remove_created(created)
        raise
    return Job(connection, owned=not host.detach, on_event=host.on_event, adjust=partial(_adjust, host.given()))
