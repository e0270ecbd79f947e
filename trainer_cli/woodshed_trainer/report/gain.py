"""How much lower the held-out loss is, and how sure that is, from paired differences of fixed probes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy.special import bdtrc, stdtrit

from ..history import Measurement, Probe

Unit = Literal["item", "window", "probe"]
FLOOR = 1e-4  # a smaller share of the loss is no effect, however regular: any downhill step is regular
_ENOUGH = 4  # fewer units than this say next to nothing about their own spread


class Gain(BaseModel):
    """A fall in loss, as a share of the loss before."""

    share: float
    margin: float | None  # half of the 95% interval; None for a single probe
    unit: Unit  # what was counted as independent evidence
    units: int
    better: int  # how many of them improved

    @property
    def real(self) -> bool:
        """Clear of its margin, or in so many units that chance would not do it (one large gain widens a margin)."""
        clear = self.margin is not None and self.share > self.margin
        return self.share > FLOOR and (clear or bdtrc(self.better - 1, self.units, 0.5) < 0.035)


class Evidence:
    """The probes, pooled into the largest units of which there are enough: items, else windows, else none.

    Probes of one song rise and fall together, so counting each would overstate the certainty.
    """

    def __init__(self, probes: Sequence[Probe], groups: Mapping[str, str]) -> None:
        items = [groups.get(probe.item, probe.item) for probe in probes]
        choices: dict[Unit, Sequence[Hashable]] = {
            "item": items,
            "window": [(item, probe.window) for item, probe in zip(items, probes, strict=True)],
            "probe": range(len(probes)),
        }
        self.unit: Unit = next((unit for unit, keys in choices.items() if len(set(keys)) >= _ENOUGH), "probe")
        numbers: dict[Hashable, int] = {}
        self._units = np.array([numbers.setdefault(key, len(numbers)) for key in choices[self.unit]])

    def _pooled(self, measurement: Measurement) -> np.ndarray:
        return np.bincount(self._units, measurement.losses)

    def gain(self, before: Sequence[Measurement], after: Sequence[Measurement]) -> Gain:
        """From the best of `before` to the best of `after`."""
        first, second = (_best_by_the_rest(np.array([self._pooled(m) for m in side])) for side in (before, after))
        falls = (first - second) / max(first.mean(), 1e-30)
        count = len(falls)
        margin = stdtrit(count - 1, 0.975) * falls.std(ddof=1) / count**0.5 if count > 1 else None
        return Gain(share=falls.mean(), margin=margin, unit=self.unit, units=count, better=int((falls > 0).sum()))


def _best_by_the_rest(losses: np.ndarray) -> np.ndarray:
    """Each unit's loss at the step that the other units would pick, from [steps, units].

    The lowest of many noisy measurements is low by luck; a unit that had no say in the choice shares none of it.
    """
    picks = (losses.sum(1, keepdims=True) - losses).argmin(0)
    return losses[picks, np.arange(losses.shape[1])]


def fell(curve: Sequence[tuple[int, float]]) -> bool:
    """Whether the training loss ended clearly below where it began."""
    losses = np.array([loss for _, loss in curve if np.isfinite(loss)])
    if len(losses) < 6:
        return False
    early, late = losses[: max(3, len(losses) // 5)], losses[-max(3, len(losses) // 3) :]
    return bool(early.mean() - late.mean() > 2 * np.sqrt(early.var(ddof=1) / len(early) + late.var(ddof=1) / len(late)))


def by_part(keys: Sequence[Hashable], base: Measurement, trained: Measurement) -> dict[Hashable, tuple[float, float]]:
    """The mean loss before and after, for the probes that share each key."""
    pairs: dict[Hashable, list[tuple[float, float]]] = {}
    for key, before, after in zip(keys, base.losses, trained.losses, strict=True):
        pairs.setdefault(key, []).append((before, after))
    return {key: (sum(b for b, _ in own) / len(own), sum(a for _, a in own) / len(own)) for key, own in pairs.items()}
