"""Attention on [batch, time, heads, size], where several query heads may share a key head."""

import torch
from torch import Tensor
from torch.nn import functional

from .chunked_attention import chunked_attention
from .products import compute_dtype


def _lacks_fused_kernel(query: Tensor) -> bool:
    """MPS has one only where no gradient is needed. Without AMX, a CPU's bf16 kernel is no faster than its fp32."""
    if query.device.type == "cpu":
        return query.dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported()
    return query.device.type == "mps" and torch.is_grad_enabled()


def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *, causal: bool = False) -> Tensor:
    """`mask` is added to the scores. In its place, `causal` hides from each position those after it."""
    query, key, value = (x.to(compute_dtype(x)) for x in (query, key, value))
    if _lacks_fused_kernel(query):
        if causal:
            mask = query.new_full((query.shape[1], key.shape[1]), -torch.inf).triu_(1)
        return chunked_attention(query, key, value, mask)
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    on_cpu = query.device.type == "cpu"
    # With a mask or in float32, a GPU has no fused kernel for shared heads.
    if not on_cpu and key.shape[1] < query.shape[1]:
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    mixed = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=causal, enable_gqa=on_cpu)
    return mixed.transpose(1, 2)


def attend_causally(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return attend(query, key, value, causal=True)


class Band:
    """Attention of one clip to positions at most `window` away.

    Queries go in chunks of `window`, each with its own keys and its two neighbours', so the cost is linear in length.
    """

    def __init__(self, length: int, window: int, like: Tensor) -> None:
        self.window = window
        self.chunked = length > 4 * window  # below that, the padding costs what the chunks save
        places = torch.arange(length, device=like.device)
        queries = places[:, None]
        keys = places
        if self.chunked:
            starts = places[::window, None, None, None]
            queries = starts + places[:window, None]
            keys = starts - window + places[: 3 * window]
        hidden = ((queries - keys).abs() > window) | (keys < 0) | (keys >= length)
        # Added, not boolean: the kernel would make and keep such a copy in every layer.
        self.mask = like.new_zeros(hidden.shape, dtype=compute_dtype(like)).masked_fill_(hidden, -torch.inf)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if not self.chunked:
            return attend(query, key, value, self.mask)
        window = self.window
        length = query.shape[1]
        spare = -length % window
        chunks = functional.pad(query, (0, 0, 0, 0, 0, spare)).view(-1, window, *query.shape[2:])
        padded = (functional.pad(x.squeeze(0), (0, 0, 0, 0, window, window + spare)) for x in (key, value))
        key, value = (_Neighbours.apply(x.unflatten(0, (-1, window))) for x in padded)
        return attend(chunks, key, value, self.mask).reshape(1, -1, *query.shape[2:])[:, :length]


class _Neighbours(torch.autograd.Function):
    """Each chunk between the ones before and after it, as a view. `unfold` does this with a slow gradient."""

    @staticmethod
    def forward(ctx: object, chunks: Tensor) -> Tensor:
        return chunks.as_strided((len(chunks) - 2, 3 * chunks.shape[1], *chunks.shape[2:]), chunks.stride())

    @staticmethod
    def backward(ctx: object, gradient: Tensor) -> Tensor:
        before, own, after = gradient.chunk(3, dim=1)
        total = own.new_zeros(len(own) + 2, *own.shape[1:])
        total[:-2] += before
        total[1:-1] += own
        total[2:] += after
        return total
