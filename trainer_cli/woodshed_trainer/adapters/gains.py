"""DoRA's gains, worked out once for each update and for all layers of one shape together.

They depend on the weights alone, and layer by layer they would be half of the kernels that a GPU is asked to launch.
The passes of a step add up the gradient for the gains, and `settle` carries it on to the adapters.
"""

from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..runtime.hardware import Hardware
from .kinds import Recipe, shapes
from .layer import Adapter, Layer, gain, stored_weight, times_weight


def _has_only_row_gains(names: Container[str]) -> bool:
    return "magnitude_r" in names and "magnitude_c" not in names


def held_bytes(recipe: Recipe, weights: Iterable[torch.Size], hardware: Hardware) -> int:
    """What the gains keep for their own backward pass: A once, and B's shape twice."""
    if hardware.device.type == "cpu":
        return 0
    held = [weight for weight in weights if _has_only_row_gains(shapes(recipe, weight))]
    return sum(4 * recipe.rank * (weight[1:].numel() + 2 * weight[0]) for weight in held)


class _Member(NamedTuple):
    name: str
    layer: Layer
    adapter: Adapter


class Gains:
    """Of the layers with a magnitude for each row and none for the columns."""

    def __init__(self, model: nn.Module) -> None:
        groups: dict[tuple[torch.Size, ...], list[_Member]] = {}
        for name, layer in model.named_modules():
            adapter = getattr(layer, "adapter", None)
            if not (isinstance(layer, Layer) and isinstance(adapter, Adapter)):
                continue
            own = adapter.tensors()
            if _has_only_row_gains(own):
                groups.setdefault(tuple(tensor.shape for tensor in own.values()), []).append(
                    _Member(name, layer, adapter)
                )
        self._groups = list(groups.values())
        self._stacks: list[Tensor] = []  # one for each group, with its graph
        self._rows: dict[str, Tensor] = {}  # the same values as leaves, by layer

    def _work_out(self) -> None:
        if self._stacks:
            return
        stacks = list(map(_stacked_gains, self._groups))
        for group, stack in zip(self._groups, stacks, strict=True):
            for member, rows in zip(group, stack.detach(), strict=True):
                self._rows[member.name] = rows.detach().requires_grad_()
        self._stacks = stacks

    @contextmanager
    def held(self) -> Iterator[None]:
        """Around a pass and its backward pass. The weights must not change until `settle` or `discard`."""
        self._work_out()
        members = [member for group in self._groups for member in group]
        try:
            for member in members:
                member.adapter.held_rows = self._rows[member.name]
            yield
        finally:
            for member in members:
                member.adapter.held_rows = None

    def settle(self) -> None:
        """Add what the passes have gathered to the adapters' gradients."""
        if self._stacks:
            gathered = [torch.stack([self._gradient(member.name) for member in group]) for group in self._groups]
            torch.autograd.backward(self._stacks, gathered)
        self.discard()

    def _gradient(self, name: str) -> Tensor:
        rows = self._rows[name]
        return torch.zeros_like(rows) if rows.grad is None else rows.grad

    def discard(self) -> None:
        self._stacks = []
        self._rows = {}

    def gathered(self) -> dict[str, Tensor]:
        """By layer, for saving a part-done step."""
        return {name: rows.grad for name, rows in self._rows.items() if rows.grad is not None}

    def restore(self, gathered: Mapping[str, Tensor]) -> None:
        for name, gradient in gathered.items():
            self._work_out()
            self._rows[name].grad = torch.empty_like(self._rows[name]).copy_(gradient)


def _stacked_gains(group: list[_Member]) -> Tensor:
    magnitudes, squares, crosses, ups, downs = [], [], [], [], []
    for _, layer, adapter in group:
        weight = layer.weight.flatten(1)
        up, down = adapter.factors()
        magnitudes.append(adapter.tensors()["magnitude_r"])
        squares.append(adapter.squared_norms("rows", weight, up.device))
        crosses.append(times_weight(down, weight, stored_weight(layer)))
        ups.append(up)
        downs.append(down)
    down = torch.stack(downs)
    return gain(
        torch.stack(magnitudes), torch.stack(squares), torch.stack(crosses).mT, torch.stack(ups), down @ down.mT
    )
