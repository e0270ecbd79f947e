"""Stable Audio's part in `woodshed doctor --model`."""

from typing import Any

import torch
from diffusers import StableAudio3DiTModel, StableAudio3DurationEmbedder
from diffusers.models.transformers.transformer_stable_audio3 import StableAudio3RotaryEmbedding
from torch import Tensor
from torch.nn import functional

from woodshed_schemas.settings import StableAudioSettings

from ...modeling.frozen import empty
from ...modeling.stock import stream
from ...runtime.hardware import CPU
from ..doctor_hooks import SongHooks
from . import keys
from .encoding import window_frames
from .layout import Layout
from .load import layer_weights, load_network
from .vae import load_coder


def _stock_transformer(layout: Layout) -> Any:
    """With no weights, and with the official epsilon and rotary width, from which diffusers departs."""
    with empty():
        stock = StableAudio3DiTModel(**layout.transformer)
    for block in stock.transformer_blocks:
        block.pre_norm.eps = block.cross_attend_norm.eps = block.ff_norm.eps = layout.norm_eps
    if layout.official:
        head = stock.config.embed_dim // stock.config.num_heads
        stock.rotary_pos_emb = StableAudio3RotaryEmbedding(max(head // 2, 32))
    return stock


class StableAudioHooks(SongHooks[StableAudioSettings, Layout]):
    @property
    def clip(self) -> str:
        return f"clip of {self.layout.seconds_in(window_frames(self.assignment.settings, self.layout)):.2g} s"

    def check_weights(self) -> None:
        load_network(self.layout, CPU)
        load_coder(self.layout, "decoder", CPU)

    @property
    def sample_rate(self) -> int:
        return self.layout.rate

    def through_vae(self, sound: Tensor) -> Tensor:
        latents = torch.cat(list(load_coder(self.layout, "encoder", self.hardware)([sound])), 1)
        self.watch.check()
        return load_coder(self.layout, "decoder", self.hardware).decoded(latents.T, self.watch.check)

    def stock_prediction(self, *arguments: Any) -> Tensor:
        noised, t, condition = arguments
        layout = self.layout
        weights = layer_weights(layout)

        def stored(name: str) -> Tensor:
            return keys.reordered(name, weights[keys.layer_name(keys.network_key(name))], keys.TO_DIFFUSERS)

        stock = _stock_transformer(layout)
        stream(stock, lambda name: stored(f"transformer.{name}"), self.watch.check)
        low, high = layout.seconds_range
        embedder = StableAudio3DurationEmbedder(stock.config.global_cond_dim, min_val=low, max_val=high)
        stream(embedder, lambda name: stored(name.replace("linear.", "duration.")), self.watch.check)

        duration = embedder(torch.tensor([condition.seconds]))
        text = condition.text.float().cpu()
        context = torch.cat([functional.pad(text, (0, 0, 0, layout.text_tokens - len(text))), duration])
        unpadded = torch.ones(len(context), dtype=torch.bool)
        unpadded[len(text) : -1] = False
        nothing_given = torch.zeros(1, stock.config.local_add_cond_dim, len(noised))
        latents = noised.float().cpu().T[None]
        return stock(latents, torch.tensor([t]), context[None], duration, unpadded[None], nothing_given).sample[0].T
