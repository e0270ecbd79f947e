"""The planner's network: transformers' Qwen3 or Llama layers, with a forward pass that is cheaper to differentiate."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from woodshed_schemas.errors import SettingsError, first_line
from woodshed_schemas.models.acestep import read_json

from ....modeling import frozen
from ....modeling.attention import attend_causally
from ....modeling.fused import Rotary, rms_norm, rotate, swiglu
from ....modeling.products import compute_dtype, is_int8
from ....modeling.remaking import Call, plain_call, remaking
from ....runtime.hardware import Hardware

Mix = Callable[[Tensor, Tensor, Tensor], Tensor]  # attention of queries, keys and values: [batch, time, heads, size]

_SHAPES = ("qwen3", "llama")  # they differ only in Qwen3's norm of each head
_HEAD = "lm_head.weight"


def _normed(norm: Any, x: Tensor, dtype: torch.dtype) -> Tensor:
    return rms_norm(x, norm.weight, norm.variance_epsilon).to(dtype)


def _positioned(norm: Any, heads: Tensor, rotary: Rotary) -> Tensor:
    return rotate(heads if norm is None else _normed(norm, heads, heads.dtype), rotary)


def _gated(gate: Tensor, up: Tensor, dtype: torch.dtype) -> Tensor:
    return swiglu(gate, up).to(dtype)


class Block(nn.Module):
    """Its gradients are the same to the bit whether or not it is recomputed."""

    checkpointed = False

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.self_attn = stock.self_attn
        self.mlp = stock.mlp
        self.input_layernorm = stock.input_layernorm
        self.post_attention_layernorm = stock.post_attention_layernorm

    def forward(self, x: Tensor, rotary: Rotary, mix: Mix) -> Tensor:
        if self.checkpointed or not torch.is_grad_enabled():
            return frozen.recomputed(self._forward, x, rotary, mix, plain_call)
        with remaking() as call:
            return self._forward(x, rotary, mix, call)

    def _forward(self, x: Tensor, rotary: Rotary, mix: Mix, call: Call) -> Tensor:
        x = x + self._attention(call(_normed, self.input_layernorm, x, compute_dtype(x)), rotary, mix, call)
        return x + self._mlp(call(_normed, self.post_attention_layernorm, x, compute_dtype(x)), call)

    def _attention(self, x: Tensor, rotary: Rotary, mix: Mix, call: Call) -> Tensor:
        own = self.self_attn
        projections = own.q_proj, own.k_proj, own.v_proj
        query, key, value = (projection(x).unflatten(-1, (-1, own.head_dim)) for projection in projections)
        query = call(_positioned, getattr(own, "q_norm", None), query, rotary)
        key = call(_positioned, getattr(own, "k_norm", None), key, rotary)
        return own.o_proj(mix(query, key, value).flatten(2))

    def _mlp(self, x: Tensor, call: Call) -> Tensor:
        mlp = self.mlp
        kept_as = torch.bfloat16 if is_int8(mlp.up_proj) else x.dtype  # which is finer than int8's own error
        return mlp.down_proj(call(_gated, mlp.gate_proj(x).to(kept_as), mlp.up_proj(x).to(kept_as), x.dtype))


class Planner(nn.Module):
    """Its weights have the names of a bare `Qwen3Model`, which is how the 1.7B planner is stored."""

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.config = stock.config
        self.embed_tokens = stock.embed_tokens
        self.layers = nn.ModuleList(map(Block, stock.layers))
        self.norm = stock.norm
        self.rotary_emb = stock.rotary_emb
        if not self.config.tie_word_embeddings:
            self.lm_head = nn.Linear(self.config.hidden_size, self.config.vocab_size, bias=False)

    @property
    def head(self) -> Tensor:
        """[vocabulary, width], as stored. The logits are the hidden states times its transpose."""
        return self.embed_tokens.weight if self.config.tie_word_embeddings else self.lm_head.weight

    def forward(self, tokens: Tensor, positions: Tensor | None = None, mixes: Sequence[Mix] | None = None) -> Tensor:
        """The last hidden states of `tokens`, [batch, time], in float32.

        A key-value cache gives the tokens' `positions`, and a mix for each layer that also attends to what came before.
        """
        x = self.embed_tokens(tokens)
        if positions is None:
            positions = torch.arange(tokens.shape[1], device=tokens.device)[None]
        cos, sin = self.rotary_emb(x, positions)
        rotary = Rotary(cos[:, :, None], sin[:, :, None, : sin.shape[-1] // 2])
        for block, mix in zip(self.layers, mixes or [attend_causally] * len(self.layers), strict=True):
            x = block(x, rotary, mix)
        return _normed(self.norm, x, x.dtype)


def empty_planner(config: Mapping[str, Any]) -> Planner:
    """With no weights yet, from the fields of a config.json."""
    from transformers import AutoConfig, AutoModel  # a second or two, which sampling without a planner is spared

    plain = config.get("hidden_act", "silu") == "silu" and not config.get("use_sliding_window")
    if config.get("model_type") not in _SHAPES or not plain:
        raise SettingsError("The planner's config.json describes no plain Qwen3 or Llama model; check it.", "model")
    try:
        with frozen.empty():
            return Planner(AutoModel.from_config(AutoConfig.for_model(**config)))
    except Exception as error:  # transformers refuses a config with errors of many kinds
        message = f"The planner's config.json can't be used ({first_line(error)}); download it again."
        raise SettingsError(message, "model") from error


def own_name(key: str) -> str:
    """A stored key, which has a prefix if the model was saved with its head."""
    return key.removeprefix("model.")


def load_planner(folder: Path, hardware: Hardware) -> Planner:
    """Frozen and in eval mode, with its weights mapped from the folder's files."""
    model = empty_planner(read_json(folder / "config.json"))
    copy_of_embedding = (_HEAD,) if model.config.tie_word_embeddings else ()
    frozen.fill(model, folder, hardware, rename=own_name, skip=copy_of_embedding, blocks=model.layers)
    return model
