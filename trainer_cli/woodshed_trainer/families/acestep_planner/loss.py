"""Next-token loss on the target alone, over the whole vocabulary, as the official scorer takes it."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from ...modeling.cross_entropy import fused_token_losses
from ...runtime.hardware import Hardware
from ..acestep.planner.model import Planner

_STRETCHES = 8  # of a held-out song's codes, each about a section long


def token_losses(model: Planner, prompt: Sequence[int], target: Sequence[int], hardware: Hardware) -> Tensor:
    """The loss of each token of `target`, given `prompt` and the tokens before it."""
    tokens = hardware.put(torch.tensor([*prompt, *target]))
    with hardware.autocast():
        hidden = model(tokens[None, :-1])[0, len(prompt) - 1 :]
        return fused_token_losses(hidden, model.head, tokens[len(prompt) :])


def parts_of(metadata_tokens: int, tokens: int) -> dict[str, slice]:
    """A target in parts, so that one song shows whether a gain is in its music or only in its text."""
    codes = tokens - metadata_tokens
    count = min(_STRETCHES, codes)
    edges = [metadata_tokens + codes * index // count for index in range(count + 1)]
    stretches = {f"codes {n} of {count}": slice(*ends) for n, ends in enumerate(itertools.pairwise(edges), 1)}
    return {"metadata": slice(0, metadata_tokens), **stretches}
