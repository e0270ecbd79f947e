"""One optimizer update: passes that accumulate gradients, then the update itself."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.messages import setting

from ..adapters.gains import Gains
from ..data.draw import Draw
from ..families.trainee import Loss, Trainee, trainable
from ..optim import optimizers
from ..runtime.ranks import Ranks
from ..setup.from_settings import optimizer_recipe

_PARTIAL = "partial-step.safetensors"
_GAINS = "gains/"


@dataclass(frozen=True)
class Update:
    applied: bool  # False if the loss or a gradient was not finite
    loss: float
    grad_norm: float
    errors: list[tuple[float, float]]  # each draw's noise level and raw error
    metrics: dict[str, float]


def pass_losses(
    trainee: Trainee[Any, Any], ranks: Ranks, draws: Sequence[Draw], spare: Draw
) -> Iterator[tuple[Loss, bool]]:
    """One pass's losses, each with whether it counts.

    Sharded weights are gathered in every forward and backward pass, so a rank that has run out of draws
    must keep the others company, on `spare`.
    """
    left = len(draws)
    if draws:
        torch.manual_seed(draws[0].seed)
    own = iter(trainee.losses(draws)) if draws else iter(())
    while ranks.any(left > 0) if ranks.sharded else left > 0:
        loss = next(own) if left > 0 else list(trainee.losses([spare]))[0]  # noqa: RUF015
        yield loss, left > 0
        left -= len(loss.values)
    for _ in own:  # lets the family leave whatever contexts it holds open
        pass


class Stepper:
    """Holds the model, its optimizer and a part-done step. It reads from the device once per update."""

    def __init__(self, trainee: Trainee[Any, Any], ranks: Ranks) -> None:
        self.trainee = trainee
        self.ranks = ranks
        self.named = trainable(trainee.model)
        self.parameters = list(self.named.values())
        self.optimizer = optimizers.build(optimizer_recipe(trainee.settings), self.parameters)
        self._gains = Gains(trainee.model)
        self._rows: list[torch.Tensor] = []  # [draws, 3]: weighted loss, level, error
        self._metrics: dict[str, list[torch.Tensor]] = {}

    def accumulate(self, draws: Sequence[Draw], of: Sequence[Draw], scale: float = 1) -> None:
        """Add this rank's pass to the gradient of the weighted mean loss over all the step's draws, `of`."""
        # A CPU gains nothing by fewer kernels, and a sharded weight is whole only within its block's pass.
        holds_gains = self.trainee.hardware.device.type != "cpu" and not self.ranks.sharded
        with self._gains.held() if holds_gains else nullcontext():
            self._accumulate(draws, of, scale)

    def discard(self) -> None:
        """Forget the gradients of the passes so far."""
        self.optimizer.zero_grad()
        self._gains.discard()

    def _accumulate(self, draws: Sequence[Draw], of: Sequence[Draw], scale: float) -> None:
        usual_weight = fmean(map(self.trainee.draw_weight, of))
        weights = (self.trainee.draw_weight(draw) / usual_weight for draw in draws)
        for loss, counts in pass_losses(self.trainee, self.ranks, draws, of[0]):
            shares = torch.tensor([next(weights) if counts else 0.0 for _ in range(len(loss.values))])
            weighted = loss.values * self.trainee.hardware.put(shares)
            (weighted.sum() * (scale / len(of))).backward()
            if counts:
                columns = (weighted, loss.levels, loss.values if loss.errors is None else loss.errors)
                self._rows.append(torch.stack([self.trainee.hardware.put(c.detach().float()) for c in columns], 1))
                for name, value in loss.metrics.items():
                    self._metrics.setdefault(name, []).append(value.detach().float().reshape(()))

    def update(self, lr: float, scale: float = 1) -> Update:
        """`scale` is what `accumulate` was given."""
        self._gains.settle()
        self.ranks.sum_gradients(self.parameters)
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        if scale != 1:
            torch._foreach_div_(gradients, scale)
        norm = torch.nn.utils.get_total_norm(gradients)
        rows = [row for part in self.ranks.gather(self._own_rows().tolist()) for row in part]
        loss = math.fsum(row[0] for row in rows) / len(rows) if all(math.isfinite(row[0]) for row in rows) else math.nan
        metrics = {name: torch.stack(values).mean().item() for name, values in self._metrics.items()}
        applied = math.isfinite(loss) and math.isfinite(norm.item())
        if applied:
            limit = self.trainee.settings.max_grad_norm
            if limit and norm.item() > limit:
                torch.nn.utils.clip_grads_with_norm_(self.parameters, limit, norm)
            for group in self.optimizer.param_groups:
                group["lr"] = lr
            self.optimizer.step()
        self.optimizer.zero_grad()
        self._rows = []
        self._metrics = {}
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        return Update(applied, loss, norm.item(), [(row[1], row[2]) for row in rows], finite)

    def _own_rows(self) -> torch.Tensor:
        return torch.cat(self._rows).cpu() if self._rows else torch.zeros(0, 3)

    def require_finite(self) -> None:
        if not torch.stack([parameter.isfinite().all() for parameter in self.parameters]).all():
            raise WoodshedError(
                "The weights are no longer finite and were not saved; resume with a lower " + setting("lr") + "."
            )

    def partial_step(self) -> dict[str, torch.Tensor]:
        """Every rank's gradients so far, unsummed, so that a resume adds them up in the same order."""
        own = {name: p.grad.cpu().contiguous() for name, p in self.named.items() if p.grad is not None}
        own |= {_GAINS + name: gradient.cpu().contiguous() for name, gradient in self._gains.gathered().items()}
        parts = self.ranks.gather({**own, "rows": self._own_rows()})
        return {f"{rank}/{name}": tensor for rank, part in enumerate(parts) for name, tensor in part.items()}

    def save(self, folder: Path, step: int, partial: dict[str, torch.Tensor] | None) -> None:
        self.trainee.save(folder, step)
        optimizers.save(self.optimizer, folder / self.trainee.optimizer_file)
        if partial:
            save_file(partial, folder / _PARTIAL)

    def restore_partial(self, folder: Path) -> None:
        saved = load_file(folder / _PARTIAL)
        mine = f"{self.ranks.rank}/"
        self._rows = [self.trainee.hardware.put(saved[f"{mine}rows"].clone())]
        for name, parameter in self.named.items():
            if mine + name in saved:
                parameter.grad = torch.empty_like(parameter).copy_(saved[mine + name])
        gains = mine + _GAINS
        self._gains.restore({key.removeprefix(gains): saved[key] for key in saved if key.startswith(gains)})
