"""Held-out loss, on windows, noise and noise levels that never change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import torch

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.protocol.items import Item

from ..data.draw import Draw
from ..data.order import derive
from ..families.base import Family, Loss
from ..runtime.hardware import Hardware
from ..runtime.ranks import Ranks
from ..state.history import Measurement, Probe
from .stepping import round_losses

_FORWARD_SHARE = 0.45  # of a training pass, where the weights are frozen or few


def _draw_of(probe: Probe) -> tuple[str, int, float]:
    return probe.item, probe.window, probe.level


def passes(probes: Sequence[Probe]) -> int:
    """How many draws a measurement takes. The parts of one draw are measured together."""
    return len(set(map(_draw_of, probes)))


def lone_probe(items: Sequence[Item], family: Family[Any]) -> Probe:
    """For a run that holds nothing out: the cheapest test that the model works."""
    return Probe(item=min(items, key=family.effort).name, window=0, level=0.5)


def not_finite(model: torch.nn.Module, name: str, precision: str) -> WoodshedError:
    """Why the base model's loss is not finite. Its inputs are, since the cache takes no others."""
    cause = f"its weights are finite, so the arithmetic overflows in {precision}; set precision to fp32"
    if precision == "fp32":
        cause = "it overflows even in fp32, so its files are likely damaged; download it again, or choose another"
    for key, tensor in (*model.named_parameters(), *model.named_buffers()):
        if not tensor.isfinite().all():
            cause = f"its weight {key} holds NaN or infinity; download it again, or choose another"
            break
    return WoodshedError(f"The loss of the base model {name} is not finite before any training: {cause}.")


def _interval(total_steps: int, most: int, cost: float) -> int:
    """Steps between `most` measurements of `cost` steps each, or between fewer if they would take over a tenth.

    A short run still gets four, at up to a third of its time, since overfitting shows only between measurements.
    """
    return math.ceil(max(1, total_steps / most, 2 * cost, min(10 * cost, total_steps / 4)))


@dataclass(frozen=True)
class Cadence:
    """Steps between measurements. They begin close together, since a few items can be learned by heart early on."""

    first: int
    widest: int

    @classmethod
    def of(cls, total_steps: int, default_steps: int, probes: int, per_step: float) -> Self:
        """However long the run, the first comes within a quarter of the default length. With none, they are even."""
        cost = _FORWARD_SHARE * probes / per_step
        widest = _interval(total_steps, 20, cost)
        if not default_steps:
            return cls(widest, widest)
        first = _interval(min(total_steps, default_steps), 40, cost)
        return cls(min(first, math.ceil(default_steps / 4)), widest)

    def gap_after(self, step: int) -> int:
        return min(max(self.first, step // 2), self.widest)

    def count(self, total_steps: int) -> int:
        """With the last step's, and without the base model's."""
        step = 0
        early = 0
        while step < total_steps and self.gap_after(step) < self.widest:
            step += self.gap_after(step)
            early += 1
        return early + math.ceil(max(0, total_steps - step) / self.widest)


def closing_cost(hardware: Hardware) -> float:
    """The closing check's time, in measurements. After int8 it measures the base too, and both at half the pace."""
    return 4 if hardware.int8 else 1


def measure(
    family: Family[Any], ranks: Ranks, items: Sequence[Item], probes: Sequence[Probe], phase: str = "validate"
) -> list[float]:
    """Each probe's weighted loss, under whichever weights the caller has put in place."""
    by_name = {item.name: item for item in items}
    settings = family.settings
    positions = {key: n for n, key in enumerate(dict.fromkeys(map(_draw_of, probes)))}
    draws = [
        Draw(by_name[name], derive(settings.seed, "probe", name, window, level), n, level)
        for (name, window, level), n in positions.items()
    ]
    rounds = ranks.deal(draws, settings.batch_size)
    own: dict[int, dict[str, float]] = {}
    with torch.no_grad():
        for done, mine in enumerate(rounds):
            family.watch.phase(phase, done, len(rounds))
            family.watch.check()
            losses = [loss for loss, counts in round_losses(family, ranks, mine, draws[0]) if counts]
            own |= zip((draw.position for draw in mine), chain.from_iterable(map(_by_draw, losses)), strict=True)
    family.watch.phase(phase, len(rounds), len(rounds))
    found = {position: parts for share in ranks.gather(own) for position, parts in share.items()}
    return [probe.weight * found[positions[_draw_of(probe)]][probe.part] for probe in probes]


def _by_draw(loss: Loss) -> list[dict[str, float]]:
    """Each draw's loss by part. The whole has no name."""
    parts = {"": loss.values, **loss.parts}
    rows = torch.stack(list(parts.values()), 1).float().cpu().tolist()
    return [dict(zip(parts, row, strict=True)) for row in rows]


def by_level(probes: Sequence[Probe], measurement: Measurement) -> dict[str, float]:
    """Empty where the probes are parts of one draw, which has no noise."""
    pairs = list(zip(probes, measurement.losses, strict=True))
    levels = sorted({probe.level for probe in probes if not probe.part})
    groups = {level: [loss for probe, loss in pairs if probe.level == level] for level in levels}
    return {f"{level:g}": sum(losses) / len(losses) for level, losses in groups.items()}
