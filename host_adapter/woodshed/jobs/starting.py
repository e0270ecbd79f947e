"""Starting, finding and continuing jobs. Whatever can be refused is refused before anything is created."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.events import PREFIX
from woodshed_schemas.files import read_text, remove_created
from woodshed_schemas.inputs.flags import with_file
from woodshed_schemas.inputs.resolve import check_output, continuation, resolve_settings
from woodshed_schemas.run import AFTER_EPOCH, FINAL_STATES, SPENT, RunFolder
from woodshed_schemas.settings import Settings

from ..guard.config import ALREADY_RUNNING, GuardConfig, Timeouts
from .connection import Connection, GuardConnection
from .job import Job, OnEvent
from .launch import Interpreter, hub_files, trainer_argv, trainer_environment
from .result import Result
from .status import Run, run_folder, status

Place = str | os.PathLike[str] | None


def start(
    *,
    detach: bool = False,
    python: Interpreter = None,
    output_root: Place = None,
    on_event: OnEvent | None = None,
    grace: float = Timeouts.grace,
    silence_warning: float = Timeouts.silence_warning,
    silence_limit: float | None = None,
    env: Mapping[str, str] | None = None,
    config: Place = None,
    **settings: Any,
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
    """
    host = HostOptions(detach, python, output_root, on_event, grace, silence_warning, silence_limit, env)
    return host.begin(resolve_settings(host.values(config, settings), hub_files))


def train(**keywords: Any) -> Result:
    """Start and wait. Ctrl-C stops the job, a second one forces it, and the interrupt is raised once it is gone."""
    with start(**keywords) as job:
        return job.wait()


def attach(run: Run, *, on_event: OnEvent | None = None) -> Job:
    """The latest job in a run folder, whoever started it, running or ended. This process's end does not stop it."""
    folder = run_folder(run)
    options = HostOptions(detach=True, on_event=on_event)
    return Job(Connection(folder, status(folder)), owned=False, on_event=on_event, adjust=partial(_adjust, options))


def resume(run: Run, *, config: Place = None, **keywords: Any) -> Job:
    """Wake a paused run, or restart one that stopped, failed or was interrupted. Takes `start`'s keywords.

    Changed settings, or more steps for a finished run, go to a new folder named by `out`.
    """
    folder = run_folder(run)
    host = HostOptions(
        **{name: keywords.pop(name) for name in keywords.keys() & HostOptions.__dataclass_fields__.keys()}
    )
    changes = host.values(config, keywords)
    seen = read_text(folder.status_file)
    state = status(folder).state
    settings = continuation(folder, changes, hub_files) if changes or state in FINAL_STATES else None
    in_place = settings is None or settings.out == folder.path
    if state == "paused" and in_place:
        job = attach(folder, on_event=host.on_event)
        job.resume()
        return job
    if settings is None or state not in FINAL_STATES:
        raise SettingsError(ALREADY_RUNNING.format(folder.path), "run")
    if not in_place:
        return host.begin(settings)
    if state == "done":
        raise SettingsError(
            f"{folder.path} is finished; to train it further, give more steps and a new folder with out.", "out"
        )
    return host.launch(folder, [], seen)


def _adjust(host: "HostOptions", job: Job, out: Place, changes: dict[str, Any]) -> Job:
    values = host.values(None, {**changes, "out": out})
    # Checked now as well as afterwards, because a mistake must not cost the run.
    settings = continuation(job.run, values, hub_files)
    now = job.status
    check_output(settings.out if out else None, host.root)
    under_way = now.state not in FINAL_STATES
    if under_way and values.get("steps") and (settings.steps or 0) <= now.global_step:
        raise SettingsError(f"That run has already done {now.global_step} steps; give a greater total.", "steps")
    job.stop(after_epoch=True)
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
    return host.begin(continuation(job.run, values, hub_files))


@dataclass(frozen=True)
class HostOptions:
    """The keywords that are the host's business, not the trainer's."""

    detach: bool = False
    python: Interpreter = None
    output_root: Place = None
    on_event: OnEvent | None = None
    grace: float = Timeouts.grace
    silence_warning: float = Timeouts.silence_warning
    silence_limit: float | None = None
    env: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        for name in ("grace", "silence_warning", "silence_limit"):
            seconds = getattr(self, name)
            usable = type(seconds) in (int, float) and 0 < seconds < math.inf
            if not usable and (name, seconds) != ("silence_limit", None):
                raise SettingsError(f"{name} can't be {seconds!r}; give a number of seconds above zero.", name)
        if self.on_event is not None and not callable(self.on_event):
            raise SettingsError("on_event should be a function that takes an event.", "on_event")
        trainer_argv(self.python)

    @property
    def root(self) -> Path | None:
        return None if self.output_root is None else run_folder(self.output_root).path

    def values(self, config: Place, settings: dict[str, Any]) -> dict[str, Any]:
        given = {name: value for name, value in settings.items() if value is not None}
        if self.root and isinstance(out := given.get("out"), str | os.PathLike) and str(out).strip():
            given["out"] = os.path.join(self.root, os.path.expanduser(out))
        return with_file(None if config is None else Path(config), given)

    def begin(self, settings: Settings) -> Job:
        run = RunFolder(check_output(settings.out, self.root))
        created = [str(path) for path in (run.path, *run.path.parents) if not os.path.lexists(path)]
        try:
            run.claim(settings)
        except OSError as error:  # the folder was made, but its settings could not be written
            remove_created(created)
            raise SettingsError(f"{run.path} can't be written to ({error.strerror}); choose another.", "out") from None
        return self.launch(run, created, "")

    def launch(self, run: RunFolder, created: list[str], seen_status: str) -> Job:
        names = ("status_file", "events_file", "log_file", "stop_file", "lock_file", "adapter")
        guard_config = GuardConfig(
            argv=[*trainer_argv(self.python), "--spec", str(run.settings_file), "--supervised"],
            environment={**trainer_environment(self.python), **(self.env or {})},
            timeouts=Timeouts(self.grace, self.silence_warning, self.silence_limit),
            host_pid=os.getpid(),
            detach=bool(self.detach),
            created=created,
            seen_status=seen_status,
            run=str(run.path),
            prefix=PREFIX,
            after_epoch=AFTER_EPOCH,
            spent=SPENT,
            **{name: str(getattr(run, name)) for name in names},
        )
        try:
            connection = GuardConnection(run, guard_config)
            try:
                connection.await_launch()
            except KeyboardInterrupt:  # the caller will get no handle, so the job must not run on
                connection.await_launch()
                Job(connection, owned=True, on_event=None, adjust=partial(_adjust, self)).close()
                raise
        except WoodshedError as error:
            if getattr(error, "argument", None) != "run":  # unless another job has the folder by now
                remove_created(created)
            raise
        return Job(connection, owned=not self.detach, on_event=self.on_event, adjust=partial(_adjust, self))
