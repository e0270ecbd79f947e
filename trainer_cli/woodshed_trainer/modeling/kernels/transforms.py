"""The transforms by which a convolution takes fewer products. This file does not load numba.

For a block x of the signal and a kernel k, the block's outputs are result · ((signal · x) ⊙ (kernel · k)).
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

LANES = 16  # channels that the kernels transform at once, which in float32 is a line of the processor's cache


class Transform(NamedTuple):
    """`signal` and `result` are given as sparse factors, in the order in which they are applied."""

    signal: list[np.ndarray]  # together [products, block]
    kernel: np.ndarray  # [products, taps]
    result: list[np.ndarray]  # together [hop, products]

    @property
    def block(self) -> int:
        return self.signal[0].shape[1]

    @property
    def hop(self) -> int:
        return len(self.result[-1])


def multiplied(factors: list[np.ndarray]) -> np.ndarray:
    return reduce(np.matmul, reversed(factors))


def _butterflies(size: int, pairs: list[tuple[int, int]]) -> np.ndarray:
    """Replaces each pair by its sum and its difference."""
    matrix = np.eye(size)
    for pair in pairs:
        matrix[np.ix_(pair, pair)] = [[1, 1], [1, -1]]
    return matrix


def _fourier(block: int, taps: int) -> Transform:
    """Overlap-save with a real DFT, and Gauss's three products for a complex one."""
    half = block // 2
    angle = 2 * np.pi / block * np.outer(np.arange(half + 1), np.arange(block))
    real = np.cos(angle[[0, -1]])
    cos = np.cos(angle[1:-1])
    sin = np.sin(angle[1:-1])
    dft = np.concatenate([real, cos, sin])
    signal = np.concatenate([real, cos - sin, cos, -sin])
    kernel = np.concatenate([real, cos, sin - cos, cos + sin])
    result = np.concatenate([real / 2, cos - sin, -sin, -cos]) * 2 / block
    # Each wave is even or odd about the block's middle and about its quarter, so folding twice empties most of the DFT.
    once = _butterflies(block, [(n, block - n) for n in range(1, half)])
    even = [(n, half - n) for n in range(half // 2)]
    odd = [(block - n, half + n) for n in range(1, half // 2)]
    twice = _butterflies(block, even + odd)
    rest = dft @ np.linalg.inv(twice @ once)
    inverse = np.linalg.inv(dft)
    return Transform(
        signal=[once, twice, rest, signal @ inverse],
        kernel=kernel[:, :taps],
        result=[(result @ inverse).T, rest.T, twice.T, once.T[: block - taps + 1]],
    )


FOURIER = _fourier(16, taps=7)  # 23 products in place of 70; a longer block was no faster
WINOGRAD = Transform(  # F(3, 2) of Lavin and Gray (2016): 4 in place of 6
    signal=[np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, -1, 0, 1]])],
    kernel=np.array([[1, 0], [0.5, 0.5], [0.5, -0.5], [0, 1]]),
    result=[np.array([[1, 1, 1, 0], [0, 1, -1, 0], [0, 1, 1, 1]])],
)
