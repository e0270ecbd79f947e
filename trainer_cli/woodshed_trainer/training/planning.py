"""`woodshed plan`: what a run will cost on this machine, before anything is downloaded or encoded."""

import bisect
import math

from woodshed_schemas.requests import Plan
from woodshed_schemas.settings import Settings

from ..data.order import Order, choose_held_out, split
from ..data.scan import usable
from ..runtime import hardware, torchrun
from ..runtime.watch import Watch, now
from ..state.checkpoints import Progress
from ..storage.cache import Cache
from . import budget, fitting, lengths, precision, previewing, validation

_DISK_RATE = 400e6  # bytes a second, written, synced and checksummed


def plan(settings: Settings, watch: Watch) -> Plan:
    hardware.tune_process(settings.threads)
    ranks = torchrun.device_count(settings)
    items = usable(settings, watch).items
    trained, held_out = split(items, choose_held_out(items, settings.holdout, settings.seed))
    order = Order(trained, settings.seed, settings.batch_size * settings.accumulate * ranks)
    arithmetic = precision.choose(settings, items, watch)
    watch.note(precision.describe(arithmetic))
    family = precision.family_in(arithmetic, settings, watch)
    device = family.hardware
    cache = Cache(settings.cache, watch)
    fitted = family.options(items)[fitting.best_option(family, items, order, cache, ranks, ranks)]
    family.adopt(fitted)
    fit = budget.fit(family, items, ranks, ranks)
    budget.require_disk(settings, fit, cache.folder)
    startup = now()  # a run pays for the same imports and scan
    watch.phase("probe", 0, 1, "timing this machine")
    speeds = family.measure_speeds(items, cache)
    watch.phase("probe", 1, 1, "timing this machine")

    parallel, per_step = fitting.parallel_ranks(family, ranks), order.per_epoch / order.steps_per_epoch
    step = fitting.step_seconds(family, speeds, fit, order, ranks)
    probes = len(validation.choose_probes(held_out, family.validation_levels()))
    measuring = speeds.forward * probes / settings.batch_size / parallel
    closing = validation.closing_cost(device)
    prepare = startup + speeds.encode / parallel + speeds.load

    def seconds(steps: int) -> float:
        every = settings.validate_every or validation.interval(steps, probes, per_step)
        # The base, each interval and the closing check; with nothing held out, those are single passes.
        measurements = (math.ceil(steps / every) if probes else 1) + 1 + closing
        total = steps * step + measurements * (measuring or speeds.forward)
        saves = 2 + max(total / 60 / settings.save_minutes, steps / (settings.save_every or math.inf))
        total += prepare + saves * fit.checkpoint / _DISK_RATE
        return total + speeds.preview * previewing.planned(
            settings, steps, order.steps_per_epoch, speeds.preview, total
        )

    progress = Progress()
    lengths.set_length(progress, family.settings, trained, order, watch)
    steps = progress.total_steps
    if settings.hours:
        limit = 3600 * settings.hours
        steps = max(1, bisect.bisect_right(range(1, int(limit / step) + 2), limit, key=seconds))
        if seconds(1) > limit:
            watch.warn(f"Preparing and a single step take {seconds(1) / 3600:.2g} hours, more than was given.")
    return Plan(
        device=str(device.device),
        precision=device.precision,
        items=len(items),
        held_out=len(held_out),
        steps=steps,
        epochs=steps / order.steps_per_epoch,
        default_steps=lengths.default_steps(family.settings, trained, order)[0],
        official_guide=lengths.guide(family.settings, trained, order),
        clips=family.review(items),
        fitted=fitted,
        trainable_parameters=fit.needs.trainable,
        seconds_per_step=step,
        prepare_seconds=prepare,
        seconds=seconds(steps),
        peak_memory_bytes=fit.peak,
        memory_budget_bytes=fit.budget,
        recomputed_blocks=fit.recompute,
        disk_bytes=budget.run_bytes(settings, fit) + fit.needs.cache,
        download_bytes=fit.needs.download,
    )
