"""How much lower the held-out loss is, and how sure that is. Each item counts once, however many probes it has."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache

import numpy as np
from scipy.special import stdtrit

from woodshed_schemas.protocol.report import Gain

from ..state.history import Measurement, Probe

ENOUGH_ITEMS = 6  # with fewer, luck alone improves all of them too often to rule it out
_REDRAWS = 4096
_SHARE_ALONE = 0.6  # of the chance, for rotations alone; the rest allows for noise that is not normal


class Evidence:
    """The probes, pooled by item, because those of one song rise and fall together."""

    def __init__(self, probes: Sequence[Probe], groups: Mapping[str, str]) -> None:
        """`groups` gives duplicates one name, since they are one piece of evidence."""
        self._items = np.unique([groups.get(probe.item, probe.item) for probe in probes], return_inverse=True)[1]

    def gain(self, before: Measurement, after: Sequence[Measurement]) -> Gain:
        """From `before` to the best of `after`."""
        falls = np.subtract(before.losses, [m.losses for m in after])
        best = int(falls.sum(1).argmax())
        losses = np.bincount(self._items, before.losses).clip(1e-30)
        shares = np.array([np.bincount(self._items, row) for row in falls]) / losses  # [steps, items]
        items = len(losses)
        margin = stdtrit(items - 1, 0.975) * shares[best].std(ddof=1) / items**0.5 if items > 1 else None
        return Gain(
            share=falls[best].sum() / losses.sum(),
            margin=margin,
            chance=min(1, _chance(shares)),
            least=shares[best].min(),
            items=items,
            items_better=(shares[best] > 0).sum(),
            probes=len(before.losses),
            probes_better=(falls[best] > 0).sum(),
        )


def _chance(shares: np.ndarray) -> float:
    """Signs see a gain that is uneven, but need six items; rotations need two. Where both can tell, each gets half."""
    items = shares.shape[1]
    by_rotations = _luck(shares, _rotations(items))
    if items < ENOUGH_ITEMS:
        return by_rotations / _SHARE_ALONE
    return 2 * min(_luck(shares, _signs(items)), by_rotations)


def _luck(shares: np.ndarray, redraws: np.ndarray) -> float:
    """How often noise of this shape would have a best step on which the items agree as well.

    A row of `redraws` weighs the items in place of a row of ones. The best step is picked again for each, which
    pays for the choice exactly, whether the steps move together or not. The score rises with Student's t.
    """
    lengths = np.linalg.norm(shares, axis=1).clip(1e-30)

    def score(totals: np.ndarray) -> np.ndarray:
        return totals.max(-1) / lengths[totals.argmax(-1)]

    return float((score(redraws @ shares.T) >= score(shares.sum(1)) - 1e-9).mean())


@cache
def _signs(items: int) -> np.ndarray:
    """Fisher's test, exact where each item is as likely to rise as to fall."""
    if 2**items <= _REDRAWS:
        return 1 - 2.0 * (np.arange(2**items)[:, None] >> np.arange(items) & 1)
    return np.random.default_rng(0).choice([-1.0, 1.0], (_REDRAWS, items))


@cache
def _rotations(items: int) -> np.ndarray:
    """The rotation test (Langsrud, 2005), exact where the items' noise is normal."""
    directions = np.random.default_rng(0).normal(size=(_REDRAWS, items))
    return directions * items**0.5 / np.linalg.norm(directions, axis=1, keepdims=True)


def gain_on(
    names: Collection[str], probes: Sequence[Probe], groups: Mapping[str, str], before: Measurement, after: Measurement
) -> Gain | None:
    """On these items alone. None if no probe is of them."""
    chosen = [index for index, probe in enumerate(probes) if probe.item in names]
    if not chosen:
        return None

    def narrowed(measurement: Measurement) -> Measurement:
        return Measurement(step=measurement.step, losses=[measurement.losses[index] for index in chosen])

    return Evidence([probes[index] for index in chosen], groups).gain(narrowed(before), [narrowed(after)])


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
