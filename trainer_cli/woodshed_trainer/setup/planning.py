"""`woodshed plan`: what a run will cost on this machine, before anything is downloaded or encoded."""

import math
from dataclasses import replace

from woodshed_schemas.protocol.requests import Plan
from woodshed_schemas.settings import Settings

from ..data.order import held_out_for, split
from ..data.scan import usable
from ..runtime import hardware, torchrun
from ..runtime.watch import Watch, now
from ..speech import supposing
from ..state.checkpoints import Progress
from ..storage.cache import Cache
from ..training import lyric_forecast
from . import budget, lengths, precision
from .fitting import Fitter
from .prompting import with_shared_trigger
from .starting_adapter import inherited, trained_before
from .timetable import Timetable

NIGHT_HOURS = 8
_MUCH_MEASURING = 0.2  # of a run's time


def plan(settings: Settings, watch: Watch) -> Plan:
    hardware.tune_process(settings.threads)
    ranks = torchrun.device_count(settings.device, settings.devices)
    found = usable(settings, watch)
    items = found.items
    seen = trained_before(items, inherited(settings, items, None))
    trained, held_out = split(items, held_out_for(items, settings, seen))
    arithmetic = precision.choose(settings, items, watch)
    watch.note(precision.describe(arithmetic))
    family = precision.family_in(arithmetic, with_shared_trigger(settings, trained), watch)
    cache = Cache(settings.cache, watch)
    supposed = supposing.suppose(items, family.settings, watch)
    fitter = Fitter(family, items, trained, held_out, cache, ranks=ranks, sharing=ranks)
    startup = now()  # a run pays for the same imports and scan
    unhurried = fitter.choose(hours=None)
    choice = fitter.choose(settings.hours) if settings.hours else unhurried
    family.adopt(choice.values)
    listening = lyric_forecast.foresee(supposed, items, family)
    startup += listening.seconds
    fit = budget.fit(family, items, ranks, ranks)
    budget.require_disk(settings, fit, cache.folder)
    clips = family.review(items)
    fitter.time()
    timetable = replace(fitter.timetable(), startup=startup)
    order = timetable.order

    progress = Progress()
    lengths.set_length(progress, family.settings, trained, order, watch)
    if settings.hours:
        affordable = max(1, timetable.steps_within(settings.hours))
        progress.total_steps = lengths.within_hours(affordable, progress, family.settings, order)
        if (least := timetable.seconds(1) / 3600) > settings.hours:
            watch.warn(f"Preparing and a single step take {least:.2g} hours, more than was given.")
    steps = progress.total_steps
    needs_less_time = lengths.needs_less(progress, settings, timetable.seconds(steps), done=False)

    family.adopt(unhurried.values)
    default_steps = fitter.default_steps()
    unhurried_timetable = replace(fitter.timetable(), startup=startup)
    enough_hours = _rounded_up(unhurried_timetable.seconds(default_steps) / 3600)
    kept_bytes = budget.kept_bytes(settings, fit, timetable.previews(steps))
    return Plan(
        device=str(family.hardware.device),
        precision=family.hardware.precision,
        precision_because=arithmetic.reason,
        sources=family.sources(),
        items=len(items),
        held_out=len(held_out),
        suggestions=found.suggestions,
        steps=steps,
        epochs=steps / order.steps_per_epoch,
        default_steps=default_steps,
        official_guide=lengths.guide(family.settings, trained, unhurried_timetable.order),
        clips=clips,
        fitted=choice.values,
        fitted_because=" ".join(choice.reasons),
        enough_hours=enough_hours,
        needs_less_time=needs_less_time,
        too_little_time="" if needs_less_time else _too_little_time(timetable, steps, enough_hours),
        trainable_parameters=fit.needs.trainable,
        seconds_per_step=timetable.step,
        prepare_seconds=timetable.preparation,
        seconds=timetable.seconds(steps),
        peak_memory_bytes=max(fit.peak, listening.memory),
        memory_budget_bytes=fit.budget,
        recomputed_blocks=fit.recompute,
        disk_bytes=budget.run_bytes(settings, fit) + kept_bytes + fit.needs.cache,
        download_bytes=fit.needs.download + listening.download,
    )


def _rounded_up(hours: float) -> float:
    return math.ceil(hours) if hours > 2 else math.ceil(10 * hours) / 10


def _hours(hours: float) -> str:
    return f"{hours:,g} hour{'' if hours == 1 else 's'}"


def _too_little_time(timetable: Timetable, steps: int, enough_hours: float) -> str:
    """Empty if the hours hold the length given, or else the default one. With no length at all, a night should."""
    settings = timetable.settings
    hours = settings.hours or NIGHT_HOURS
    if settings.hours and settings.steps and steps < settings.steps:
        return f"Only about {steps:,} of the {settings.steps:,} steps fit into {_hours(hours)}."
    if settings.hours and settings.epochs and steps < settings.epochs * timetable.order.steps_per_epoch:
        epochs = steps / timetable.order.steps_per_epoch
        return f"Only about {epochs:,.1f} of the {settings.epochs:,} epochs fit into {_hours(hours)}."
    if settings.steps or settings.epochs or hours >= enough_hours:
        return ""
    enough = f"About {_hours(enough_hours)} would be enough for the default length"
    if not settings.hours:
        return (
            f"A night of {_hours(hours)} is too little. {enough}; set max_hours to {hours} to spread it over "
            f"{math.ceil(enough_hours / hours):,} nights, or hours to {hours} for a shorter run that learns less."
        )
    part = f"{hours / enough_hours:.0%}" if hours > enough_hours / 100 else "under 1%"
    words = f"{_hours(hours)} is too little, so expect a weaker result. {enough}, and this is {part} of that."
    if timetable.probes and (share := timetable.measuring(steps) / timetable.seconds(steps)) > _MUCH_MEASURING:
        words += f" Measuring takes {share:.0%} of the time; a lower holdout leaves more for training."
    return words
