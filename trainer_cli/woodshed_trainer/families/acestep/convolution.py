"""Convolutions over [time, channels] as matrix products, with no padding, and the Snakes on either side of them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ...modeling.kernels.transforms import Transform, multiplied

Convolution = Callable[[Tensor], Tensor]


class Snake(NamedTuple):
    """x + gain sin²(alpha x). It leaves zero at zero, so it may come after a convolution's padding."""

    alpha: Tensor
    gain: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        wave = (x * self.alpha.to(x.dtype)).sin_()
        return torch.addcmul(x, wave.mul_(wave), self.gain.to(x.dtype), out=wave)

    def for_kernels(self) -> Tensor:
        return torch.stack([self.alpha / math.pi, self.gain])

    def compiled(self) -> Callable[[Tensor], Tensor]:
        from ...modeling.kernels.compiling import launch
        from ...modeling.kernels.snake import before_products

        channels = self.for_kernels()

        def snake(x: Tensor) -> Tensor:
            out = x.new_empty(1, *x.shape)
            launch(before_products, x.contiguous(), channels, 1, 1, out)
            return out[0]

        return snake


def direct(kernel: Tensor, bias: Tensor, dilation: int = 1) -> Convolution:
    """One product for each tap of `kernel`, which is [taps, in, out]."""
    kernel = kernel.contiguous()

    def convolve(x: Tensor) -> Tensor:
        rows = len(x) - (len(kernel) - 1) * dilation
        out = torch.addmm(bias, x[:rows], kernel[0])
        for tap in range(1, len(kernel)):
            out.addmm_(x[tap * dilation : tap * dilation + rows], kernel[tap])
        return out

    return convolve


def _spectra(transform: Transform, kernel: Tensor) -> Tensor:
    of_kernel = torch.from_numpy(transform.kernel).float().to(kernel.device)
    return (of_kernel @ kernel.flatten(1).float()).view(-1, *kernel.shape[1:]).to(kernel.dtype)


def _in_whole_blocks(x: Tensor, transform: Transform, dilation: int) -> tuple[Tensor, int]:
    """The signal with zeros after it, and how many of the outputs are real."""
    rows = len(x) - (transform.block - transform.hop) * dilation
    spare = -rows % (transform.hop * dilation)
    return torch.nn.functional.pad(x, (0, 0, 0, spare)) if spare else x, rows


def transformed(transform: Transform, kernel: Tensor, bias: Tensor, dilation: int = 1) -> Convolution:
    """The same as `direct`, in fewer products."""
    inputs, outputs = kernel.shape[1:]
    hop = transform.hop
    spectra = _spectra(transform, kernel)
    of_signal = torch.from_numpy(multiplied(transform.signal)).float().to(kernel)
    of_result = torch.from_numpy(multiplied(transform.result)).float().to(kernel)

    def convolve(x: Tensor) -> Tensor:
        x, rows = _in_whole_blocks(x, transform, dilation)
        # Samples `dilation` apart form signals of their own, which lie side by side in this view.
        blocks = x.reshape(-1, dilation * inputs).unfold(0, transform.block, hop).permute(2, 0, 1).flatten(1)
        products = torch.bmm((of_signal @ blocks).view(len(spectra), -1, inputs), spectra)
        result = (of_result @ products.flatten(1)).view(hop, -1, dilation, outputs).transpose(0, 1)
        return torch.add(result, bias, out=x.new_empty(result.shape)).view(-1, outputs)[:rows]

    return convolve


def fused(
    transform: Transform, kernel: Tensor, bias: Tensor, dilation: int, before: Snake, after: Snake | None
) -> Convolution:
    """`transformed` between its Snakes, in compiled kernels. There is one `after` a Fourier transform, and no other."""
    from ...modeling.kernels.compiling import launch
    from ...modeling.kernels.snake import after_products, before_products

    inputs, outputs = kernel.shape[1:]
    hop = transform.hop
    spectra = _spectra(transform, kernel)
    first = before.for_kernels()
    second = bias.float()[None]
    if after:
        second = torch.cat([second, after.for_kernels()])

    def convolve(x: Tensor) -> Tensor:
        x, rows = _in_whole_blocks(x, transform, dilation)
        blocks = (len(x) - (transform.block - hop) * dilation) // hop
        signal = x.new_empty(len(spectra), blocks, inputs)
        launch(before_products, x.contiguous(), first, hop, dilation, signal)
        out = x.new_empty(blocks * hop, outputs)
        launch(after_products, torch.bmm(signal, spectra), second, hop, dilation, out)
        return out[:rows]

    return convolve
