"""A run from its start to its end: resolve, open, load and loop, and begin again where the device runs short."""

import gc
import os
from dataclasses import replace

import torch

from woodshed_schemas.events import Done, Songs, Stopped
from woodshed_schemas.files import recover
from woodshed_schemas.messages import given
from woodshed_schemas.protocol.items import main_versions
from woodshed_schemas.runs.folder import SPENT, RunFolder
from woodshed_schemas.runs.places import machine_limits
from woodshed_schemas.settings import Settings, SongSettings

from ..runtime import hardware
from ..runtime.ranks import Ranks, join, warn_of_slow_links
from ..runtime.watch import Stop, Watch, now
from ..setup.opening import open_setup
from ..setup.resolving import Setup, resolve
from ..setup.selecting import Saved
from ..state import checkpoints, continuing
from ..state.checkpoints import Found
from . import fallback, scaling
from .fallback import Fallback
from .loading import load
from .loggers import check_loggers, open_loggers
from .loop import Loop
from .run_state import RunState
from .saving import Saver
from .stepping import Stepper


def train(settings: Settings, watch: Watch, began: float | None = None) -> Done | Stopped:
    """Train in `settings.out`, which exists, from wherever the run stands. `began` is a reading of `now`."""
    assert settings.out
    run = RunFolder(settings.out)
    began = now() if began is None else began
    if settings.max_hours:
        watch.deadline = began + 3600 * settings.max_hours - float(os.environ.get(SPENT, 0))
    check_loggers(settings.loggers)
    hardware.tune_process(settings.threads)
    ranks = join(settings.device)
    watch.agree = ranks.any
    outcome = _start(settings, run, watch, ranks, began, Fallback())
    while isinstance(outcome, Fallback):
        gc.collect()  # the last model must be gone before free memory is measured
        hardware.release_memory()
        outcome = _start(settings, run, watch, ranks, now(), outcome)
    return outcome


def _start(
    settings: Settings, run: RunFolder, watch: Watch, ranks: Ranks, began: float, given_up: Fallback
) -> Done | Stopped | Fallback:
    def look() -> Found:
        recover(run.path)
        return checkpoints.newest(run, settings.resume_from, watch)

    found = ranks.lead(look)
    try:
        setup = resolve(settings, watch, ranks, Saved(found, run.saved_mark.exists()), fp32=given_up.fp32)
        ranks.lead(lambda: continuing.record_settings(run, settings))
        _tell_songs(setup, watch)
        state, stepper = _opened(setup, run, watch, ranks, began, given_up)
        ranks.lead(lambda: continuing.record_places(run, settings))
    except Stop:
        progress = found[1].progress if found else checkpoints.Progress()
        checkpoint = str(found[0]) if found else None
        return Stopped(
            global_step=progress.step, completed_epochs=progress.epoch, checkpoint=checkpoint, reason=watch.reason
        )

    own = found is not None and found[0].parent == run.path and found[1].settings == state.record.settings
    saver = Saver(state, stepper, found[0] if found and own else None)
    saver.restore_derived(RunFolder(found[0].parent) if found else run)
    if found and not own:  # from here on the run stands by itself, whatever becomes of its source
        saver.save()
    try:
        return _loop(state, stepper, saver)
    except Exception as error:
        further = fallback.after(error, state, given_up)
        if not further:
            raise
    saver.refresh_report()
    return further


def _opened(
    setup: Setup, run: RunFolder, watch: Watch, ranks: Ranks, began: float, given_up: Fallback
) -> tuple[RunState, Stepper]:
    opened = open_setup(setup, watch, ranks)
    setup = opened.setup
    record = setup.record
    scaling.begin(record.progress, fp16=setup.start.dtypes.floats == "fp16")
    _note_machine(setup, ranks, watch)
    checkpointed = max(setup.fit.checkpointed, given_up.checkpointed, fallback.recalled_blocks(run, setup))
    fit = replace(setup.fit, checkpointed=checkpointed)
    stepper, fit = load(opened, fit, watch, ranks)
    record.history.probes = record.history.probes or stepper.trainee.costs.probes(main_versions(setup.chosen.held_out))
    return RunState(setup, stepper.trainee, fit, run, ranks, began), stepper


def _tell_songs(setup: Setup, watch: Watch) -> None:
    if isinstance(setup.settings, SongSettings):
        songs = len(main_versions(setup.assignment.items))
        held_out = len(main_versions(setup.chosen.held_out))
        watch.emit(Songs(songs=songs, held_out=held_out, trigger=setup.settings.trigger))


def _note_machine(setup: Setup, ranks: Ranks, watch: Watch) -> None:
    kind = setup.start.hardware.device.type
    found = setup.start.saved.found
    before = found[1].threads if found else None
    threads = setup.record.threads = torch.get_num_threads() if kind == "cpu" else None
    if before and threads not in (None, before):
        watch.warn(
            f"This run has used {before} CPU threads and now has {threads}, "
            "so its weights will differ from an unbroken run's by rounding."
        )
    if found and found[1].settings.get("out") != str(setup.settings.out):  # it was copied, perhaps from elsewhere
        limits = machine_limits(setup.start.settings)
        inherited = {name: value for name, value in limits.items() if str(found[1].settings.get(name)) == str(value)}
        if inherited:
            watch.note("This run keeps the limits that it had where it was saved: " + given(inherited) + ".")
    if ranks.size > 1 and kind == "cuda" and ranks.leads:
        warn_of_slow_links(watch)


def _loop(state: RunState, stepper: Stepper, saver: Saver) -> Done | Stopped:
    if not state.ranks.leads:
        return Loop(state, stepper, saver, lambda step, values: None).run()
    config = state.settings.model_dump(mode="json")
    step = state.record.progress.step
    with open_loggers(state.settings.loggers, state.run, step, config, watch=state.watch) as loggers:
        return Loop(state, stepper, saver, loggers.log).run()
