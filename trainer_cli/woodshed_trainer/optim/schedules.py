"""The learning rate at each step."""

import math
from dataclasses import dataclass


def cosine(progress: float) -> float:
    """From 1 to 0 as progress goes from 0 to 1 (Loshchilov and Hutter, 2017)."""
    return (1 + math.cos(math.pi * progress)) / 2


def inverse(step: int, lr: float, gamma: float, power: float, warmup: float, final: float) -> float:
    """Inverse decay with an exponential warm-up (k-diffusion's InverseLR)."""
    return (1 - warmup ** (step + 1)) * max(final, lr * (1 + step / gamma) ** -power)


@dataclass(frozen=True)
class Schedule:
    kind: str  # cosine, constant or inverse
    lr: float
    final_lr: float
    given_warmup: int | None  # steps; None leaves it to the run's length
    inverse_gamma: float
    inverse_power: float
    inverse_warmup: float

    def warmup_steps(self, total: int) -> int:
        if self.given_warmup is not None:
            return self.given_warmup
        return 0 if self.kind == "inverse" else min(100, total // 10)

    def learning_rate(self, step: int, total: int) -> float:
        """The rate of update `step`, from 0, of `total`. It is above zero at the first and at the last."""
        warmup = self.warmup_steps(total)
        rise = min(1.0, (step + 1) / max(1, warmup))
        if self.kind == "inverse":
            rate = inverse(step, self.lr, self.inverse_gamma, self.inverse_power, self.inverse_warmup, self.final_lr)
            return rise * rate
        if self.kind == "constant" or step < warmup:
            return rise * self.lr
        return self.final_lr + (self.lr - self.final_lr) * cosine((step - warmup) / max(1, total - warmup))
