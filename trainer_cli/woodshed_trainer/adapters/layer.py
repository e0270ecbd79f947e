"""One adapted layer. The adapted weight is never formed: each kind is a few thin products beside the frozen one."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..modeling.constants import once
from ..modeling.frozen import recomputed
from ..modeling.int8 import StoredWeight, int8_product
from ..modeling.products import FrozenLinear, device_of, product
from .dropout import dropped_product
from .kinds import BASES, Tensors

Layer = nn.Linear | nn.Conv1d
Multiply = Callable[[Tensor, Tensor | None], Tensor]  # an input times the frozen weight, plus a bias
_EPSILON = 1e-12
_MAGNITUDES = {"magnitude_r", "magnitude_c"}


class Adapter(nn.Module):
    """The tensors of one layer, named as in `kinds`; which of them are there decides the kind."""

    def __init__(self, tensors: Mapping[str, Tensor], scale: float, dropout: float = 0) -> None:
        super().__init__()
        self.scale = scale
        self.dropout = dropout
        self.strength = 1.0
        self.held_rows: Tensor | None = None  # the gains on its rows, while `gains.Gains` holds them
        self._squares: dict[str, Tensor] = {}
        for name, tensor in tensors.items():
            own = tensor.detach().to(torch.float32, copy=True).contiguous()
            if name in BASES:
                self.register_buffer(name, own, persistent=False)
            else:
                self.register_parameter(name, nn.Parameter(own))

    def tensors(self) -> Tensors:
        return dict(self.named_parameters()) | dict(self.named_buffers())

    def factors(self) -> tuple[Tensor, Tensor]:
        """B and A, whose product is the change before any magnitudes, with scale and strength in B."""
        own = self.tensors()
        scale = self.scale * self.strength
        if "lora_A" in own:
            return scale * own["lora_B"], own["lora_A"]
        if "M_xs" in own:
            return own["U"] @ (scale * own["M_xs"]), own["V"].T
        small = scale * own["lokr_w1"]
        up = own.get("lokr_w2_a", own.get("lokr_w2"))
        assert up is not None
        down = own["lokr_w2_b"] if "lokr_w2_b" in own else torch.eye(up.shape[1], device=up.device)
        return torch.kron(small, up), torch.kron(torch.eye(small.shape[1], device=up.device), down)

    def change(self, weight: Tensor) -> Tensor:
        """What this adapter adds to `weight`, as a float32 matrix of out by in. For export, not for training."""
        own = self.tensors()
        change = torch.mm(*self.factors())
        base = weight.flatten(1).to(change.device).float()
        if not self.strength or not _MAGNITUDES & own.keys():
            return change
        adapted = base + change
        for name, axis in (("magnitude_r", 1), ("magnitude_c", 0)):
            if name in own:
                adapted = adapted * own[name].unsqueeze(axis) / (adapted.norm(dim=axis, keepdim=True) + _EPSILON)
        return adapted - base

    def forward(
        self, x: Tensor, multiply: Multiply, weight: Tensor, bias: Tensor | None, stored: StoredWeight | None = None
    ) -> Tensor:
        """`stored` is what a GPU holds of a `weight` that is in main memory."""
        if not self.strength:
            return multiply(x, bias)
        own = self.tensors()
        rate = self.dropout * self.training
        if "lokr_w1" in own and not _MAGNITUDES & own.keys():
            return multiply(x, bias) + self._kronecker(own, x, rate)
        up, down, rows, columns = once(self._parts, weight, stored)
        if columns is not None:
            x = x * columns
        y = multiply(x, bias if rows is None else None)
        y = _AddProduct.apply(y, dropped_product(x, down, rate), up.to(y.dtype))
        if rows is None:
            return y
        # A gain near 1 would be rounded to 1 in bf16, so only its excess is, at the cost of a slower gradient.
        y = y * rows if y.dtype == rows.dtype else torch.addcmul(y, y, (rows - 1).to(y.dtype))
        return y if bias is None else y.add_(bias.to(y.dtype))

    def _parts(
        self, weight: Tensor, stored: StoredWeight | None
    ) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        own = self.tensors()
        device = next(iter(own.values())).device
        with torch.autocast(device.type, enabled=False):  # a norm is a small difference of large sums
            up, down = self.factors()
            if self.held_rows is not None:
                return up, down, self.held_rows, None
            return up, down, *self._gains(own, weight, stored, up, down)

    def _kronecker(self, own: Tensors, x: Tensor, rate: float) -> Tensor:
        """kron(w1, w2) x: w2 acts within each group of inputs, and w1 mixes the groups where they are thinnest."""
        small = self.scale * self.strength * own["lokr_w1"]
        first = own["lokr_w2"] if "lokr_w2" in own else own["lokr_w2_b"]
        thin = dropped_product(x.unflatten(-1, (small.shape[1], -1)), first, rate)
        mixed = functional.linear(thin.mT, small).mT
        return (functional.linear(mixed, own["lokr_w2_a"]) if "lokr_w2_a" in own else mixed).flatten(-2)

    def _gains(
        self, own: Tensors, weight: Tensor, stored: StoredWeight | None, up: Tensor, down: Tensor
    ) -> tuple[Tensor | None, Tensor | None]:
        """The factors on the rows and on the columns of W + B A that give them their magnitudes."""
        rows = columns = None
        if "magnitude_r" in own:
            squares = self.squared_norms("rows", weight, up.device)
            rows = gain(own["magnitude_r"], squares, times_weight(down, weight, stored).T, up, down @ down.T)
        if "magnitude_c" in own:
            if rows is None:
                squares = self.squared_norms("columns", weight.T, up.device)
                weighted = up
            else:
                squares = recomputed(lambda gains: gains.square() @ weight.to(up.device).float().square(), rows)
                weighted = rows.square()[:, None] * up
            columns = gain(own["magnitude_c"], squares, product(weighted.T, weight.T).T, down.T, weighted.T @ up)
        return rows, columns

    def squared_norms(self, name: str, matrix: Tensor, device: torch.device) -> Tensor:
        """Found at the first call, because only then is a sharded weight whole."""
        if name not in self._squares:
            self._squares[name] = matrix.detach().float().square().sum(1).to(device)
        return self._squares[name]


def times_weight(down: Tensor, weight: Tensor, stored: StoredWeight | None) -> Tensor:
    """A Wᵀ, without fetching a weight from main memory where the GPU holds it in 8 bits."""
    return int8_product(down, stored) if stored else product(down, weight)


def stored_weight(layer: Layer) -> StoredWeight | None:
    held = getattr(layer, "int8", None)
    return held if isinstance(held, StoredWeight) else None


def gain(magnitude: Tensor, squares: Tensor, cross: Tensor, factor: Tensor, gram: Tensor) -> Tensor:
    """magnitude / |w + b A| for each row w, from |w|² + 2 (w Aᵀ)·b + b (A Aᵀ) bᵀ."""
    total = squares + ((2 * cross + factor @ gram) * factor).sum(-1)
    return magnitude / (total.clamp_min(1e-30).sqrt() + _EPSILON)  # the root has no gradient at an all-zero row


class _AddProduct(torch.autograd.Function):
    """y += h Bᵀ within the matrix product. Autograd would copy y to do that through a view."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, thin: Tensor, up: Tensor) -> Tensor:
        ctx.mark_dirty(y)
        ctx.save_for_backward(thin, up)
        y.view(-1, len(up)).addmm_(thin.reshape(-1, up.shape[1]), up.T)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        thin, up = ctx.saved_tensors
        rows = gradient.reshape(-1, len(up))
        return gradient, (rows @ up).view(thin.shape), (thin.reshape(-1, up.shape[1]).T @ rows).T


