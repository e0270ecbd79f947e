"""Products with a frozen weight, which is kept in one precision and used in another."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn

from ..runtime.hardware import release_memory
from ..storage.cache import Cache
from . import kernels, rates
from .int8 import Int8Weight, StoredWeight, int8_product, int8_weight
from .mapped import release_pages

_TILE = 2**18  # numbers
_THIN = range(4, 33)  # rows, as in DoRA's norms, for which MKL is faster with the weight on the left


def compute_dtype(x: Tensor) -> torch.dtype:
    """The precision of a matrix product on `x` here: autocast's, or else float32."""
    device = x.device.type
    autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if autocast else torch.promote_types(x.dtype, torch.float32)


class _Widened(torch.autograd.Function):
    """`product` for a weight of another precision or place. The wide copy is made again for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, resident: bool) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.resident = resident
        y = x.new_empty(*x.shape[:-1], len(weight))  # not a view, so that an adapter may add to it in place
        rows = x.reshape(-1, x.shape[-1])
        wide = weight.to(x.device).to(x.dtype).T
        if bias is not None:
            torch.addmm(bias.to(x.dtype), rows, wide, out=y.view(-1, len(weight)))
        elif len(rows) in _THIN and x.is_cpu and x.dtype == torch.float32:
            y.view(-1, len(weight)).copy_(torch.mm(wide.T, rows.T).T)
        else:
            torch.mm(rows, wide, out=y.view(-1, len(weight)))
        if not resident:
            release_pages(weight)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (weight,) = ctx.saved_tensors
        for_x = gradient @ weight.to(gradient.device).to(gradient.dtype)
        if not ctx.resident:
            release_pages(weight)
        return for_x, None, None, None


def _is_decoding(x: Tensor) -> bool:
    """A language model draws a token from a row or two, so on a CPU widening the weight is most of the work."""
    few_rows = 0 < x.numel() <= 2 * x.shape[-1]
    return few_rows and x.is_cpu and not torch.is_grad_enabled()


def _widened_in_registers(x: Tensor, weight: Tensor) -> Tensor:
    from .kernels import compiling, few_rows

    rows = x.reshape(-1, weight.shape[1]).float().contiguous()
    y = rows.new_empty(*x.shape[:-1], len(weight))
    compiling.launch(few_rows.times_bfloat16, rows, weight, y.view(len(rows), -1))
    return y.to(x.dtype)


def _widened_in_tiles(x: Tensor, weight: Tensor) -> Tensor:
    """Each tile is used while it is still in the processor's cache."""
    tiles = weight.split(max(1, _TILE // weight.shape[1]))
    wide = x.new_empty(tiles[0].shape)
    return torch.cat([x @ wide[: len(tile)].copy_(tile).T for tile in tiles], -1)


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, resident: bool = True) -> Tensor:
    """`functional.linear` for a frozen weight and bias of any precision. It keeps nothing of `x`."""
    x = x.to(compute_dtype(x))
    if resident and bias is None and _is_decoding(x):
        if kernels.takes_stored(weight):
            return _widened_in_registers(x, weight)
        if x.dtype != weight.dtype:
            return _widened_in_tiles(x, weight)
    return _Widened.apply(x, weight, bias, resident)


class FrozenLinear(nn.Linear):
    int8: Int8Weight | None = None
    resident = True  # else the weight is mapped in for each use, so that it adds nothing to an int8 run's memory
    gpu: torch.device | None = None  # where it computes, if its weight is left in main memory and copied for each use

    def multiply(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self.int8:
            return int8_product(x.to(compute_dtype(x)), self.int8, bias)
        return product(x, self.weight, bias, resident=self.resident)

    def forward(self, input: Tensor) -> Tensor:
        return self.multiply(input, self.bias)


def is_int8(layer: nn.Module) -> bool:
    """Whether its products are, and not only its storage."""
    return isinstance(layer, FrozenLinear) and layer.int8 is not None and not isinstance(layer.int8, StoredWeight)


def device_of(layer: nn.Linear | nn.Conv1d) -> torch.device:
    """Where it computes."""
    return getattr(layer, "gpu", None) or layer.weight.device


def frozen_layers(blocks: Iterable[nn.Module]) -> dict[str, FrozenLinear]:
    return {name: layer for name, layer in nn.ModuleList(blocks).named_modules() if isinstance(layer, FrozenLinear)}


def quantise(layer: FrozenLinear, compiled: bool = False, cache: Cache | None = None) -> None:
    """From now on its products use int8. Its weight stays as it is, for `unquantised`."""
    weight = layer.weight.detach()
    device = device_of(layer)
    layer.int8 = int8_weight(weight, compiled, cache) if device.type == "cpu" else StoredWeight(weight, device, cache)
    layer.resident = False
    release_pages(layer.weight)
    release_memory()  # glibc often can't reuse what the rounding freed, which at true size came to gigabytes


def suits_kernel(layers: Collection[FrozenLinear]) -> bool:
    """Whether a model of these layers is faster here on our own product. A miniature loads no compiler to find out."""
    if not layers or any(device_of(layer).type != "cpu" for layer in layers):
        return False
    width = median(min(layer.weight.shape) for layer in layers)
    return width >= rates.NARROWEST_MODEL and rates.kernel_is_faster()


def quantise_blocks(blocks: Iterable[nn.Module]) -> None:
    layers = frozen_layers(blocks).values()
    compiled = suits_kernel(layers)
    for layer in layers:
        quantise(layer, compiled)


@contextmanager
def unquantised(layers: Mapping[str, FrozenLinear]) -> Iterator[None]:
    """Within this, the layers use the weights that the user will play."""
    held = {name: layer.int8 for name, layer in layers.items()}
    try:
        for layer in layers.values():
            layer.int8 = None
        yield
    finally:
        for name, layer in layers.items():
            layer.int8 = held[name]
