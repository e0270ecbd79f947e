"""Which frames of a clip the model is given. A mask is True where a frame is kept."""

from dataclasses import dataclass
from random import Random
from typing import Literal, Self, get_args

import torch

from woodshed_schemas.settings import StableAudioSettings

MaskKind = Literal["segments", "full", "causal", "spans"]
Span = tuple[int, int]


@dataclass(frozen=True)
class Masking:
    shares: tuple[float, ...]  # of each kind, in the order of MaskKind
    max_segments: int
    max_spans: int
    span_count_weights: tuple[float, ...]
    hidden_range: tuple[float, float]  # the least and the most of a clip that spans hide

    @classmethod
    def of(cls, settings: StableAudioSettings) -> Self:
        return cls(
            settings.mask_type_probabilities,
            settings.max_mask_segments,
            settings.max_spans,
            settings.span_count_weights,
            settings.mask_ratio_range,
        )


def _segments(frames: int, random: Random, most: int) -> list[Span]:
    count = random.randint(1, most)
    lengths = [random.randint(1, max(1, frames // count)) for _ in range(count)]
    return [(start := random.randint(0, frames - length), start + length) for length in lengths]


def _span_lengths(frames: int, random: Random, masking: Masking) -> list[int]:
    hidden = max(1, int(random.uniform(*masking.hidden_range) * frames))
    odds = masking.span_count_weights
    odds = (odds + odds[-1:] * masking.max_spans)[: masking.max_spans]
    count = min(random.choices(range(1, len(odds) + 1), odds)[0], hidden)
    shares = [1 - random.random() for _ in range(count)]
    # Each span has one frame for certain, and shares the others.
    lengths = [1 + int(share / sum(shares) * (hidden - count)) for share in shares]
    lengths[0] += hidden - sum(lengths)
    return lengths


def _spans(frames: int, random: Random, masking: Masking) -> list[Span]:
    placed: list[Span] = []
    for length in sorted(_span_lengths(frames, random, masking), reverse=True):
        starts = range(frames - length + 1)
        for start in (*random.choices(starts, k=50), *starts):
            if all(start + length <= before or after <= start for before, after in placed):
                placed.append((start, start + length))
                break
    return placed


def inpaint_mask(
    valid: int, frames: int, random: Random, masking: Masking, kind: MaskKind | None = None
) -> torch.Tensor:
    """Hide some of the first `valid` frames, and never none. Padding that the model attends to counts as given."""
    shares = masking.shares
    kind = kind or random.choices(get_args(MaskKind)[: len(shares)], shares)[0]
    if kind == "segments":
        hidden = _segments(valid, random, masking.max_segments)
    elif kind == "spans":
        hidden = _spans(valid, random, masking)
    else:
        hidden = [(random.randrange(valid), valid) if kind == "causal" else (0, frames)]
    kept = torch.ones(frames, dtype=torch.bool)
    for start, stop in hidden:
        kept[start:stop] = False
    return kept
