"""A language model's attention for one new token, with the heads' norms and positions and the cache's update."""

from typing import Any

import numpy as np
from numba import prange

from .compiling import kernel, narrowed, widened


@kernel()
def _positioned(head: Any, gain: Any, eps: float, cos: Any, sin: Any) -> Any:
    """An empty `gain` stands for no norm."""
    normed = head.copy()
    if len(gain):
        squares = np.float32(0)
        for j in range(len(head)):
            squares += head[j] * head[j]
        inverse = np.float32(1 / np.sqrt(squares / len(head) + eps))
        for j in range(len(head)):
            normed[j] *= inverse * gain[j]
    half = len(head) // 2
    turned = np.empty_like(normed)
    for j in range(half):
        turned[j] = normed[j] * cos[j] - normed[half + j] * sin[j]
        turned[half + j] = normed[half + j] * cos[j] + normed[j] * sin[j]
    return turned


@kernel()
def _attend(query: Any, keys: Any, values: Any, out: Any) -> None:
    scale = np.float32(len(query) ** -0.5)
    scores = np.empty(len(keys), np.float32)
    for token in range(len(keys)):
        score = np.float32(0)
        for j in range(len(query)):
            score += query[j] * widened(keys[token, j])
        scores[token] = score * scale
    top = scores.max()
    total = np.float32(0)
    for token in range(len(keys)):
        scores[token] = np.exp(scores[token] - top)
        total += scores[token]
    mixed = np.zeros(len(query), np.float32)
    for token in range(len(keys)):
        share = scores[token] / total
        for j in range(len(mixed)):
            mixed[j] += share * widened(values[token, j])
    for j in range(len(mixed)):
        out[j] = mixed[j]


@kernel(parallel=True)
def attend_to_cache(
    query: Any, key: Any, value: Any, gains: Any, eps: float, cos: Any, sin: Any, cache: Any, length: int, out: Any
) -> None:
    """The token's parts are [heads, size], and `gains` has the query's norm and then the key's.

    `cache` is [2, key heads, room, size]. It holds `length` tokens, and must have room for this one.
    """
    sharing = len(query) // len(key)
    for head in prange(len(key)):
        keys = cache[0, head, : length + 1]
        values = cache[1, head, : length + 1]
        positioned = _positioned(key[head], gains[1], eps, cos, sin)
        for j in range(len(positioned)):
            keys[length, j] = narrowed(positioned[j], keys)
            values[length, j] = narrowed(value[head, j], values)
        for own in range(np.int64(head) * sharing, np.int64(head + 1) * sharing):
            _attend(_positioned(query[own], gains[0], eps, cos, sin), keys, values, out[own])
