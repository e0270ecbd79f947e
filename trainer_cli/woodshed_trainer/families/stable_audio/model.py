"""The transformer: diffusers' StableAudio3DiTModel, run on one unpadded clip and with no row computed twice."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from diffusers import StableAudio3DiTModel
from diffusers.models.transformers.transformer_stable_audio3 import (
    StableAudio3DiTBlock,
    StableAudio3ExpoFourierFeatures,
)
from torch import Tensor, nn
from torch.nn import functional

from ...adapters import Layer, adaptable
from ...modeling.attention import attend
from ...modeling.constants import once
from ...modeling.frozen import empty
from ...modeling.fused import Rotary, rms_norm, rotary_positions, rotate, swiglu
from ...modeling.products import compute_dtype, is_int8
from . import keys
from .layout import Layout

_DURATION_FEATURES = 256


@dataclass(frozen=True)
class Condition:
    text: Tensor | None  # [tokens, width], with no padding; None zeroes the whole context
    seconds: float
    given: Tensor | None = None  # [frames, 1 + channels]: the inpainting mask, then what it keeps; None is all zeros


def _heads(attention: Any, projected: Tensor) -> tuple[Tensor, ...]:
    return projected.unflatten(1, (-1, attention.heads, attention.dim_heads)).unbind(1)


def _attend(attention: Any, queries: list[Tensor], keys: list[Tensor], v: Tensor, bias: Tensor | None = None) -> Tensor:
    """With a second query and key, differential attention: Ye et al. (2024)."""
    mixed = [attend(q[None], k[None], v[None], bias)[0] for q, k in zip(queries, keys, strict=True)]
    return attention.to_out((mixed[0] - mixed[1] if mixed[1:] else mixed[0]).flatten(1))


def _norm(module: Any, x: Tensor, scale: Tensor | float = 0, shift: Tensor | None = None) -> Tensor:
    heads = x.shape[1] if x.ndim == 3 else 1
    return rms_norm(x, module.gamma * (1 + scale), module.eps, shift, heads=heads).to(compute_dtype(x))


def _keys_and_values(cross: Any, context: Tensor) -> tuple[list[Tensor], Tensor]:
    *keys, v = _heads(cross, cross.to_kv(context))
    return [_norm(cross.k_norm, k) for k in keys], v


class Block(StableAudio3DiTBlock):
    """On [tokens, width]. A differential `to_qkv` has its rows in the official order: q, k, v, q2, k2."""

    def forward(
        self, x: Tensor, context: Tensor, bias: Tensor, modulation: Tensor, turns: Rotary, local: Tensor, audio: Tensor
    ) -> Tensor:
        scale, shift, gate, ff_scale, ff_shift, ff_gate = (self.to_scale_shift_gate + modulation).chunk(6)

        own = self.self_attn
        q, k, v, *second = _heads(own, own.to_qkv(_norm(self.pre_norm, x, scale, shift)))
        queries = [rotate(_norm(own.q_norm, q), turns) for q in (q, *second[:1])]
        keys = [rotate(_norm(own.k_norm, k), turns) for k in (k, *second[1:])]
        x = torch.addcmul(x, _attend(own, queries, keys, v), torch.sigmoid(1 - gate))

        cross = self.cross_attn
        queries = [_norm(cross.q_norm, q) for q in _heads(cross, cross.to_q(_norm(self.cross_attend_norm, x)))]
        x = x + _attend(cross, queries, *once(_keys_and_values, cross, context), bias)
        x = torch.addcmul(x, self.to_local_embed(local), audio)

        up, switch = self.ff.proj_in(_norm(self.ff_norm, x, ff_scale, ff_shift)).chunk(2, -1)
        hidden = swiglu(switch, up, from_int8=is_int8(self.ff.proj_in))
        return torch.addcmul(x, self.ff.proj_out(hidden), torch.sigmoid(1 - ff_gate))


class Network(nn.Module):
    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.transformer = StableAudio3DiTModel(**layout.transformer)
        del self.transformer.rotary_pos_emb
        for block in self.transformer.transformer_blocks:
            block.__class__ = Block
            block.pre_norm.eps = block.cross_attend_norm.eps = block.ff_norm.eps = layout.norm_eps
        # diffusers' duration embedder rounds its features to its weight's precision.
        self.duration_features = StableAudio3ExpoFourierFeatures(_DURATION_FEATURES)
        self.duration = nn.Linear(_DURATION_FEATURES, layout.transformer["global_cond_dim"])

    def layers(self) -> dict[str, Layer]:
        """Those that an adapter can change, by their official names."""
        return {keys.layer_name(keys.network_key(name)): layer for name, layer in adaptable(self).items()}

    def duration_token(self, seconds: float, like: Tensor) -> Tensor:
        low, high = self.layout.seconds_range
        share = (like.new_full((1,), seconds, dtype=torch.float32).clamp(low, high) - low) / (high - low)
        return self.duration(self.duration_features(share))

    def context(self, text: Tensor | None, duration: Tensor) -> tuple[Tensor, Tensor]:
        """The distinct rows of the context, and a bias on attention to each: n equal keys weigh as one, plus ln n."""
        if text is None:
            return duration * 0, duration.new_zeros(1, 1, dtype=torch.float32)
        padding = self.layout.text_tokens - len(text)
        rows = torch.cat([text, self.transformer.prompt_padding_embedding.expand(min(padding, 1), -1), duration])
        bias = text.new_zeros(1, len(rows))
        bias[:, len(text) : -1].fill_(math.log(max(padding, 1)))
        return rows, bias

    def _embedded(self, text: Tensor | None, seconds: float) -> tuple[Tensor, Tensor, Tensor]:
        duration = self.duration_token(seconds, self.duration.bias)
        rows, bias = self.context(text, duration)
        return duration, self.transformer.to_cond_embed(rows), bias

    def forward(self, noised: Tensor, t: float, condition: Condition) -> Tensor:
        """[frames, channels] in and out. Fourier features and rotary angles stay float32 under autocast."""
        dit = self.transformer
        config = self.transformer.config
        duration, context, bias = once(self._embedded, condition.text, condition.seconds)
        time = dit.to_timestep_embed(dit.timestep_features(noised.new_full((1,), t)))
        modulation = dit.global_cond_embedder(dit.to_global_embed(duration) + time)[0]

        x = dit.proj_in(dit.preprocess_conv(noised.T).T + noised).float()
        memory = config.num_memory_tokens
        if memory:
            x = torch.cat([dit.memory_tokens, x])
        head_size = config.embed_dim // config.num_heads
        turns = rotary_positions(len(x), head_size, max(head_size // 2, 32 * self.layout.official), 10000, x.device)
        audio = (torch.arange(len(x), device=x.device) >= memory).float()[:, None]
        if condition.given is None:
            local = x.new_zeros(1, config.local_add_cond_dim)
        else:
            local = functional.pad(condition.given, (0, 0, memory, 0))
        for block in dit.transformer_blocks:
            x = block(x, context, bias, modulation, turns, local, audio)
        output = dit.proj_out(x[memory:])
        return dit.postprocess_conv(output.T).T + output


def empty_model(layout: Layout) -> Network:
    """With no weights."""
    with empty():
        return Network(layout)
