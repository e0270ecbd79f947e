"""Running the planner one token at a time, with a key-value cache, and drawing from its logits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.messages import setting

from ....modeling import kernels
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
    """An index into `logits`. Top-p comes before temperature, as in the official PyTorch backend and ComfyUI.

    Nothing is sorted. A token that proves to lie outside the nucleus is struck out, with all that are less likely, and
    another is drawn, which leaves the chances within the nucleus as they are.
    """
    if drawing.temperature == 0:
        return int(logits.argmax())
    chances = logits.softmax(0)
    candidates = logits.double()
    while True:
        totals = ((candidates - candidates.max()) / drawing.temperature).exp().cumsum(0)
        point = (1 - torch.rand((), dtype=torch.float64, generator=generator)) * totals[-1]
        token = int(torch.searchsorted(totals, point))
        likelier = logits > logits[token]
        likelier[:token] |= logits[:token] == logits[token]  # of equals, the first ranks highest
        if (chances * likelier).sum() < drawing.top_p:
            return token
        candidates = candidates.where(likelier, -torch.inf)


class KeyValueCache:
    """The key-value cache of one sequence. Lowering `length` forgets the tokens after it."""

    def __init__(self) -> None:
        self.length = 0
        self.hidden = torch.empty(0)  # after the last token that was read
        self._layers: dict[int, Tensor] = {}  # keys and values, [2, heads, room, size]

    def with_room(self, layer: int, tokens: int = 1) -> Tensor:
        """A layer's keys and values, with room after them."""
        held = self._layers[layer]
        if held.shape[2] < self.length + tokens:
            more = held.new_empty(2, held.shape[1], _TOKENS_AT_ONCE, held.shape[3])
            self._layers[layer] = torch.cat([held, more], 2)
        return self._layers[layer]

    def _stored(self, layer: int, key: Tensor, value: Tensor) -> Tensor:
        """All of a layer's keys and values, these included."""
        new = torch.cat([key.to(compute_dtype(key)), value.to(compute_dtype(key))]).transpose(1, 2)
        end = self.length + new.shape[2]
        self._layers.setdefault(layer, new[:, :, :0])
        held = self.with_room(layer, new.shape[2])
        held[:, :, self.length : end] = new
        return held[:, :, :end].transpose(1, 2)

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


def has_compiled_steps(width: int, hardware: Hardware) -> bool:
    plain = hardware.device.type == "cpu" and hardware.dtype != torch.float16
    return plain and width >= kernels.NARROWEST_MODEL and kernels.instructions() is not None


@dataclass(frozen=True)
class Decoder:
    model: Any  # a Planner
    hardware: Hardware
    check: Callable[[], None]  # called before each pass, and may raise

    @cached_property
    def _stepper(self) -> Callable[..., Tensor] | None:
        if not has_compiled_steps(self.model.config.hidden_size, self.hardware):
            return None
        from .stepping import Stepper

        return Stepper(self.model)

    def _pass(self, contexts: Sequence[KeyValueCache], tokens: Tensor, positions: Tensor) -> Tensor:
        layers = range(len(self.model.layers))
        drawing = tokens.shape[1] == 1 and len(contexts) <= 2 and all(context.length for context in contexts)
        if drawing and self._stepper:
            caches = [[context.with_room(layer) for context in contexts] for layer in layers]
            return self._stepper(tokens, positions, caches)
        mixes = [partial(_attend_each, contexts, layer) for layer in layers]
        return self.model(self.hardware.put(tokens), self.hardware.put(positions), mixes)

    @torch.no_grad()
    def read(self, contexts: Sequence[KeyValueCache], ids: Sequence[int]) -> None:
        """Append the same tokens to each context. They share a pass, which reads the weights once."""
        for piece in torch.tensor(ids).split(_TOKENS_AT_ONCE):
            self.check()
            positions = torch.tensor([[context.length] for context in contexts]) + torch.arange(len(piece))
            with self.hardware.autocast():
                hidden = self._pass(contexts, piece.repeat(len(contexts), 1), positions)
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
