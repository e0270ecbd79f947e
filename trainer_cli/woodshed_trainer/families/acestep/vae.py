"""The Oobleck VAE as a chain of streams over [time, channels].

Each layer takes its input in tiles that fit the processor's cache, and holds back just the samples that its
kernel still needs. So nothing is computed twice, memory does not grow with length, and the result is that of
the stock module on the whole signal at once.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...modeling.kernels import NARROWEST_MODEL, instructions
from ...modeling.kernels.transforms import FOURIER, LANES, WINOGRAD, Transform
from .convolution import Convolution, Snake, direct, fused, transformed

Stage = Callable[[Iterable[Tensor]], Iterator[Tensor]]

_TILE = 2**18  # numbers in a tile, on a CPU
_ROWS = 720  # the fewest rows that repay reading a wide layer's weights
_LARGEST_TAP = 2**24  # weights; the transform of a larger one would take hundreds of megabytes


class _Place(NamedTuple):
    device: torch.device
    dtype: torch.dtype
    compiled: bool

    @property
    def tile_scale(self) -> int:
        """With few passes between the products, more rows for each product gain more than the cache does."""
        if self.device.type != "cpu":
            return 8
        return 2 if self.compiled else 1


def _compiles(stock: Any, device: torch.device) -> bool:
    widths = [parameter.numel() for name, parameter in stock.named_parameters() if name.endswith("alpha")]
    suits = max(widths) >= NARROWEST_MODEL and all(width % LANES == 0 for width in widths)
    return suits and device.type == "cpu" and instructions() is not None


def _transform(taps: int, inputs: int, outputs: int, *, compiled: bool) -> Transform | None:
    """Unless it is compiled, a transform pays only for seven taps in a layer of middling width."""
    if not compiled:
        return FOURIER if taps == 7 and 64 <= inputs <= 512 else None
    if taps == 2:
        return WINOGRAD if inputs * outputs <= _LARGEST_TAP else None
    return FOURIER


def _stage(
    apply: Callable[[Tensor], Tensor], kernel: Tensor, place: _Place, pad: int, overlap: int, unit: int = 1
) -> Stage:
    """Pad the signal with zeros, and apply a layer to tiles that overlap. A tile advances by whole units."""
    zeros = kernel.new_zeros(pad, kernel.shape[1])
    hop = max(_TILE // max(kernel.shape[1:]), _ROWS) * place.tile_scale
    hop = max(hop // unit, 1) * unit

    def run(stream: Iterable[Tensor]) -> Iterator[Tensor]:
        parts = [zeros]
        length = pad
        for block in itertools.chain(stream, [zeros]):
            parts.append(block)
            length += len(block)
            if length >= hop + overlap:
                held = torch.cat(parts)
                while len(held) >= hop + overlap:
                    yield apply(held[: hop + overlap])
                    held = held[hop:]
                parts = [held]
                length = len(held)
        if length > overlap:
            yield apply(torch.cat(parts))

    return run


def _own(weight: Tensor, place: _Place) -> Tensor:
    """A copy, so that the mapped file can be let go."""
    return weight.detach().to(place.device, torch.float32, copy=True)


def _folded(conv: Any, place: _Place) -> tuple[Tensor, Tensor]:
    """The kernel as [taps, in, out] with its weight norm applied, and the bias."""
    weight = _own(conv.weight_v, place)
    weight *= _own(conv.weight_g, place) / weight.square().sum((1, 2), keepdim=True).sqrt()
    bias = weight.new_zeros(conv.out_channels) if conv.bias is None else _own(conv.bias, place)
    kernel = weight.permute(2, 0, 1) if conv.transposed else weight.permute(2, 1, 0)
    return kernel.to(place.dtype), bias.to(place.dtype)


def _snake(module: Any, place: _Place, repeats: int = 1) -> Snake:
    alpha, beta = (_own(log, place).exp().flatten().repeat(repeats) for log in (module.alpha, module.beta))
    return Snake(alpha, (beta + 1e-9).reciprocal())


def _activation(snake: Snake | None, place: _Place) -> Callable[[Tensor], Tensor]:
    if snake is None:
        return lambda x: x
    return snake.compiled() if place.compiled else snake.__call__


def _activated(
    kernel: Tensor, bias: Tensor, place: _Place, before: Snake, after: Snake | None = None, dilation: int = 1
) -> tuple[Convolution, int]:
    """A convolution between its Snakes, and the rows of which it computes a whole number."""
    transform = _transform(*kernel.shape, compiled=place.compiled)
    unit = transform.hop * dilation if transform else 1
    if transform and place.compiled:
        return fused(transform, kernel, bias, dilation, before, after), unit
    convolve = transformed(transform, kernel, bias, dilation) if transform else direct(kernel, bias, dilation)
    first = _activation(before, place)
    second = _activation(after, place)
    return lambda x: second(convolve(first(x))), unit


def _plain(conv: Any, snake: Any, place: _Place) -> Stage:
    kernel, bias = _folded(conv, place)
    convolve = direct(kernel, bias)
    activate = _activation(snake and _snake(snake, place), place)
    return _stage(lambda x: convolve(activate(x)), kernel, place, conv.padding[0], len(kernel) - 1)


def _residual(unit: Any, place: _Place) -> Stage:
    (dilation,) = unit.conv1.dilation
    (pad,) = unit.conv1.padding
    kernel, bias = _folded(unit.conv1, place)
    convolve, rows = _activated(kernel, bias, place, _snake(unit.snake1, place), _snake(unit.snake2, place), dilation)
    mix, mix_bias = _folded(unit.conv2, place)
    mix = mix[0].contiguous()

    def apply(x: Tensor) -> Tensor:
        return (x[pad:-pad] + mix_bias).addmm_(convolve(x), mix)

    return _stage(apply, kernel, place, pad, 2 * pad, unit=rows)


def _down(conv: Any, snake: Any, place: _Place) -> Stage:
    """The kernel is two strides long: two taps, once each stride's samples are read as one row."""
    (stride,) = conv.stride
    kernel, bias = _folded(conv, place)
    convolve, _ = _activated(kernel.reshape(2, -1, len(bias)), bias, place, _snake(snake, place, stride))

    def apply(x: Tensor) -> Tensor:
        return convolve(x[: len(x) // stride * stride].view(-1, stride * x.shape[1]))

    return _stage(apply, kernel, place, conv.padding[0], stride, unit=stride * (_ROWS // 3))


def _up(conv: Any, snake: Any, place: _Place) -> Stage:
    """The mirror of `_down`: two taps give a row that holds a stride's samples."""
    (stride,) = conv.stride
    (trim,) = conv.padding
    kernel, bias = _folded(conv, place)
    taps = kernel.unflatten(0, (2, stride)).flip(0).transpose(1, 2).flatten(2)
    convolve, rows = _activated(taps, bias.repeat(stride), place, _snake(snake, place))
    untrimmed = _stage(lambda x: convolve(x).view(-1, len(bias)), kernel, place, 1, 1, unit=rows)

    def run(stream: Iterable[Tensor]) -> Iterator[Tensor]:
        blocks = untrimmed(stream)
        held = next(blocks)[trim:]
        for block in blocks:
            yield held
            held = block
        yield held[:-trim]

    return run


def _chain(stages: list[Stage], place: _Place) -> Stage:
    def run(stream: Iterable[Tensor]) -> Iterator[Tensor]:
        blocks: Iterator[Tensor] = (block.to(place.device, place.dtype) for block in stream)
        for stage in stages:
            blocks = stage(blocks)
        return (block.cpu().float() for block in blocks)

    return run


def _units(block: Any, place: _Place) -> list[Stage]:
    return [_residual(unit, place) for unit in (block.res_unit1, block.res_unit2, block.res_unit3)]


def encoder(stock: Any, device: torch.device, dtype: torch.dtype = torch.float32) -> Stage:
    """From an OobleckEncoder's weights: audio in, the posterior's parameters out."""
    place = _Place(device, dtype, _compiles(stock, device))
    stages = [_plain(stock.conv1, None, place)]
    for block in stock.block:
        stages += [*_units(block, place), _down(block.conv1, block.snake1, place)]
    return _chain([*stages, _plain(stock.conv2, stock.snake1, place)], place)


def decoder(stock: Any, device: torch.device) -> Stage:
    """From an OobleckDecoder's weights: latents in, audio out."""
    place = _Place(device, torch.float32, _compiles(stock, device))
    stages = [_plain(stock.conv1, None, place)]
    for block in stock.block:
        stages += [_up(block.conv_t1, block.snake1, place), *_units(block, place)]
    return _chain([*stages, _plain(stock.conv2, stock.snake1, place)], place)


def posterior(parameters: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the standard deviation."""
    mean, scale = parameters.chunk(2, dim=-1)
    return mean, torch.nn.functional.softplus(scale) + 1e-4


def flops_per_frame(stock: Any) -> float:
    """Of an OobleckEncoder or an OobleckDecoder, computed directly. Their widths need not be the same."""
    total = 0.0
    rate = 1
    decodes = hasattr(stock.block[0], "conv_t1")
    for block in stock.block if decodes else reversed(stock.block):
        resampler = block.conv_t1 if decodes else block.conv1
        units = sum(p.numel() for name, p in block.named_parameters() if name.startswith("res_unit"))
        total += 2 * rate * (resampler.weight_v.numel() + resampler.stride[0] * units)
        rate *= resampler.stride[0]
    return total


def peak_bytes(stock: Any) -> int:
    """Of either half: its weights as stored and as rearranged, the largest twice over, and each layer's tiles."""
    sizes = [parameter.numel() for parameter in stock.parameters()]
    weights = 8 * sum(sizes) + 4 * max(sizes)
    cpu = torch.device("cpu")
    place = _Place(cpu, torch.float32, _compiles(stock, cpu))
    if place.compiled:  # only then are the three units of the widest block transformed
        products, taps = FOURIER.kernel.shape
        weights += 4 * 3 * (products - taps) * max(block.res_unit1.conv1.out_channels for block in stock.block) ** 2
    return weights + 16 * 4 * _TILE * place.tile_scale * len(stock.block)
