"""One start of a run, from its settings to the loop: scan, plan, fetch, encode, load, restore."""

import gc
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import Done, Stopped
from woodshed_schemas.files import recover
from woodshed_schemas.items import Inspection, Item, main_versions
from woodshed_schemas.run import SPENT, RunFolder
from woodshed_schemas.settings import Settings
from woodshed_schemas.settings.changes import Change
from woodshed_schemas.units import size

from ..data import stored_labels
from ..data.order import derive, held_out_for, split
from ..data.scan import usable
from ..families import family_class
from ..runtime import hardware
from ..runtime.ranks import Ranks, join, warn_of_slow_links
from ..runtime.watch import Stop, Watch, now
from ..state import checkpoints, continuing
from ..state.checkpoints import Arithmetic, RunRecord
from ..storage.cache import Cache
from . import (
    budget,
    fallback,
    fitting,
    lengths,
    lyric_times,
    optimizers,
    precision,
    quantising,
    scaling,
    starting_adapter,
)
from .context import Context
from .fallback import Fallback
from .loggers import check_loggers, open_loggers
from .loop import Loop
from .saving import Saver
from .stepping import Stepper

Found = tuple[Path, RunRecord] | None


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
        context = _prepare(settings, run, watch, ranks, found, began, given_up)
        stepper = _load(context, found)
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


def _prepare(
    settings: Settings, run: RunFolder, watch: Watch, ranks: Ranks, found: Found, began: float, given_up: Fallback
) -> Context:
    """Everything that can be refused comes before the download and the encoding, which take long."""
    scanned = ranks.independently(watch, lambda: usable(settings, watch) if ranks.leads else None)
    inspection = ranks.gather(scanned)[0]
    assert inspection
    record, inspection.items = _starting_record(
        settings, inspection, found, ranks.size, watch, later=run.saved_mark.exists()
    )
    trained, held_out = split(inspection.items, record.held_out)

    watch.phase("load", 0, 1, "libraries")
    family_class(settings.family)
    watch.phase("load", 1, 1, "libraries")
    arithmetic = _arithmetic(settings, inspection.items, record.arithmetic, ranks, watch)
    if given_up.fp32:
        arithmetic = precision.widened(arithmetic)
    watch.note(precision.describe(arithmetic))
    scaling.begin(record.progress, fp16=arithmetic.floats == "fp16")
    record.arithmetic = arithmetic
    family = precision.family_in(arithmetic, settings, watch)
    device = family.hardware
    ranks.independently(watch, lambda: family.needs(inspection.items))  # which downloads the model's configs
    cache = Cache(settings.cache, watch)
    sharing = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    may_shorten = not found and len(family.options(inspection.items)) > 1
    fitter = fitting.Fitter(family, inspection.items, trained, held_out, cache, ranks=ranks.size, sharing=sharing)
    record.fitted = fitter.adopt_best(ranks, record.fitted)
    order = fitting.order_of(family.settings, trained, ranks.size)
    lengths.set_length(record.progress, family.settings, trained, order, watch)
    if found and found[0].parent != run.path:
        _refuse_if_finished(record.progress, "epochs" if settings.epochs else "steps")
    fit = budget.fit(family, inspection.items, ranks.size, sharing)
    if not found:
        budget.require_disk(settings, fit, cache.folder)
    else:
        budget.require_one_save(run.path, fit, found[0])
    ranks.lead(lambda: continuing.record_settings(run, settings))
    record.threads = torch.get_num_threads() if device.device.type == "cpu" else None
    if found:
        _warn_if_threads_differ(found[1].threads, record.threads, watch)
    if ranks.size > 1 and device.device.type == "cuda" and ranks.leads:
        warn_of_slow_links(watch)
    if held_out and not found:
        _note_held_out(len(main_versions(trained)), main_versions(held_out), watch)
    record.timings = lyric_times.add(inspection.items, family, ranks, record.timings)
    if clips := family.review(inspection.items):
        watch.note(clips)

    fingerprint = ranks.independently(watch, family.fetch)
    continuing.check_model(record, fingerprint, settings)
    # The weights were only listed, and hours may have changed how much memory is free.
    if ranks.any(fit.needs.download > 0):
        downloaded = type(family)(family.settings, family.hardware, watch)
        fit = budget.tightest(downloaded, inspection.items, ranks.size, sharing)
        if may_shorten and ranks.any(fit.peak > fit.budget):
            watch.note("After the download these clips no longer fit the memory, so the run is planned again.")
            return _prepare(settings, run, watch, ranks, found, began, given_up)
        fit = budget.fit(downloaded, inspection.items, ranks.size, sharing)
    if given_up.recompute > fit.recompute:
        fit = replace(fit, recompute=given_up.recompute)
    elif fit.recompute:
        watch.note(f"To stay within {size(fit.budget)}, {fit.recompute} of {fit.needs.blocks} blocks are recomputed.")
    ranks.independently(watch, lambda: family.encode(inspection.items, cache))
    record.history.probes = record.history.probes or family.probes(main_versions(held_out))
    origin = began - record.progress.seconds
    return Context(
        settings,
        run,
        watch,
        ranks,
        family,
        fit,
        record,
        arithmetic,
        order,
        trained,
        held_out,
        inspection.skipped,
        origin,
    )


