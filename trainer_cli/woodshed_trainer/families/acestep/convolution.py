"""Convolutions over [time, channels] as matrix products, with no padding."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Convolution = Callable[[Tensor], Tensor]

BLOCK = 16  # samples to a Fourier transform: more saves little arithmetic, and costs memory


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


def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """For the signal, the kernel and the result: a real DFT, with Gauss's three products for a complex one."""
    angle = 2 * math.pi / BLOCK * torch.outer(torch.arange(BLOCK // 2 + 1), torch.arange(BLOCK)).double()
    real = angle[[0, -1]].cos()
    cos = angle[1:-1].cos()
    sin = angle[1:-1].sin()
    return (
        torch.cat([real, cos - sin, cos, -sin]),
        torch.cat([real, cos, sin - cos, cos + sin]),
        torch.cat([real / 2, cos - sin, -sin, -cos]) * 2 / BLOCK,
    )


def spectral(kernel: Tensor, bias: Tensor, dilation: int = 1) -> Convolution:
    """The same as `direct`, by overlap-save. With 7 taps, 10 outputs take 23 products in place of 70."""
    taps, inputs, outputs = kernel.shape
    hop = BLOCK - taps + 1
    of_signal, of_kernel, of_result = (matrix.float().to(kernel.device) for matrix in _transforms())
    spectra = (of_kernel[:, :taps] @ kernel.flatten(1).float()).view(-1, inputs, outputs).to(kernel.dtype)
    of_signal = of_signal.to(kernel.dtype)
    of_result = of_result[:, :hop].T.contiguous().to(kernel.dtype)

    def convolve(x: Tensor) -> Tensor:
        rows = len(x) - (taps - 1) * dilation
        spare = -rows % (hop * dilation)
        if spare:
            x = torch.nn.functional.pad(x, (0, 0, 0, spare))
        # Samples `dilation` apart form signals of their own, which lie side by side in this view.
        blocks = x.reshape(-1, dilation * inputs).unfold(0, BLOCK, hop).permute(2, 0, 1).reshape(BLOCK, -1)
        products = torch.bmm((of_signal @ blocks).view(len(spectra), -1, inputs), spectra)
        result = (of_result @ products.flatten(1)).view(hop, -1, dilation, outputs).transpose(0, 1)
        return torch.add(result, bias, out=x.new_empty(result.shape)).view(-1, outputs)[:rows]

    return convolve
