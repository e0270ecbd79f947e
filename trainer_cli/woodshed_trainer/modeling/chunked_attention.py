"""Attention as plain matrix products over a few queries at a time, where torch has no fused kernel worth using.

Like a fused kernel it keeps only its inputs, and works the weights out again in the backward pass.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_QUERIES = 256


def _grouped(x: Tensor, key_heads: int) -> Tensor:
    """From [batch, time, heads, size] to [batch, key heads, time, heads that share a key, size]."""
    return x.unflatten(2, (key_heads, -1)).transpose(1, 2)


def _rows(grouped: Tensor, part: slice) -> Tensor:
    return grouped[:, :, part].flatten(2, 3).contiguous()


def _write(grouped: Tensor, part: slice, rows: Tensor) -> None:
    grouped[:, :, part] = rows.unflatten(2, (-1, grouped.shape[3]))


def _weights(query: Tensor, keys: Tensor, mask: Tensor | None) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Each part of the queries, its scaled rows, and their attention to `keys`, [batch, key heads, time, size]."""
    grouped = _grouped(query, keys.shape[1])
    if mask is not None:
        mask = mask.to(query.dtype).expand(len(query), 1, query.shape[1], keys.shape[2])
    for start in range(0, query.shape[1], _QUERIES):
        part = slice(start, start + _QUERIES)
        rows = _rows(grouped, part) * query.shape[-1] ** -0.5
        scores = rows @ keys.mT
        if mask is not None:
            scores.unflatten(2, (-1, grouped.shape[3])).add_(mask[:, :, part, None])
        yield part, rows, scores.softmax(-1)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
        ctx.save_for_backward(query, key, value, mask)
        keys, values = (x.transpose(1, 2).contiguous() for x in (key, value))
        mixed = query.new_empty(query.shape)
        for part, _, weights in _weights(query, keys, mask):
            _write(_grouped(mixed, key.shape[2]), part, weights @ values)
        return mixed

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        query, key, value, mask = ctx.saved_tensors
        keys, values = (x.transpose(1, 2).contiguous() for x in (key, value))
        for_query = query.new_empty(query.shape)
        for_keys = torch.zeros_like(keys)
        for_values = torch.zeros_like(values)
        for part, rows, weights in _weights(query, keys, mask):
            for_mixed = _rows(_grouped(gradient, key.shape[2]), part)
            for_scores = torch.ops.aten._softmax_backward_data(for_mixed @ values.mT, weights, -1, weights.dtype)
            for_values += weights.mT @ for_mixed
            for_keys += for_scores.mT @ rows
            _write(_grouped(for_query, key.shape[2]), part, for_scores @ keys)
        return for_query.mul_(query.shape[-1] ** -0.5), for_keys.transpose(1, 2), for_values.transpose(1, 2), None


def chunked_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None) -> Tensor:
    """On [batch, time, heads, size], all of one precision. `mask` is added to the scores of every head."""
    return _Attention.apply(query, key, value, mask)


def working_bytes(tokens: int, heads: int, window: int = 0) -> int:
    """The backward pass holds a part's scores five times over, in float32 at most. A `Band` is a single part."""
    return 5 * 4 * heads * tokens * max(_QUERIES, 3 * window)
