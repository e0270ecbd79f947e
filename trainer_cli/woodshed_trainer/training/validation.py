"""Held-out loss, on windows, noise and noise levels that never change."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.messages import setting
from woodshed_schemas.protocol.items import Item

from ..data.draw import Draw
from ..data.order import derive
from ..families.trainee import Loss, Trainee
from ..runtime.ranks import Ranks
from ..setup.cadence import draw_of
from ..state.history import Measurement, Probe
from .stepping import pass_losses


def lone_probe(items: Sequence[Item], trainee: Trainee[Any, Any]) -> Probe:
    """For a run that holds nothing out: the cheapest test that the model works."""
    return Probe(item=min(items, key=trainee.costs.effort).name, window=0, timestep=0.5)


def not_finite(model: torch.nn.Module, name: str, precision: str) -> WoodshedError:
    """Why the base model's loss is not finite. Its inputs are, since the cache takes no others."""
    cause = f"its weights are finite, so the arithmetic overflows in {precision}; use " + setting("precision", "fp32")
    if precision == "fp32":
        cause = "it overflows even in fp32, so its files are likely damaged; download it again, or choose another"
    for key, tensor in (*model.named_parameters(), *model.named_buffers()):
        if not tensor.isfinite().all():
            cause = f"its weight {key} holds NaN or infinity; download it again, or choose another"
            break
    return WoodshedError(f"The loss of the base model {name} is not finite before any training: " + cause + ".")


def measure(
    trainee: Trainee[Any, Any], ranks: Ranks, items: Sequence[Item], probes: Sequence[Probe], phase: str = "validate"
) -> list[float]:
    """Each probe's weighted loss, under whichever weights the caller has put in place."""
    by_name = {item.name: item for item in items}
    settings = trainee.settings
    positions = {key: n for n, key in enumerate(dict.fromkeys(map(draw_of, probes)))}
    draws = [
        Draw(by_name[name], derive(settings.seed, "probe", name, window, timestep), n, timestep)
        for (name, window, timestep), n in positions.items()
    ]
    passes = ranks.deal(draws, settings.batch_size)
    own: dict[int, dict[str, float]] = {}
    with torch.no_grad():
        for done, mine in enumerate(passes):
            trainee.watch.phase(phase, done, len(passes))
            trainee.watch.check()
            losses = [loss for loss, counts in pass_losses(trainee, ranks, mine, draws[0]) if counts]
            own |= zip((draw.position for draw in mine), chain.from_iterable(map(_by_draw, losses)), strict=True)
    trainee.watch.phase(phase, len(passes), len(passes))
    found = {position: parts for share in ranks.gather(own) for position, parts in share.items()}
    return [probe.weight * found[positions[draw_of(probe)]][probe.part] for probe in probes]


def _by_draw(loss: Loss) -> list[dict[str, float]]:
    """Each draw's loss by part. The whole has no name."""
    parts = {"": loss.values, **loss.parts}
    rows = torch.stack(list(parts.values()), 1).float().cpu().tolist()
    return [dict(zip(parts, row, strict=True)) for row in rows]


def by_level(probes: Sequence[Probe], measurement: Measurement) -> dict[str, float]:
    """Empty where the probes are parts of one draw, which has no noise."""
    pairs = list(zip(probes, measurement.losses, strict=True))
    levels = sorted({probe.timestep for probe in probes if not probe.part})
    groups = {timestep: [loss for probe, loss in pairs if probe.timestep == timestep] for timestep in levels}
    return {f"{timestep:g}": sum(losses) / len(losses) for timestep, losses in groups.items()}