def _refuse_if_finished(progress: checkpoints.Progress, argument: str) -> None:
    if progress.step >= progress.total_steps:
        raise SettingsError(
            f"That run has already done {progress.step} steps and {progress.epoch} epochs; "
            "give a greater total, or hours.",
            argument,
        )


def _warn_if_threads_differ(before: int | None, threads: int | None, watch: Watch) -> None:
    if before and threads not in (None, before):
        watch.warn(
            f"This run has used {before} CPU threads and now has {threads}, "
            "so its weights will differ from an unbroken run's by rounding."
        )


def _note_held_out(trained: int, held_out: Sequence[Item], watch: Watch) -> None:
    names = ", ".join(item.name for item in held_out[:4]) + (" and others" if len(held_out) > 4 else "")
    watch.note(f"Training on {trained}, and holding out {len(held_out)} to measure what is learned: {names}.")


def _starting_record(
    settings: Settings, inspection: Inspection, found: Found, ranks: int, watch: Watch, *, later: bool
) -> tuple[RunRecord, list[Item]]:
    """The record to start from, and the items with the labels that belong to it."""
    labelled = stored_labels.Labelled(inspection.items)
    if found and not continuing.reads_labels_afresh(found[1], settings, later=later):
        labelled = stored_labels.as_trained(inspection, found[1], found[0], watch)
    if found:
        continuing.restore_versions(labelled.items, found[1], settings)
    inherited = starting_adapter.inherited(settings, labelled.items, found[1] if found else None)
    chosen = held_out_for(labelled.items, settings, starting_adapter.trained_before(labelled.items, inherited))
    record = continuing.begin(settings, labelled.items, chosen, ranks)
    record.inherited = inherited
    record.labels = stored_labels.record(inspection, labelled.items)
    if found:
        record = continuing.resumed(found[1], record, settings, watch, later=later, reread=labelled.reread)
    starting_adapter.settle_baseline(record, settings, labelled.items, watch)
    return record, labelled.items


def _arithmetic(
    settings: Settings, items: Sequence[Item], stored: Arithmetic | None, ranks: Ranks, watch: Watch
) -> Arithmetic:
    """The first rank's choice stands for all."""

    def choose() -> Arithmetic:
        return precision.resumed(stored, settings, watch) or precision.choose(settings, items, watch)

    chosen = ranks.independently(watch, choose)
    return ranks.gather(chosen)[0]


def _quantise(context: Context, parameters: Sequence[torch.Tensor]) -> None:
    """Every rank checks the same clip, and so keeps the same layers."""
    arithmetic = context.arithmetic
    quantising.quantise(context.family, arithmetic.int8_layers)
    if arithmetic.int8_layers is None:
        required = context.settings.precision == "int8"
        arithmetic.int8_layers = quantising.check(context.family, parameters, context.trained, required=required)


def _load(context: Context, found: Found) -> Stepper:
    family = context.family
    ranks = context.ranks
    settings = context.settings
    context.watch.phase("load", 0, 1, settings.model)
    family.hardware.cap_memory(context.fit.budget)
    torch.manual_seed(derive(settings.seed, "weights"))
    # Under FSDP every rank must gather the same blocks in the same order.
    recompute = max(ranks.gather(context.fit.recompute))
    model = ranks.independently(context.watch, lambda: family.load(recompute))
    if settings.strategy == "fsdp" and ranks.size > 1:
        ranks.shard(family.blocks(), family.hardware.device)
    stepper = Stepper(family, model, ranks)
    if found:
        folder, saved = found
        changes = continuing.changes_since(saved, settings)
        family.restore(stepper.model, folder)
        if Change.OPTIMIZER in changes:
            context.watch.note(f"The optimizer is now {settings.optimizer}, so its state starts afresh.")
        else:
            keep_settings = not saved.settings or Change.OPTIMIZER_OPTIONS in changes
            optimizers.restore(stepper.optimizer, folder / family.optimizer_file, keep_settings=keep_settings)
        if context.record.progress.rounds:
            stepper.restore_partial(folder)
        context.watch.note(f"Continuing from step {saved.progress.step}.")
    if context.arithmetic.int8:
        ranks.independently(context.watch, lambda: _quantise(context, stepper.parameters))
    hardware.release_memory()
    context.watch.phase("load", 1, 1, settings.model)
    return stepper
