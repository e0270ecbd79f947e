"""How much lower the held-out loss is, and how sure that is, from paired differences of fixed probes."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
from pydantic import BaseModel
from scipy.special import stdtr, stdtrit

from ..state.history import Measurement, Probe

FLOOR = 1e-4  # a smaller share of the loss is no effect, however regular: any downhill step is regular
_CHANCE = 0.05
ENOUGH_ITEMS = 6  # with fewer, luck alone improves nearly all of them too often to rule it out
_FLIPS = 10  # two to this power is how many sign patterns are tried


class Gain(BaseModel):
    """A fall in loss, as a share of the loss before."""

    share: float
    margin: float | None  # half of the 95% interval; None for a single probe
    chance: float  # of so large a gain from luck, given that it is the best of several steps
    items: int  # duplicates count as one
    items_better: int
    probes: int
    probes_better: int

    @property
    def real(self) -> bool:
        return self.share > FLOOR and self.chance <= _CHANCE and 2 * self.items_better >= self.items


class Evidence:
    """The probes, pooled by item, because those of one song rise and fall together.

    A few items can't show how songs differ. Then each probe counts, and the result holds for those items alone.
    """

    def __init__(self, probes: Sequence[Probe], groups: Mapping[str, str]) -> None:
        """`groups` gives duplicates one name, since they are one piece of evidence."""
        self._items = _numbered([groups.get(probe.item, probe.item) for probe in probes])
        pooled = self._items.max() + 1 >= ENOUGH_ITEMS
        self._units = self._items if pooled else np.arange(len(probes))
        # The levels are chosen, not drawn, so that they gain unequally is no uncertainty.
        levels = _numbered([probe.level for probe in probes])
        repeated = not pooled and np.bincount(levels).min() > 1
        self._strata = levels if repeated else np.zeros(self._units.max() + 1, int)

    def gain(self, before: Measurement, after: Sequence[Measurement]) -> Gain:
        """From `before` to the best of `after`."""
        by_probe = np.subtract(before.losses, [m.losses for m in after]) / max(sum(before.losses), 1e-30)
        falls = np.array([np.bincount(self._units, row) for row in by_probe]) * len(self._strata)
        chosen = by_probe.sum(1).argmax()
        best = falls[chosen]
        by_item = np.bincount(self._items, by_probe[chosen])
        share = best.mean()
        margin = None
        chance = _chance_by_signs(falls)
        if freedom := len(best) - self._strata.max() - 1:
            means = np.bincount(self._strata, best) / np.bincount(self._strata)
            error = max(np.sqrt(np.square(best - means[self._strata]).sum() / freedom / len(best)), 1e-30)
            margin = stdtrit(freedom, 0.975) * error
            # Student's t sees a clear gain at only some levels, which signs miss. Bonferroni pays for the choice
            # of step, and the factor of two for having a second test.
            chance = min(chance, 2 * len(after) * stdtr(freedom, -share / error))
        return Gain(
            share=share,
            margin=margin,
            chance=chance,
            items=len(by_item),
            items_better=(by_item > 0).sum(),
            probes=len(before.losses),
            probes_better=(by_probe[chosen] > 0).sum(),
        )


def _numbered(keys: Sequence[Hashable]) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _chance_by_signs(falls: np.ndarray) -> float:
    """How often the best step would gain as much if each unit were as likely to rise as to fall.

    This is Westfall and Young's maximum statistic on [steps, units]; steps that move together count as one.
    """
    means = falls.mean(1)
    units = falls.shape[1]
    # A step that is plainly worse was never a rival, and its large changes would drown the others'.
    rivals = falls[(means == means.max()) | (means > -falls.std(1) / units**0.5)]
    if units <= _FLIPS:
        flips = np.arange(2**units)[:, None] >> np.arange(units) & 1
    else:
        flips = np.random.default_rng(0).integers(0, 2, (2**_FLIPS, units))
        flips[0] = 0
    luck = ((1 - 2.0 * flips) @ rivals.T).max(1)
    return float((luck >= luck[0]).mean())  # the first pattern flips nothing


def fell(curve: Sequence[tuple[int, float]]) -> bool:
    """Whether the training loss ended clearly below where it began."""
    losses = np.array([loss for _, loss in curve if np.isfinite(loss)])
    if len(losses) < 6:
        return False
    early = losses[: max(3, len(losses) // 5)]
    late = losses[-max(3, len(losses) // 3) :]
    return bool(early.mean() - late.mean() > 2 * np.sqrt(early.var(ddof=1) / len(early) + late.var(ddof=1) / len(late)))


def by_part(
    probes: Sequence[Probe], key: Callable[[Probe], str], base: Measurement, trained: Measurement
) -> dict[str, tuple[float, float]]:
    """The weighted mean loss before and after, for the probes that share each key. An empty key leaves one out."""
    rows: dict[str, list[tuple[float, float, float]]] = {}
    for probe, before, after in zip(probes, base.losses, trained.losses, strict=True):
        rows.setdefault(key(probe), []).append((before, after, probe.weight))
    sums = {name: map(sum, zip(*own, strict=True)) for name, own in rows.items() if name}
    return {name: (before / weight, after / weight) for name, (before, after, weight) in sums.items()}
