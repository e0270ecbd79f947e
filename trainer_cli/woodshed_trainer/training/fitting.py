"""Settling what the settings leave to this machine, by its memory and by the hours allowed."""

import bisect
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from woodshed_schemas.items import Item
from woodshed_schemas.units import size

from ..data.order import Order
from ..families.base import Family, Speeds
from ..runtime.ranks import Ranks
from ..storage.cache import Cache
from . import budget

FEWEST_STEPS = 50  # a costlier option is not worth a run too short to teach anything
_UPDATE_RATE = 300e6  # trained parameters a second on a CPU, through the norm and the optimizer


def parallel_ranks(family: Family[Any], ranks: int) -> int:
    """Ranks on a CPU divide the same cores."""
    return 1 if family.hardware.device.type == "cpu" else ranks


def step_seconds(family: Family[Any], speeds: Speeds, fit: budget.Fit, order: Order, ranks: int) -> float:
    settings, on_cpu = family.settings, family.hardware.device.type == "cpu"
    one_pass = speeds.forward * (1 + fit.recompute / max(1, fit.needs.blocks)) + speeds.backward
    passes = order.per_epoch / order.steps_per_epoch / settings.batch_size / parallel_ranks(family, ranks)
    return (one_pass * passes + on_cpu * fit.needs.trainable / _UPDATE_RATE) * 100 / settings.training_intensity


def best_option(
    family: Family[Any], items: Sequence[Item], order: Order, cache: Cache, ranks: int, sharing: int
) -> int:
    """The index of the last of `family.options` that fits, or 0. The family is left with any one of them."""
    options, hours, watch = family.options(items), family.settings.hours, family.watch
    if len(options) == 1:
        return 0
    if hours:
        family.adopt(options[0])
        watch.phase("probe", 0, 1, "timing this machine")
        speeds, timed_effort = family.measure_speeds(items, cache), fmean(map(family.effort, items))
        watch.phase("probe", 1, 1, "timing this machine")

    def obstacle(option: dict[str, float]) -> str:
        watch.check()
        family.adopt(option)
        fit = budget.tightest(family, items, ranks, sharing)
        if not fit.has_room:
            return f"stay within {size(fit.budget)} of memory"
        if hours:
            step = step_seconds(family, speeds, fit, order, ranks) * fmean(map(family.effort, items)) / timed_effort
            preparing = speeds.encode / parallel_ranks(family, ranks) + speeds.load
            if preparing + FEWEST_STEPS * step > 3600 * hours:
                return f"leave time for {FEWEST_STEPS} steps"
        return ""

    best = bisect.bisect_left(options, True, lo=1, key=lambda option: bool(obstacle(option))) - 1
    if best + 1 < len(options):
        watch.note(f"To {obstacle(options[best + 1])}, clips are shorter than they could be.")
    return best


def settle(
    family: Family[Any],
    items: Sequence[Item],
    order: Order,
    cache: Cache,
    ranks: Ranks,
    sharing: int,
    before: dict[str, float],
) -> dict[str, float]:
    """Have the family adopt what every rank can afford. A run keeps what it had `before`, on any machine."""
    options = family.options(items)
    option = before
    if not before or before.keys() != options[0].keys():  # the user may since have given those settings
        found: list[int] = []
        ranks.apart(family.watch, lambda: found.append(best_option(family, items, order, cache, ranks.size, sharing)))
        option = options[min(ranks.gather(found[0]))]
    family.adopt(option)
    return option
