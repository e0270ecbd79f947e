"""A run from its start to its end: prepare, load and loop, and begin again where the device runs short."""

import gc
import os

from woodshed_schemas.events import Done, Stopped
from woodshed_schemas.files import recover
from woodshed_schemas.runs.folder import SPENT, RunFolder
from woodshed_schemas.settings import Settings

from ..families.gathering import guessing_parts
from ..runtime import hardware
from ..runtime.ranks import Ranks, join
from ..runtime.watch import Stop, Watch, now
from ..state import checkpoints
from ..state.checkpoints import Found
from . import fallback
from .context import Context
from .fallback import Fallback
from .loading import load
from .loggers import check_loggers, open_loggers
from .loop import Loop
from .preparing import prepare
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
        with guessing_parts(found is not None and found[1].guesses_parts):
            context = prepare(settings, run, watch, ranks, found, began, given_up)
            stepper = load(context, found)
    except Stop:
        progress = found[1].progress if found else checkpoints.Progress()
        checkpoint = str(found[0]) if found else None
        return Stopped(
            global_step=progress.step, completed_epochs=progress.epoch, checkpoint=checkpoint, reason=watch.reason
        )

    own = found is not None and found[0].parent == run.path and found[1].settings == context.record.settings
    saver = Saver(context, stepper, found[0] if found and own else None)
    saver.restore_derived(RunFolder(found[0].parent) if found else run)
    if found and not own:  # from here on the run stands by itself, whatever becomes of its source
        saver.save()
    try:
        return _loop(context, stepper, saver)
    except Exception as error:
        if not (further := fallback.after(error, context, given_up)):
            raise
    saver.refresh_report()
    return further


def _loop(context: Context, stepper: Stepper, saver: Saver) -> Done | Stopped:
    if not context.ranks.leads:
        return Loop(context, stepper, saver, lambda step, values: None).run()
    config = context.settings.model_dump(mode="json")
    step = context.record.progress.step
    with open_loggers(context.settings.loggers, context.run, step, config, watch=context.watch) as loggers:
        return Loop(context, stepper, saver, loggers.log).run()
