"""How long a run is: as given, or by default, beside what the model's makers suggest."""

from collections.abc import Sequence

from woodshed_schemas.items import Item, main_versions
from woodshed_schemas.requests import Guide
from woodshed_schemas.settings import Settings, SongSettings
from woodshed_schemas.text.units import counted

from ..data.order import Order
from ..runtime.watch import Watch
from ..state.checkpoints import Progress
from .from_settings import schedule_of

_FEWEST_DEFAULT_STEPS = 200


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


def set_length(progress: Progress, settings: Settings, items: Sequence[Item], order: Order, watch: Watch) -> None:
    if settings.steps:
        progress.total_steps = settings.steps
    elif settings.epochs:
        progress.total_steps = progress.step + order.steps_until(settings.epochs, progress.epoch, progress.offset)
    elif settings.hours:  # the loop fits it, as soon as it has timed a step
        progress.total_steps = progress.total_steps or progress.step + 1
    elif not progress.total_steps:
        progress.total_steps, amount = default_steps(settings, items, order)
        official = guide(settings, items, order)
        watch.note(
            f"No length was given, so this run takes {progress.total_steps} steps, {amount}; set steps, epochs or "
            "hours to choose." + (f" {official.sentence}" if official else "")
        )
    span = progress.total_steps - progress.schedule_start
    if not settings.hours and progress.step == progress.schedule_start:
        warmup = schedule_of(settings).warmup_steps(span)
        if warmup > span:
            watch.warn(f"The warm-up of {warmup} steps outlasts this run, so the rate never reaches {settings.lr:g}.")
        elif settings.warmup_steps is None and 0 < warmup < 100:
            watch.note(f"This is a short run, so the rate warms up over {counted(warmup, 'step')} instead of 100.")
