"""Held-out loss, on windows, noise and noise levels that never change."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.items import Item

from ..data.draw import Draw
from ..data.order import derive
from ..families.base import Family
from ..runtime.hardware import Hardware
from ..runtime.ranks import Ranks
from ..state.history import Measurement, Probe
from .stepping import round_losses

_FORWARD_SHARE = 0.45  # of a training pass, where the weights are frozen or few


def choose_probes(held_out: Sequence[Item], levels: Sequence[float]) -> list[Probe]:
    """Every level for every item; a lone item gets two windows, so that its spread can be seen."""
    windows = range(2 if len(held_out) == 1 else 1)
    return [Probe(item=item.name, window=w, level=level) for item in held_out for w in windows for level in levels]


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


def interval(total_steps: int, probes: int, per_step: float) -> int:
    """Steps between measurements: twenty a run, or fewer if they would take over a tenth of it.

    A short run still gets four, at up to a third of its time, since overfitting shows only between measurements.
    """
    cost = _FORWARD_SHARE * probes / per_step  # in steps
    return math.ceil(max(1, total_steps / 20, 2 * cost, min(10 * cost, total_steps / 4)))


def closing_cost(hardware: Hardware) -> float:
    """The closing check's time, in measurements. After int8 it measures the base too, and both at half the pace."""
    return 4 if hardware.int8 else 1


def measure(
    family: Family[Any], ranks: Ranks, items: Sequence[Item], probes: Sequence[Probe], phase: str = "validate"
) -> list[float]:
    """Each probe's loss, under whichever weights the caller has put in place."""
    by_name = {item.name: item for item in items}
    settings = family.settings
    draws = [
        Draw(by_name[probe.item], derive(settings.seed, "probe", probe.item, probe.window, probe.level), n, probe.level)
        for n, probe in enumerate(probes)
    ]
    rounds = ranks.deal(draws, settings.batch_size)
    positions = []
    values = [torch.zeros(0)]
    with torch.no_grad():
        for done, mine in enumerate(rounds):
            family.watch.phase(phase, done, len(rounds))
            family.watch.check()
            positions += [draw.position for draw in mine]
            values += [
                loss.values.float().cpu() for loss, counts in round_losses(family, ranks, mine, draws[0]) if counts
            ]
    family.watch.phase(phase, len(rounds), len(rounds))
    parts = ranks.gather(list(zip(positions, torch.cat(values).tolist(), strict=True)))
    return [value for _, value in sorted(pair for part in parts for pair in part)]


def by_level(probes: Sequence[Probe], measurement: Measurement) -> dict[str, float]:
    pairs = list(zip(probes, measurement.losses, strict=True))
    levels = sorted({probe.level for probe in probes})
    groups = {level: [loss for probe, loss in pairs if probe.level == level] for level in levels}
    return {f"{level:g}": sum(losses) / len(losses) for level, losses in groups.items()}
