"""`woodshed plan`: what a run will cost on this machine, before anything is downloaded or encoded."""

import math

from woodshed_schemas.messages import counted, joined, setting
from woodshed_schemas.protocol.requests import Plan
from woodshed_schemas.settings import Settings, SongSettings

from ..report.outlook import outlook
from ..runtime import hardware, torchrun
from ..runtime.ranks import Ranks
from ..runtime.watch import Watch, now
from ..speech import costs as speech_costs
from ..speech import locating
from ..state import checkpoints
from . import budget, lengths
from .candidate import Candidate, Timed
from .fitting import Fitter
from .resolving import Setup, resolve, review
from .selecting import Saved
from .timetable import Position

NIGHT_HOURS = 8
_MUCH_MEASURING = 0.2  # of a run's time


def resolve_alone(settings: Settings, watch: Watch) -> Setup:
    """As `train` would in a new folder, but in this one process, whatever the number of devices."""
    hardware.tune_process(settings.threads)
    found = checkpoints.newest_elsewhere(settings.resume_from, watch) if settings.resume_from else None
    devices = torchrun.device_count(settings.device, settings.devices)
    return resolve(settings, watch, Ranks(), Saved(found), devices=devices)


def plan(setup: Setup, watch: Watch) -> Plan:
    settings = setup.settings
    chosen = setup.chosen
    fit = setup.fit
    startup = now()  # a run pays for the same imports, scan and choices
    verdict = outlook(chosen.held_out, settings.medium)
    for note in setup.notes:
        if note not in (*setup.choice.reasons, verdict):  # The plan itself has these.
            watch.note(note)
    clips = review(setup, watch)
    listening = _listening(setup, watch)
    timed = setup.timed if setup.timed and setup.timed.effort == chosen.effort else chosen.time(watch)
    times = chosen.times(timed)
    timetable = setup.timetable
    startup += listening.seconds
    at = Position.of(setup.record, startup + chosen.preparation(timed))

    progress = setup.record.progress.model_copy()
    if settings.hours:
        affordable = max(at.step + 1, timetable.steps_within(3600 * settings.hours - at.seconds, times, at))
        progress.total_steps = lengths.within_hours(affordable, progress, settings, chosen.order)
        least = (at.seconds + timetable.seconds_left(times, at, at.step + 1)) / 3600
        if least > settings.hours:
            watch.warn(f"Preparing and a single step take {least:.2g} hours, more than was given.")
    steps = progress.total_steps
    seconds = at.seconds + timetable.seconds_left(times, at, steps)
    needs_less_time = lengths.needs_less(progress, settings, seconds, done=False)
    unhurried = setup.unfitted.having(Fitter(watch).choose(setup.unfitted, None, {}).values)
    enough_hours = _hours_for_default_length(unhurried, timed, startup)
    measuring = timetable.measuring(times, at, steps) / seconds if timetable.probes else 0
    kept_bytes = budget.kept_bytes(settings, fit, timetable.previews_left(times, at, steps))
    return Plan(
        device=str(setup.start.hardware.device),
        precision=setup.start.hardware.precision,
        precision_because=setup.start.dtypes.reason,
        sources=setup.assignment.located.sources,
        items=len(setup.assignment.items),
        held_out=len(chosen.held_out),
        verdict_can_show=verdict,
        suggestions=setup.start.selection.inspection.suggestions,
        steps=steps,
        epochs=steps / chosen.order.steps_per_epoch,
        default_steps=unhurried.default_steps,
        official_guide=lengths.guide(unhurried.settings, setup.assignment.trained, unhurried.order),
        clips=clips,
        fitted=setup.choice.values,
        fitted_because=joined(" ", setup.choice.reasons),
        enough_hours=enough_hours,
        needs_less_time=needs_less_time,
        too_little_time="" if needs_less_time else _too_little_time(chosen, steps, enough_hours, measuring),
        trainable_parameters=fit.needs.trainable,
        seconds_per_step=timetable.step_seconds(times),
        prepare_seconds=at.seconds,
        seconds=seconds,
        peak_memory_bytes=max(fit.peak, listening.memory),
        memory_budget_bytes=fit.budget,
        recomputed_blocks=fit.checkpointed,
        disk_bytes=budget.run_bytes(settings, fit) + kept_bytes + fit.needs.cache,
        download_bytes=fit.needs.download + listening.download,
    )


def _listening(setup: Setup, watch: Watch) -> speech_costs.Cost:
    settings = setup.settings
    if not (setup.unheard and isinstance(settings, SongSettings)):
        return speech_costs.Cost()
    model = locating.chosen(settings.speech_model)
    untimed = sum(song.sung for song in setup.unheard)
    unlabelled = len(setup.unheard) - untimed
    if unlabelled:
        watch.note(
            f"{model} will first listen to {counted(unlabelled, 'song')} with no lyrics. "
            "This plan counts each as sung; an instrumental takes less."
        )
    if untimed:
        watch.note(f"The lyrics of {counted(untimed, 'song')} will first be timed with {model}.")
    found = locating.locate(model, watch, weights=False)
    return speech_costs.measure(locating.read_config(found.layout), found.download, setup.unheard, setup.start.hardware)


def _hours_for_default_length(candidate: Candidate, timed: Timed, startup: float) -> float:
    at = Position(seconds=startup + candidate.preparation(timed))
    seconds = at.seconds + candidate.timetable.seconds_left(candidate.times(timed), at, candidate.default_steps)
    return _rounded_up(seconds / 3600)


def _rounded_up(hours: float) -> float:
    return math.ceil(hours) if hours > 2 else math.ceil(10 * hours) / 10


def _hours(hours: float) -> str:
    return f"{hours:,g} hour{'' if hours == 1 else 's'}"


def _too_little_time(chosen: Candidate, steps: int, enough_hours: float, measuring: float) -> str:
    """Empty if the hours hold the length given, or else the default one. With no length at all, a night should."""
    settings = chosen.settings
    hours = settings.hours or NIGHT_HOURS
    if settings.hours and settings.steps and steps < settings.steps:
        return f"Only about {steps:,} of the {settings.steps:,} steps fit into {_hours(hours)}."
    if settings.hours and settings.epochs and steps < settings.epochs * chosen.order.steps_per_epoch:
        epochs = steps / chosen.order.steps_per_epoch
        return f"Only about {epochs:,.1f} of the {settings.epochs:,} epochs fit into {_hours(hours)}."
    if settings.steps or settings.epochs or hours >= enough_hours:
        return ""
    enough = f"About {_hours(enough_hours)} would be enough for the default length"
    if not settings.hours:
        spread = setting("max_hours", hours) + f" to spread it over {math.ceil(enough_hours / hours):,} nights"
        shorten = setting("hours", hours) + " for a shorter run that learns less"
        return f"A night of {_hours(hours)} is too little. {enough}; give " + spread + ", or " + shorten + "."
    part = f"{hours / enough_hours:.0%}" if hours > enough_hours / 100 else "under 1%"
    words = f"{_hours(hours)} is too little, so expect a weaker result. {enough}, and this is {part} of that."
    if measuring > _MUCH_MEASURING:
        words += (
            f" Measuring takes {measuring:.0%} of the time; a lower "
            + setting("holdout")
            + " leaves more for training."
        )
    return words
