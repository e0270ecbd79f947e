"""Running the planner one token at a time, with a key-value cache, and drawing from its logits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.messages import setting

from ....modeling.attention import attend
from ....modeling.products import compute_dtype, product
from ....runtime.hardware import Hardware

_TOKENS_AT_ONCE = 256  # of a prompt, so that a stop is heard within a long one. The cache grows by as many.


@dataclass(frozen=True)
class Drawing:
    """How tokens are drawn. The defaults are the official app's."""

    temperature: float = 0.85  # 0 takes the likeliest
    guidance: float = 2.0  # 1 or less for none
    top_p: float = 0.9
    seed: int = 0


def guided(conditional: Tensor, unconditional: Tensor, scale: float) -> Tensor:
    """Classifier-free guidance on logits (Sanchez et al., 2023)."""
    return unconditional + scale * (conditional - unconditional)


def draw(logits: Tensor, drawing: Drawing, generator: torch.Generator) -> int:
    """An index into `logits`. Top-p comes before temperature, as in the official PyTorch backend and ComfyUI."""
    if drawing.temperature == 0:
        return int(logits.argmax())
    ranked, order = logits.double().sort(descending=True, stable=True)
    chances = ranked.softmax(0)
    nucleus = ranked[chances.cumsum(0) - chances < drawing.top_p]
    weights = ((nucleus - nucleus[0]) / drawing.temperature).exp()
    return int(order[torch.multinomial(weights, 1, generator=generator)])


class KeyValueCache:
    """The key-value cache of one sequence. Lowering `length` forgets the tokens after it."""

    def __init__(self) -> None:
        self.length = 0
        self.hidden = torch.empty(0)  # after the last token that was read
        self._layers: dict[int, Tensor] = {}  # keys and values, [2, room, heads, size]

    def _stored(self, layer: int, key: Tensor, value: Tensor) -> Tensor:
        """All of a layer's keys and values, these included."""
        new = torch.cat([key.to(compute_dtype(key)), value.to(compute_dtype(key))])
        end = self.length + new.shape[1]
        held = self._layers.get(layer, new[:, :0])
        if held.shape[1] < end:
            held = self._layers[layer] = torch.cat([held, new.new_empty(2, _TOKENS_AT_ONCE, *new.shape[2:])], 1)
        held[:, self.length : end] = new
        return held[:, :end]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Each is [1, new tokens, heads, size]."""
        keys, values = self._stored(layer, key, value).split(1)
        _, count, _, size = query.shape
        if count == 1:  # the queries that share a key head go in as its rows, so that no key is repeated
            rows = query.reshape(1, keys.shape[2], -1, size).transpose(1, 2)
            return attend(rows, keys, values).transpose(1, 2).reshape(query.shape)
        later = keys.new_full((count, keys.shape[1]), -torch.inf).triu(self.length + 1)
        return attend(query, keys, values, later)


def _attend_each(contexts: Sequence[KeyValueCache], layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    rows = zip(contexts, query.split(1), key.split(1), value.split(1), strict=True)
    return torch.cat([context.attend(layer, *own) for context, *own in rows])


@dataclass(frozen=True)
class Decoder:
    model: Any  # a Planner
    hardware: Hardware
    check: Callable[[], None]  # called before each pass, and may raise

    @torch.no_grad()
    def read(self, contexts: Sequence[KeyValueCache], ids: Sequence[int]) -> None:
        """Append the same tokens to each context. They share a pass, which reads the weights once."""
        mixes = [partial(_attend_each, contexts, layer) for layer in range(len(self.model.layers))]
        for piece in torch.tensor(ids).split(_TOKENS_AT_ONCE):
            self.check()
            positions = torch.tensor([[context.length] for context in contexts]) + torch.arange(len(piece))
            tokens = piece.repeat(len(contexts), 1)
            with self.hardware.autocast():
                hidden = self.model(self.hardware.put(tokens), self.hardware.put(positions), mixes)
            for context, last in zip(contexts, hidden[:, -1], strict=True):
                context.length += len(piece)
                context.hidden = last

    def start(self, ids: Sequence[int]) -> KeyValueCache:
        context = KeyValueCache()
        self.read([context], ids)
        return context

    @torch.no_grad()
    def logits(self, contexts: Sequence[KeyValueCache], among: slice | list[int]) -> Tensor:
        """Of each context's next token, [contexts, tokens]. The rest of the vocabulary is never computed."""
        with self.hardware.autocast():
            logits = product(torch.stack([context.hidden for context in contexts]), self.model.head[among])
        logits = logits.float().cpu()
        if not logits.isfinite().all():
            raise WoodshedError(
                "The planner gave values that are not finite; use "
                + setting("precision", "fp32")
                + ", or check its weights and adapter."
            )
        return logits
