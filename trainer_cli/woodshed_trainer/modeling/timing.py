"""Timing a slice of a model on this machine, for `plan` to scale up."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

import torch
from torch import Tensor, nn

from ..runtime.hardware import Hardware
from .int8 import LibraryWeight, StoredWeight

CHECK_SECONDS = 10  # of the clip that int8 is checked on: long enough to be typical, and quick even in fp32
_CHECK_PASSES = 7  # the check's time, in int8 passes: one of those, and one in fp32 that maps each weight in twice


def seconds(hardware: Hardware, work: Callable[[], object]) -> float:
    hardware.synchronize()
    began = time.perf_counter()
    work()
    hardware.synchronize()
    return time.perf_counter() - began


def usual_seconds(hardware: Hardware, work: Callable[[], object]) -> float:
    """The first call pays for fresh memory and for choosing kernels, so it is left out."""
    return median([seconds(hardware, work) for _ in range(4)][1:])


def pass_seconds(hardware: Hardware, forward: Callable[[], Tensor], repeats: int = 3) -> tuple[float, float]:
    """The usual seconds of `forward`, which gives a model's output, and of its backward pass if it has one."""
    losses: list[Tensor] = []

    def measure_loss() -> None:
        with hardware.autocast():
            losses.append(forward().float().square().mean())

    forwards = []
    backwards = []
    for _ in range(1 + repeats):
        forwards.append(seconds(hardware, measure_loss))
        loss = losses.pop()
        backwards.append(seconds(hardware, loss.backward) if torch.is_grad_enabled() else 0)
    return median(forwards[1:]), median(backwards[1:])


def quantising_seconds(hardware: Hardware, blocks: nn.Module, short_pass: float) -> float:
    """Rounding these blocks to int8 and checking the gradient, where a pass of the check's clip takes `short_pass`."""
    if not hardware.int8:
        return 0
    weight = torch.rand(1024, 2048)
    make = partial(StoredWeight, weight, hardware.device) if hardware.int8_storage else partial(LibraryWeight, weight)
    rounding = usual_seconds(hardware, make) / weight.numel()
    return rounding * sum(parameter.numel() for parameter in blocks.parameters()) + _CHECK_PASSES * short_pass
