"""Pairing a batch's clips with its noises so that the paths between them are short."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def assignment(clean: Tensor, noise: Tensor, rounds: int = 20) -> list[int]:
    """Which noise each clip takes. Sinkhorn, then greedy by row: Le Lan et al. (2024), MelodyFlow."""
    cost = torch.cdist(clean.flatten(1), noise.flatten(1)).square()
    plan = -cost / cost.mean()
    for _ in range(rounds):
        plan = plan.log_softmax(1).log_softmax(0)
    taken: list[int] = []
    for row in plan:
        row[taken] = -torch.inf
        taken.append(int(row.argmax()))
    return taken


def coupled_noise(clips: Sequence[Tensor], generators: Sequence[torch.Generator], couple: bool) -> list[Tensor]:
    """Gaussian noise for each [frames, channels] clip on the CPU; the clips may differ in length.

    Uncoupled, a clip's noise depends on its own generator alone.
    """
    if not couple or len(clips) < 2:
        return [torch.randn(clip.shape, generator=own) for clip, own in zip(clips, generators, strict=True)]
    padded = pad_sequence([clip.float() for clip in clips], batch_first=True)
    noise = torch.stack([torch.randn(padded.shape[1:], generator=own) for own in generators])
    return [noise[index, : len(clip)] for index, clip in zip(assignment(padded, noise), clips, strict=True)]
