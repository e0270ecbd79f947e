"""diffusers' transformer and weights, with a forward pass that is cheaper to differentiate."""

from collections.abc import Callable
from typing import Any

import torch
from diffusers import AceStepTransformer1DModel
from diffusers.models.transformers.ace_step_transformer import AceStepTransformerBlock
from torch import Tensor
from torch.nn import functional

from ...modeling.attention import Band, attend
from ...modeling.constants import once
from ...modeling.frozen import recomputed
from ...modeling.fused import Rotary, rms_norm, rotary_positions, rotate, swiglu
from ...modeling.products import compute_dtype, is_int8

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]


def _normed(norm: Any, x: Tensor, scale: Tensor | float = 0, shift: Tensor | None = None) -> Tensor:
    return rms_norm(x, norm.weight * (1 + scale), norm.eps, shift).to(compute_dtype(x))


def _heads(projection: Any, norm: Any, x: Tensor, rotary: Rotary | None) -> Tensor:
    heads = projection(x).unflatten(-1, (-1, len(norm.weight)))
    heads = rms_norm(heads, norm.weight, norm.eps, heads=heads.shape[-2])
    return rotate(heads, rotary) if rotary else heads


def _keys_and_values(own: Any, source: Tensor, rotary: Rotary | None = None) -> tuple[Tensor, Tensor]:
    return _heads(own.to_k, own.norm_k, source, rotary), own.to_v(source).unflatten(-1, (-1, own.head_dim))


def _self_attention(own: Any, x: Tensor, mix: Attend, rotary: Rotary) -> Tensor:
    query = _heads(own.to_q, own.norm_q, x, rotary)
    return own.to_out[0](mix(query, *_keys_and_values(own, x, rotary)).flatten(2))


def _attention_to_one_row(own: Any, condition: Tensor) -> Tensor:
    """A lone key, such as that of guidance's null condition, gets all the attention whatever the query is."""
    value = own.to_v(condition).unflatten(-1, (-1, own.head_dim))
    sharing = own.to_q.out_features // own.to_v.out_features
    return own.to_out[0](value.repeat_interleave(sharing, 2).flatten(2))


def _cross_attention(own: Any, norm: Any, x: Tensor, condition: Tensor) -> Tensor:
    if condition.shape[1] == 1 and not torch.is_grad_enabled():  # in training, dropout differs from row to row
        return once(_attention_to_one_row, own, condition)
    query = _heads(own.to_q, own.norm_q, _normed(norm, x), None)
    return own.to_out[0](attend(query, *once(_keys_and_values, own, condition)).flatten(2))


class Block(AceStepTransformerBlock):
    checkpointed = False

    def forward(self, x: Tensor, condition: Tensor, time: Tensor, rotary: Rotary, mix: Attend) -> Tensor:
        *modulation, mlp_gate = (self.scale_shift_table + time).chunk(6, dim=1)
        inputs = x, condition, modulation, rotary, mix
        # The last product is a fifth of the block and no gradient needs its result, so it is never made twice.
        x, hidden = recomputed(self._before_last, *inputs) if self.checkpointed else self._before_last(*inputs)
        return torch.addcmul(x, self.mlp.down_proj(hidden), mlp_gate)

    def _before_last(
        self, x: Tensor, condition: Tensor, modulation: list[Tensor], rotary: Rotary, mix: Attend
    ) -> tuple[Tensor, Tensor]:
        shift, scale, gate, mlp_shift, mlp_scale = modulation
        normed = _normed(self.self_attn_norm, x, scale, shift)
        x = torch.addcmul(x, _self_attention(self.self_attn, normed, mix, rotary), gate)
        x = x + _cross_attention(self.cross_attn, self.cross_attn_norm, x, condition)
        normed = _normed(self.mlp_norm, x, mlp_scale, mlp_shift)
        mlp = self.mlp
        return x, swiglu(mlp.gate_proj(normed), mlp.up_proj(normed), from_int8=is_int8(mlp.up_proj))


class Network(AceStepTransformer1DModel):
    """Takes one clip at a time: the model has no padding mask, so padding would change the result."""

    def _embedded(self, condition: Tensor) -> Tensor:
        return self.condition_embedder(condition[None])

    def forward(self, noisy: Tensor, t: Tensor, condition: Tensor, context: Tensor) -> Tensor:
        """The velocity of `noisy`, [frames, channels], at the level `t`, a float32 scalar on the device."""
        with torch.autocast(t.device.type, enabled=False):  # bf16 would round the level to one part in 256
            # The second embedding is of t - r, and r is t.
            pairs = zip(self.time_embed(t[None]), self.time_embed_r(t.new_zeros(1)), strict=True)
            last_time, time = (first + second for first, second in pairs)

        # As convolutions, the two ends would leave every block with transposed activations and gradients.
        into = self.proj_in_conv
        out = self.proj_out_conv
        patch = self.patch_size
        frames = functional.pad(torch.cat([context, noisy], 1), (0, 0, 0, -len(noisy) % patch))
        patches = frames.view(1, -1, patch * frames.shape[1])
        x = functional.linear(patches, into.weight.mT.flatten(1), into.bias).float()  # the residual stays float32
        condition = once(self._embedded, condition)
        length = x.shape[1]

        rotary = rotary_positions(length, self.head_dim, self.head_dim, self.rope_theta, x.device)
        window = self.config.sliding_window
        band = Band(length, window, x) if window and length > window + 1 else attend
        for block, kind in zip(self.layers, self.layer_types, strict=False):
            x = block(x, condition, time, rotary, band if kind == "sliding_attention" else attend)

        shift, scale = (self.scale_shift_table + last_time[:, None]).chunk(2, dim=1)
        patches = _normed(self.norm_out, x, scale, shift) @ out.weight.mT.flatten(1)
        return patches.view(-1, noisy.shape[1])[: len(noisy)] + out.bias


def as_network(stock: Any) -> Network:
    """Give diffusers' model these forward passes, in place."""
    stock.__class__ = Network
    for block in stock.layers:
        block.__class__ = Block
    return stock
