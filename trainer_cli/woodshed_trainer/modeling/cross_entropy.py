"""Cross-entropy in chunks, for a vocabulary so large that one copy of a song's logits takes gigabytes.

A chunk size of 0 means no chunking. A mean is over the targets that are not `ignore_index`, and is 0 if there are none.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .frozen import recomputed
from .mapped import let_go, read_rows
from .products import arithmetic

IGNORED = -100
HEAD_ROWS = 2048  # of the head at once: enough for a fast product, and 8 kB of logits for each token


def _mean(total: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    return total / (targets != ignore_index).sum().clamp_min(1)


def _summed_loss(logits: Tensor, targets: Tensor, ignore_index: int) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, ignore_index=ignore_index, reduction="sum")


def chunked_cross_entropy(
    logits: Tensor | Sequence[Tensor], targets: Tensor, chunk_size: int = 128, ignore_index: int = IGNORED
) -> Tensor:
    """The mean loss of `logits`, [..., tokens, vocabulary], which may come in pieces along the tokens.

    The softmax is in float32, of `chunk_size` tokens at a time, and is worked out again in the backward pass.
    """
    pieces = [logits] if isinstance(logits, Tensor) else logits
    total = targets.new_zeros((), dtype=torch.float32)
    for piece, wanted in zip(pieces, targets.split([piece.shape[-2] for piece in pieces], -1), strict=True):
        size = chunk_size or max(1, wanted.numel())
        for chunk in zip(piece.flatten(0, -2).split(size), wanted.flatten().split(size), strict=True):
            total = total + recomputed(_summed_loss, *chunk, ignore_index)
    return _mean(total, targets, ignore_index)


class _HeadLosses(torch.autograd.Function):
    """A running softmax over the vocabulary (Milakov and Gimelshein, 2018).

    A token's gradient is the head's expected row less the target's row. The same sweep sums that up, so no logit is
    kept or made twice, and each row of the head is widened once. A mapped head is in memory only a chunk at a time.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: Tensor, targets: Tensor, chunk_size: int) -> Tensor:
        differentiated = ctx.needs_input_grad[0]
        x = hidden.to(arithmetic(hidden))
        peak = x.new_full((len(x), 1), -torch.inf, dtype=torch.float32)
        total = torch.zeros_like(peak)
        expected = torch.zeros_like(x, dtype=torch.float32)
        for stored in head.split(chunk_size or len(head)):
            rows = stored.to(x.dtype)
            logits = (x @ rows.T).float()
            higher = torch.maximum(peak, logits.amax(1, keepdim=True))
            shrink = (peak - higher).exp()
            odds = logits.sub_(higher).exp_()
            total = total * shrink + odds.sum(1, keepdim=True)
            if differentiated:
                expected.mul_(shrink).add_(odds.to(x.dtype) @ rows)
            peak = higher
            let_go(stored)
        chosen = read_rows(head, targets).to(x.dtype).float()
        if differentiated:
            ctx.save_for_backward(expected.div_(total).sub_(chosen))
        logit = (x * chosen).sum(1).to(x.dtype)  # rounded as it was among the others
        return (peak + total.log())[:, 0] - logit

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (slopes,) = ctx.saved_tensors
        return slopes * gradient[:, None], None, None, None


def fused_token_losses(
    hidden: Tensor, head: Tensor, targets: Tensor, chunk_size: int = HEAD_ROWS, ignore_index: int = IGNORED
) -> Tensor:
    """Each token's loss under the logits `hidden @ head.T`, which are made `chunk_size` rows of the head at a time.

    `head` is a frozen [vocabulary, width] of any precision. The result is shaped as `targets`, and 0 where ignored.
    """
    if head.requires_grad:
        raise ValueError("The fused cross-entropy gives no gradient to the head, so the head must be frozen.")
    ignored = targets == ignore_index
    losses = _HeadLosses.apply(hidden.flatten(0, -2), head, targets.masked_fill(ignored, 0).flatten(), chunk_size)
    return losses.view(targets.shape).masked_fill(ignored, 0)


def fused_cross_entropy(
    hidden: Tensor, head: Tensor, targets: Tensor, chunk_size: int = HEAD_ROWS, ignore_index: int = IGNORED
) -> Tensor:
    """The mean of `fused_token_losses`."""
    return _mean(fused_token_losses(hidden, head, targets, chunk_size, ignore_index).sum(), targets, ignore_index)
