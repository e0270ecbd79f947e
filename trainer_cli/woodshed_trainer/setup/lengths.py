"""How long a run is: as given, or by default, beside what the model's makers suggest."""

from collections.abc import Sequence

from woodshed_schemas.display.units import duration
from woodshed_schemas.messages import counted, setting
from woodshed_schemas.protocol.items import Item, main_versions
from woodshed_schemas.protocol.requests import Guide
from woodshed_schemas.settings import Settings, SongSettings

from ..data.order import Order
from ..runtime.watch import Watch
from ..state.checkpoints import Progress
from .from_settings import schedule_of

_FEWEST_DEFAULT_STEPS = 200
_STEPS_OR_EPOCHS = setting("steps") + " or " + setting("epochs")


def _steps_for(passes: float, settings: SongSettings, items: Sequence[Item], order: Order) -> float:
    """A pass hears every moment once, on average, which takes several windows of a long song."""
    windows = sum(
        max(1, (item.seconds or 0) / settings.window_seconds(sung=item.sung)) for item in main_versions(items)
    )
    return passes * windows / (order.per_epoch / order.steps_per_epoch)


def guide(settings: Settings, items: Sequence[Item], order: Order) -> Guide | None:
    if not isinstance(settings, SongSettings):
        return None
    return settings.guide(len(main_versions(items)), _steps_for(1, settings, items, order))


def default_steps(settings: Settings, items: Sequence[Item], order: Order) -> tuple[int, str]:
    """A length that suits the amount of data, and what it comes to in words."""
    if not isinstance(settings, SongSettings):
        epochs = 200 if len(items) <= 100 else 100
        return epochs * order.steps_per_epoch, f"{epochs} epochs of {len(items)} pictures"
    wanted = int(round(_steps_for(settings.default_passes, settings, items, order), -1))
    steps = min(max(wanted, _FEWEST_DEFAULT_STEPS), settings.max_default_steps)
    minutes = sum(item.seconds or 0 for item in main_versions(items)) / 60
    return steps, f"{steps / _steps_for(1, settings, items, order):.0f} passes over {minutes:.1f} minutes of audio"


def _enough(settings: Settings, items: Sequence[Item], order: Order) -> tuple[int, str]:
    """The most steps that hours alone buy, and whose length that is. More would risk learning the items by heart."""
    steps, _ = default_steps(settings, items, order)
    official = guide(settings, items, order)
    if official and official.steps > steps:
        return official.steps, "the official guide's length"
    return steps, "the default length"


def last_step(progress: Progress, settings: Settings, order: Order) -> int | None:
    """Where the run ends unless its hours are up first. None if it has only those to end it."""
    if settings.steps:
        return settings.steps
    if settings.epochs:
        return progress.step + order.steps_until(settings.epochs, progress.epoch, progress.offset)
    return progress.enough_steps


def within_hours(steps: int, progress: Progress, settings: Settings, order: Order) -> int:
    """The run's length, if the hours last until step `steps`."""
    last = last_step(progress, settings, order)
    return steps if last is None else min(steps, last)


def _set_enough(progress: Progress, settings: Settings, items: Sequence[Item], order: Order) -> str:
    """An extension gets as many steps again, and so does a run that is already past them."""
    steps, whose = _enough(settings, items, order)
    start = progress.schedule_start
    if progress.step >= start + steps:
        start = progress.step
    progress.enough_steps = start + steps
    further = f" from step {start:,}" if start else ""
    return (
        f"The hours are a ceiling: this run takes at most {counted(steps, 'step')}{further}, {whose}. "
        "Set " + _STEPS_OR_EPOCHS + " as well to choose another."
    )


def needs_less(progress: Progress, settings: Settings, seconds: float, *, done: bool) -> str:
    """Empty unless the run ends at `enough_steps`, after `seconds` that leave some of its hours unused."""
    if not settings.hours or progress.total_steps != progress.enough_steps or seconds >= 3600 * settings.hours:
        return ""
    given = f"{settings.hours:,g} hour{'' if settings.hours == 1 else 's'}"
    needs, ends = ("needed", "ended") if done else ("needs", "ends")
    return (
        f"This run {needs} less than the {given} given: it {ends} after about {duration(seconds)}, at step "
        f"{progress.total_steps:,}, which should be enough for these {settings.medium}. Set "
        + _STEPS_OR_EPOCHS
        + " for more."
    )


def set_length(progress: Progress, settings: Settings, items: Sequence[Item], order: Order, watch: Watch) -> list[str]:
    """Returns what to say of it."""
    notes = []
    if not progress.total_steps:  # a new run, or a new length for one
        progress.enough_steps = None
        if progress.default_steps or not progress.position:
            progress.default_steps, _ = default_steps(settings, items, order)
            if settings.hours and not (settings.steps or settings.epochs):
                notes.append(_set_enough(progress, settings, items, order))
    last = last_step(progress, settings, order)
    if settings.hours:  # the loop fits it, as soon as it has timed a step
        progress.total_steps = within_hours(progress.total_steps or progress.step + 1, progress, settings, order)
    elif last is not None:
        progress.total_steps = last
    elif not progress.total_steps:
        progress.total_steps, amount = default_steps(settings, items, order)
        official = guide(settings, items, order)
        chosen = f"No length was given, so this run takes {progress.total_steps} steps, {amount}; set "
        choices = setting("steps") + ", " + setting("epochs") + " or " + setting("hours")
        notes.append(chosen + choices + " to choose." + (f" {official.sentence}" if official else ""))
    span = progress.total_steps - progress.schedule_start
    if not settings.hours and progress.step == progress.schedule_start:
        warmup = schedule_of(settings).warmup_steps(span)
        if warmup > span:
            watch.warn(f"The warm-up of {warmup} steps outlasts this run, so the rate never reaches {settings.lr:g}.")
        elif settings.warmup_steps is None and 0 < warmup < 100:
            notes.append(f"This is a short run, so the rate warms up over {counted(warmup, 'step')} instead of 100.")
    return notes


def order_of(settings: Settings, trained: Sequence[Item], devices: int) -> Order:
    return Order(trained, settings.seed, settings.batch_size * settings.accumulate * devices)