class AdaptedLinear(FrozenLinear):
    adapter: Adapter | None

    def forward(self, input: Tensor) -> Tensor:
        if self.adapter is None:
            return super().forward(input)
        return self.adapter(input, self.multiply, self.weight, self.bias, stored_weight(self))


class AdaptedConv1d(nn.Conv1d):
    """A Linear layer on each window of the input."""

    adapter: Adapter | None

    def forward(self, input: Tensor) -> Tensor:
        if self.adapter is None:
            return super().forward(input)
        (taps,) = self.kernel_size
        (stride,) = self.stride
        (dilation,) = self.dilation
        mode = "constant" if self.padding_mode == "zeros" else self.padding_mode
        padded = functional.pad(input, self._reversed_padding_repeated_twice, mode)
        windows = padded.unfold(-1, dilation * (taps - 1) + 1, stride)[..., ::dilation].transpose(-3, -2)
        weight = self.weight.flatten(1)
        return self.adapter(windows.flatten(-2), lambda x, bias: product(x, weight, bias), weight, self.bias).mT


def swap(layer: Layer, adapter: Adapter | None) -> Adapter | None:
    """Put `adapter` on `layer`, in place, and return the one that was there."""
    previous = getattr(layer, "adapter", None)
    layer.__class__ = AdaptedLinear if isinstance(layer, nn.Linear) else AdaptedConv1d
    layer.register_module("adapter", adapter and adapter.to(device_of(layer)).train(layer.training))
    return previous
