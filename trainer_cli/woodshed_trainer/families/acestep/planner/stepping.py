"""The planner's pass for one token of one or two sequences, from compiled kernels. Importing this loads numba.

It mirrors `model.Block`. On so few rows, each of torch's many small operations costs more to call than to compute.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ....modeling.int8 import CompiledWeight
from ....modeling.kernels import rows, takes_stored
from ....modeling.kernels.compiling import as_array, share_threads
from ....modeling.kernels.few_rows import add_low_rank, times_bfloat16, times_int8
from ....modeling.kernels.token_attention import attend_to_cache

Step = Callable[[np.ndarray], np.ndarray]  # on float32 rows, one for each sequence


def _through_torch(layer: Any, x: np.ndarray) -> np.ndarray:
    return layer(torch.from_numpy(x)).float().numpy()


def _frozen_product(layer: Any) -> Step | None:
    if isinstance(layer.int8, CompiledWeight):
        rounded = layer.int8.rounded
        multiply = times_int8
        parts = [rounded.integers, rounded.column_lengths, rounded.scales, rounded.row_lengths]
    elif layer.int8 is None and layer.resident and takes_stored(layer.weight):
        multiply = times_bfloat16
        parts = [layer.weight]
    else:
        return None
    arrays = [as_array(part) for part in parts]

    def frozen(x: np.ndarray) -> np.ndarray:
        out = np.empty((len(x), layer.out_features), np.float32)
        multiply(x, *arrays, out)
        return out

    return frozen


def _projection(layer: Any) -> Step:
    """What the kernels don't know, such as a bias or an adapter of another kind than LoRA, is left to the layer."""
    frozen = _frozen_product(layer)
    adapter = getattr(layer, "adapter", None)
    if frozen is None or layer.bias is not None:
        return partial(_through_torch, layer)
    if adapter is None or not adapter.strength:
        return frozen
    if adapter.tensors().keys() != {"lora_A", "lora_B"} or (adapter.training and adapter.dropout):
        return partial(_through_torch, layer)
    up, down = adapter.factors()
    factors = as_array(down), as_array(up.T.contiguous())

    def adapted(x: np.ndarray) -> np.ndarray:
        out = frozen(x)
        add_low_rank(x, *factors, out)
        return out

    return adapted


def _norm(module: Any) -> Step:
    gain = as_array(module.weight)
    shift = np.zeros_like(gain)

    def norm(x: np.ndarray) -> np.ndarray:
        out = np.empty_like(x)
        rows.norm(x, gain, shift, module.variance_epsilon, np.empty(len(x), np.float32), out)
        return out

    return norm


class _Block:
    def __init__(self, block: Any) -> None:
        attention = block.self_attn
        self.head_size = attention.head_dim
        self.attention_norm = _norm(block.input_layernorm)
        self.projections = [_projection(layer) for layer in (attention.q_proj, attention.k_proj, attention.v_proj)]
        self.gains = np.empty((2, 0), np.float32)
        self.eps = block.input_layernorm.variance_epsilon
        if hasattr(attention, "q_norm"):
            self.gains = as_array(torch.stack([attention.q_norm.weight, attention.k_norm.weight]))
        self.output = _projection(attention.o_proj)
        self.mlp_norm = _norm(block.post_attention_layernorm)
        self.gate = _projection(block.mlp.gate_proj)
        self.up = _projection(block.mlp.up_proj)
        self.down = _projection(block.mlp.down_proj)

    def attention(
        self, x: np.ndarray, cos: np.ndarray, sin: np.ndarray, caches: Sequence[Tensor], lengths: Sequence[int]
    ) -> np.ndarray:
        x = self.attention_norm(x)
        query, key, value = (project(x).reshape(len(x), -1, self.head_size) for project in self.projections)
        mixed = np.empty_like(query)
        for i, cache in enumerate(map(as_array, caches)):
            attend_to_cache(
                query[i], key[i], value[i], self.gains, self.eps, cos[i], sin[i], cache, lengths[i], mixed[i]
            )
        return self.output(mixed.reshape(len(x), -1))

    def mlp(self, x: np.ndarray) -> np.ndarray:
        x = self.mlp_norm(x)
        gate = self.gate(x)
        gated = np.empty_like(gate)
        rows.swiglu(gate, self.up(x), gated)
        return self.down(gated)


class Stepper:
    """It keeps to the weights and the adapters that the planner has when this is made."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._blocks = [_Block(block) for block in model.layers]
        self._norm = _norm(model.norm)

    def __call__(self, tokens: Tensor, positions: Tensor, caches: Sequence[Sequence[Tensor]]) -> Tensor:
        """As `Planner.forward`, for a time of one. Each layer has a cache for each sequence, with room in it."""
        share_threads()
        embedded = self._model.embed_tokens(tokens)
        cos, sin = (as_array(part[:, 0].contiguous()) for part in self._model.rotary_emb(embedded, positions))
        lengths = positions[:, 0].tolist()
        x = as_array(embedded[:, 0])
        with np.errstate(all="ignore"):  # the logits are checked
            for block, own in zip(self._blocks, caches, strict=True):
                x = x + block.attention(x, cos, sin, own, lengths)
                x = x + block.mlp(x)
        return torch.from_numpy(self._norm(x))[:, None]
