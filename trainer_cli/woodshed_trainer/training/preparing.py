"""What comes before the model loads: scan, plan, fetch and encode."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace

import torch

from woodshed_schemas.display.units import size
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Inspection, Item, main_versions
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings import Settings

from ..data import stored_labels
from ..data.order import held_out_for, split
from ..data.scan import usable
from ..families import family_class
from ..runtime.ranks import Ranks, warn_of_slow_links
from ..runtime.watch import Watch
from ..setup import budget, fitting, lengths, precision, starting_adapter
from ..setup.prompting import with_shared_trigger
from ..state import checkpoints, continuing
from ..state.checkpoints import Arithmetic, Found, RunRecord
from ..storage.cache import Cache
from . import lyric_times, scaling
from .context import Context
from .fallback import Fallback


def prepare(
    settings: Settings, run: RunFolder, watch: Watch, ranks: Ranks, found: Found, began: float, given_up: Fallback
) -> Context:
    """Everything that can be refused comes before the model's download and the encoding, which take long."""
    later = run.saved_mark.exists()
    kept = continuing.kept_files(found[1], settings, later=later) if found else ()
    inspection = _scan(settings, kept, ranks, watch)
    record, items = _starting_record(settings, inspection, found, ranks.size, watch, later=later)
    trained, held_out = split(items, record.held_out)

    _import_family(settings.family, watch)
    arithmetic = _arithmetic(settings, items, record.arithmetic, ranks, watch)
    if given_up.fp32:
        arithmetic = precision.widened(arithmetic)
    watch.note(precision.describe(arithmetic))
    scaling.begin(record.progress, fp16=arithmetic.floats == "fp16")
    record.arithmetic = arithmetic
    family = precision.family_in(arithmetic, with_shared_trigger(settings, trained, record.history.previews), watch)

    ranks.independently(watch, lambda: family.needs(items))  # which downloads the model's configs
    settled = continuing.settled_items(found[1], record, settings) if found else ()
    record.timings = lyric_times.add_words(items, family, ranks, record.timings, settled)
    cache = Cache(settings.cache, watch)
    may_shorten = not found and len(family.options(items)) > 1
    fitter = fitting.Fitter(family, items, trained, held_out, cache, ranks=ranks.size, sharing=_ranks_here())
    record.fitted = fitter.adopt_best(ranks, record.fitted)
    order = fitting.order_of(family.settings, trained, ranks.size)
    lengths.set_length(record.progress, family.settings, trained, order, watch)
    if found and found[0].parent != run.path:
        _refuse_if_finished(record.progress, "epochs" if settings.epochs else "steps")
    fit = budget.fit(family, items, ranks.size, _ranks_here())
    if found:
        budget.require_one_save(run.path, fit, found[0])
    else:
        budget.require_disk(settings, fit, cache.folder)

    ranks.lead(lambda: continuing.record_settings(run, settings))
    _note_machine(record, found, family.hardware.device, ranks, watch)
    if held_out and not found:
        _note_held_out(len(main_versions(trained)), main_versions(held_out), watch)
    record.timings = lyric_times.add_times(items, family, ranks, record.timings)
    if clips := family.review(items):
        watch.note(clips)

    fingerprint = ranks.independently(watch, family.fetch)
    continuing.check_model(record, fingerprint, settings)
    # The weights were only listed, and hours may have changed how much memory is free.
    if ranks.any(fit.needs.download > 0):
        downloaded = type(family)(family.settings, family.hardware, watch)
        fit = budget.tightest(downloaded, items, ranks.size, _ranks_here())
        if may_shorten and ranks.any(fit.peak > fit.budget):
            watch.note("After the download these clips no longer fit the memory, so the run is planned again.")
            return prepare(settings, run, watch, ranks, found, began, given_up)
        fit = budget.fit(downloaded, items, ranks.size, _ranks_here())
    fit = _with_recomputing(fit, given_up.recompute, watch)

    ranks.independently(watch, lambda: family.encode(items, cache))
    record.history.probes = record.history.probes or family.probes(main_versions(held_out))
    origin = began - record.progress.seconds
    skipped = inspection.skipped
    return Context(
        settings, run, watch, ranks, family, fit, record, arithmetic, order, trained, held_out, skipped, origin
    )


def _scan(settings: Settings, kept: Collection[str], ranks: Ranks, watch: Watch) -> Inspection:
    """The first rank's scan stands for all."""
    scanned = ranks.independently(watch, lambda: usable(settings, watch, kept) if ranks.leads else None)
    inspection = ranks.gather(scanned)[0]
    assert inspection
    return inspection


def _import_family(name: str, watch: Watch) -> None:
    watch.phase("load", 0, 1, "libraries")
    family_class(name)
    watch.phase("load", 1, 1, "libraries")


def _ranks_here() -> int:
    """How many ranks share this machine's memory."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _with_recomputing(fit: budget.Fit, least: int, watch: Watch) -> budget.Fit:
    if least > fit.recompute:
        return replace(fit, recompute=least)
    if fit.recompute:
        watch.note(f"To stay within {size(fit.budget)}, {fit.recompute} of {fit.needs.blocks} blocks are recomputed.")
    return fit


def _note_machine(record: RunRecord, found: Found, device: torch.device, ranks: Ranks, watch: Watch) -> None:
    record.threads = torch.get_num_threads() if device.type == "cpu" else None
    if found:
        _warn_if_threads_differ(found[1].threads, record.threads, watch)
    if ranks.size > 1 and device.type == "cuda" and ranks.leads:
        warn_of_slow_links(watch)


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
