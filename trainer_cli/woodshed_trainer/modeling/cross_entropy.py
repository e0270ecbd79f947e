"""Cross-entropy in chunks, for a vocabulary so large that one copy of a song's logits takes gigabytes."""

from typing import Any

import torch
from torch import Tensor

from .mapped import read_rows, release_pages
from .products import compute_dtype

IGNORED = -100
HEAD_ROWS = 2048  # of the head at once: enough for a fast product, and 8 kB of logits for each token


class _HeadLosses(torch.autograd.Function):
    """A running softmax over the vocabulary (Milakov and Gimelshein, 2018).

    A token's gradient is the head's expected row less the target's row. The same sweep sums that up, so no logit is
    kept or made twice, and each row of the head is widened once. A mapped head is in memory only a chunk at a time.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: Tensor, targets: Tensor, chunk_size: int) -> Tensor:
        differentiated = ctx.needs_input_grad[0]
        x = hidden.to(compute_dtype(hidden))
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
            release_pages(stored)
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
