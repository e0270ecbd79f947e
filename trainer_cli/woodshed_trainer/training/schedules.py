"""How long a run is, and its learning rate at each step."""

import math
from collections.abc import Sequence

from woodshed_schemas.items import Item
from woodshed_schemas.settings import Settings, SongSettings

from ..data.order import Order
from ..runtime.watch import Watch
from ..state.checkpoints import Progress


def cosine(progress: float) -> float:
    """From 1 to 0 as progress goes from 0 to 1 (Loshchilov and Hutter, 2017)."""
    return (1 + math.cos(math.pi * progress)) / 2


def inverse(step: int, lr: float, gamma: float, power: float, warmup: float, final: float) -> float:
    """Inverse decay with an exponential warm-up (k-diffusion's InverseLR)."""
    return (1 - warmup ** (step + 1)) * max(final, lr * (1 + step / gamma) ** -power)


def warmup_steps(settings: Settings, total: int) -> int:
    if settings.warmup_steps is not None:
        return settings.warmup_steps
    return 0 if settings.schedule == "inverse" else min(100, total // 10)


def learning_rate(settings: Settings, step: int, total: int) -> float:
    """The rate of update `step`, from 0, of `total`. It is above zero at the first and at the last."""
    s, warmup = settings, warmup_steps(settings, total)
    rise = min(1.0, (step + 1) / max(1, warmup))
    if s.schedule == "inverse":
        return rise * inverse(step, s.lr, s.inverse_gamma, s.inverse_power, s.inverse_warmup, s.final_lr)
    if s.schedule == "constant" or step < warmup:
        return rise * s.lr
    return s.final_lr + (s.lr - s.final_lr) * cosine((step - warmup) / max(1, total - warmup))


def default_steps(settings: Settings, items: Sequence[Item], order: Order) -> tuple[int, str]:
    """A length that suits the amount of data, and a sentence that says why."""
    if not isinstance(settings, SongSettings):
        epochs = 200 if len(items) <= 100 else 100
        steps, reason = epochs * order.steps_per_epoch, f"{epochs} epochs of {len(items)} pictures"
    else:
        seconds = [item.seconds or 0 for item in items]
        windows = sum(max(1, length / settings.clip_seconds) for length in seconds)
        wanted = 100 * windows / (order.per_epoch / order.steps_per_epoch)  # each moment heard about 100 times
        steps, reason = min(max(int(round(wanted, -1)), 200), 3000), f"to suit {sum(seconds) / 60:.1f} minutes of audio"
    return (
        steps,
        f"No length was given, so this run takes {steps} steps, {reason}; set steps, epochs or hours to choose.",
    )


def set_length(progress: Progress, settings: Settings, items: Sequence[Item], order: Order, watch: Watch) -> None:
    if settings.steps:
        progress.total_steps = settings.steps
    elif settings.epochs:
        progress.total_steps = progress.step + order.steps_until(settings.epochs, progress.epoch, progress.offset)
    elif settings.hours:  # the loop fits it, as soon as it has timed a step
        progress.total_steps = progress.total_steps or progress.step + 1
    elif not progress.total_steps:
        progress.total_steps, reason = default_steps(settings, items, order)
        watch.note(reason)
    span = progress.total_steps - progress.schedule_start
    if not settings.hours and progress.step == progress.schedule_start:
        warmup = warmup_steps(settings, span)
        if warmup > span:
            watch.warn(f"The warm-up of {warmup} steps outlasts this run, so the rate never reaches {settings.lr:g}.")
        elif settings.warmup_steps is None and 0 < warmup < 100:
            watch.note(f"This is a short run, so the rate warms up over {warmup} steps instead of 100.")
