"""Held-out loss, on windows, noise and noise levels that never change."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from woodshed_schemas.items import Item

from ..data.draw import Draw
from ..data.order import derive
from ..families.base import Family
from ..runtime.ranks import Ranks
from ..state.history import LEVELS, Measurement, Probe
from .stepping import round_losses

_FORWARD_SHARE = 0.45  # of a training pass, where the weights are frozen or few


def choose_probes(held_out: Sequence[Item]) -> list[Probe]:
    """Every level for every item; a lone item gets two windows, so that its spread can be seen."""
    windows = range(2 if len(held_out) == 1 else 1)
    return [Probe(item=item.name, window=w, level=level) for item in held_out for w in windows for level in LEVELS]


def interval(total_steps: int, probes: int, per_step: float) -> int:
    """Steps between measurements: twenty a run, or fewer if they would take over a tenth of it.

    A short run still gets four, at up to a third of its time, since overfitting shows only between measurements.
    """
    cost = _FORWARD_SHARE * probes / per_step  # in steps
    return math.ceil(max(1, total_steps / 20, 2 * cost, min(10 * cost, total_steps / 4)))


def measure(
    family: Family[Any], ranks: Ranks, items: Sequence[Item], probes: Sequence[Probe], phase: str = "validate"
) -> list[float]:
    """Each probe's loss, under whichever weights the caller has put in place."""
    by_name, settings = {item.name: item for item in items}, family.settings
    draws = [
        Draw(by_name[probe.item], derive(settings.seed, "probe", probe.item, probe.window, probe.level), n, probe.level)
        for n, probe in enumerate(probes)
    ]
    rounds, positions, values = ranks.deal(draws, settings.batch_size), [], [torch.zeros(0)]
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
    groups = {level: [loss for probe, loss in pairs if probe.level == level] for level in LEVELS}
    return {str(level): sum(losses) / len(losses) for level, losses in groups.items()}
