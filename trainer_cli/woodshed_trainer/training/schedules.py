"""The learning rate at each step."""

import math

from woodshed_schemas.settings import Settings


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
    s = settings
    warmup = warmup_steps(settings, total)
    rise = min(1.0, (step + 1) / max(1, warmup))
    if s.schedule == "inverse":
        return rise * inverse(step, s.lr, s.inverse_gamma, s.inverse_power, s.inverse_warmup, s.final_lr)
    if s.schedule == "constant" or step < warmup:
        return rise * s.lr
    return s.final_lr + (s.lr - s.final_lr) * cosine((step - warmup) / max(1, total - warmup))
