"""3x3 convolutions in a quarter of the multiplications: F(4x4, 3x3) of Lavin and Gray (2016).

These convolutions are four fifths of a stock step on a CPU, where PyTorch computes them directly.
The method is an algebraic identity, so results differ by rounding alone. Images here are [n, h, w, c].
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

_POINTS = (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)  # these round several times less than the usual 0, 1, -1, 2, -2
_AT_ONCE = 2**19  # values of an image batch, so that their transforms stay in the processor's cache


def _evaluation(terms: int) -> Tensor:
    """From a polynomial's coefficients to its values at the points and at infinity (Toom-Cook)."""
    rows = [[point**power for power in range(terms)] for point in _POINTS]
    return torch.tensor([*rows, [0] * (terms - 1) + [1]], dtype=torch.float64)


# Each acts on a whole flattened tile, so that a transform is one matrix product.
_INPUT, _KERNEL, _OUTPUT = (
    torch.kron(matrix.contiguous(), matrix.contiguous()).float()
    for matrix in (_evaluation(6).inverse().T, _evaluation(3), _evaluation(4).T)
)


def _transform(matrix: Tensor, tiles: Tensor) -> Tensor:
    """From [tiles, points, c] to [new points, tiles, c]. Many small products beat one wide one here."""
    return torch.bmm(matrix.expand(len(tiles), -1, -1), tiles).transpose(0, 1)


def _tiles(images: Tensor, side: int) -> Tensor:
    """A view of the tiles that start at every fourth pixel: [n, rows, columns, side, side, c]."""
    return images.unfold(1, side, 4).unfold(2, side, 4).permute(0, 1, 2, 4, 5, 3)


def _spectrum(images: Tensor) -> Tensor:
    return _transform(_INPUT, _tiles(pad(images, (0, 0, 1, 1, 1, 1)), 6).reshape(-1, 36, images.shape[3]))


def _write(product: Tensor, images: Tensor) -> None:
    tiles = _tiles(images, 4)
    tiles.copy_(_transform(_OUTPUT, product.transpose(0, 1)).transpose(0, 1).view(tiles.shape))


def _parts(inputs: Tensor, outputs: Tensor) -> Iterator[slice]:
    count, height, width, channels = inputs.shape
    step = max(1, _AT_ONCE // (height * width * max(channels, outputs.shape[3])))
    return (slice(start, start + step) for start in range(0, count, step))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(images, weight)
        kernel = _transform(_KERNEL, weight.flatten(2).mT)
        result = images.new_empty(*images.shape[:3], len(weight))
        for part in _parts(images, result):
            _write(_spectrum(images[part]) @ kernel.mT, result[part])
            result[part].add_(bias)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The images' gradient is `grad` convolved with the mirrored kernel; the weight's shares its spectrum."""
        images, weight = ctx.saved_tensors
        mirrored = _KERNEL.flip(1)
        kernel = _transform(mirrored, weight.flatten(2).mT)
        images_grad = images.new_empty(images.shape)
        kernel_grad = kernel.new_zeros(kernel.shape)
        for part in _parts(images, grad):
            spectrum = _spectrum(grad[part])
            _write(spectrum @ kernel, images_grad[part])
            spread = _transform(_OUTPUT.T, _tiles(images[part], 4).reshape(-1, 16, images.shape[3]))
            kernel_grad.baddbmm_(spectrum.mT, spread)
        return images_grad, (kernel_grad.view(36, -1).T @ mirrored).view(weight.shape), grad.sum((0, 1, 2))


def convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`conv2d(x, weight, bias, padding=1)` for float32 on a CPU. The result is channels-last."""
    height, width = x.shape[2:]
    images = x.permute(0, 2, 3, 1)
    if height % 4 or width % 4:
        padded = pad(images, (0, 0, 0, -width % 4, 0, -height % 4))
        return _Convolution.apply(padded, weight, bias)[:, :height, :width].contiguous().permute(0, 3, 1, 2)
    return _Convolution.apply(images, weight, bias).permute(0, 3, 1, 2)
