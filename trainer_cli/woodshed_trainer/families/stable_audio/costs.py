"""Memory and arithmetic, from the model's dimensions alone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean

import torch
from torch import nn

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import StableAudioSettings

from ...adapters import activation_bytes, adaptable, choose, gains, parameter_count
from ...modeling import chunked_attention
from ...modeling.frozen import held_as, resident_bytes
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ..costs import Needs
from ..part_weights import dtype_by_size
from ..song_settings import adapter_recipe
from . import model, previews, vae
from .encoding import polarities, short_windows, window_frames
from .layout import Half, Layout
from .load import LOWERED, stored_precision
from .locating import locate
from .sampling import generated_frames

_PROMPT_TOKENS = 40  # a usual prompt's; they are a small part of any figure
_TEXT_ENCODER = 450 * 2**20  # the released one: its layers, its tokenizer, and the few rows of its table in use


def _count(parameters: Iterable[torch.Tensor]) -> int:
    return sum(parameter.numel() for parameter in parameters)


class Sizes:
    def __init__(self, layout: Layout, settings: StableAudioSettings, hardware: Hardware, download: int) -> None:
        self.layout = layout
        self.settings = settings
        self.hardware = hardware
        self.download = download
        self.recipe = adapter_recipe(settings)
        self.window = window_frames(settings, layout)
        self.network = model.empty_model(layout)
        self.vae = vae.empty_model(layout)
        self.adapted = choose(self.network.layers(), settings.include, settings.effective_exclude)
        self.config = self.network.transformer.config
        self.blocks = self.network.transformer.transformer_blocks
        thinnest = min(min(layer.weight.flatten(1).shape) for layer in self.adapted.values())
        if self.recipe.needs_bases and settings.rank > thinnest:
            raise SettingsError(
                f"The official loader takes no -xs rank above a layer's thinner side, here {thinnest}; lower it.",
                "rank",
            )

    @cached_property
    def held(self) -> torch.dtype:
        """The frozen weights' precision."""
        try:
            stored = stored_precision(self.layout)
        except SettingsError:  # not downloaded yet
            in_file = [self.network, self.vae] if self.layout.official else [self.network]
            stored = dtype_by_size(self.layout.listed_bytes, sum(_count(part.parameters()) for part in in_file))
        return held_as(stored, self.hardware, LOWERED[self.settings.base_precision])

    def _resident(self, module: nn.Module) -> int:
        return _count(module.parameters()) * self.held.itemsize

    def frames(self, item: Item, extensions: float = 1) -> int:
        """Of a clip whose silence is `extensions` times the mean."""
        if not self.settings.mask_padding_attention:
            return self.window
        seconds = (item.seconds or 0) + extensions * self.settings.silence_extension_scale_seconds
        return min(self.window, self.layout.frames_in(seconds))

    def mean_frames(self, item: Item) -> float:
        """Over the item's training clips, some of which come from shorter windows."""
        whole = self.frames(item)
        windows = short_windows(self.window)
        cutting = range(windows.start, whole)  # the windows that are shorter than the item
        lost = len(cutting) * (len(cutting) + 1) / 2
        return whole - self.settings.short_window_prob * lost / len(windows)

    @property
    def preview_frames(self) -> int:
        return generated_frames(self.layout, previews.duration(self.settings, self.layout))

    def preview_counts(self) -> tuple[int, int]:
        """The forward passes of one preview, and the clips that it decodes."""
        scales = set(self.settings.demo_cfg_scales)
        demos = 1 + len(previews.masks(self.settings))
        passes = sum(1 if scale == 1 else 2 for scale in scales)
        return demos * passes * (self.settings.preview_steps or previews.STEPS), demos * len(scales)

    def forward_flops(self, frames: float) -> float:
        tokens = frames + self.config.num_memory_tokens
        block = self.blocks[0]
        on_few_rows = [*block.to_local_embed.parameters(), block.cross_attn.to_kv.weight]
        per_token = _count(block.parameters()) - _count(on_few_rows)
        attention = (
            2 * (tokens + _PROMPT_TOKENS) * self.config.embed_dim * (2 if self.config.use_differential_attention else 1)
        )
        return 2.0 * len(self.blocks) * tokens * (per_token + attention)

    def preview_passes(self, items: Sequence[Item]) -> float:
        forwards, decodes = self.preview_counts()
        stage = self.vae.decoder.blocks[0]
        decoding = 2 * _count(stage.parameters()) * (stage.stride + 1) * self.preview_frames
        one_pass = 2.2 * self.settings.batch_size * fmean(self.forward_flops(self.mean_frames(i)) for i in items)
        return (forwards * self.forward_flops(self.preview_frames) + decodes * decoding) / one_pass

    def kept_by_block(self, frames: int) -> int:
        """For a clip with an inpainting mask, in an average block."""
        config = self.config
        size = self.hardware.dtype.itemsize
        tokens = frames + config.num_memory_tokens
        differential = config.use_differential_attention
        # In widths a token: three norms in float32; then q, k and v, attention's inputs and outputs, the two gated
        # branches, the local condition and the feed-forward's halves.
        halves = 2 * config.ff_mult * (2 if self.hardware.int8_products else size)  # see `swiglu`
        widths = 4 * 3 + size * (20 if differential else 12) + halves
        own = tokens * config.embed_dim * widths
        adapted = 0
        chosen = set(self.adapted.values())
        for name, layer in adaptable(self.blocks).items():
            if layer in chosen:
                rows = _PROMPT_TOKENS if name.endswith("to_kv") else tokens
                shared = name.endswith(("to_kv", "to_local_embed.0")) or (name.endswith("to_out") and not differential)
                adapted += activation_bytes(self.recipe, layer.weight.shape, rows, size)
                adapted += 0 if shared or self.recipe.needs_bases else rows * layer.weight.shape[1] * size
        return int(own + adapted / len(self.blocks))

    def _coding(self, part: nn.Module, half: Half) -> int:
        """One half of the autoencoder at work: a tile's widest moment, and SAME-L's attention mask."""
        stage = part.get_submodule("blocks.0")
        tokens = vae.tiling(half)[0] * (self.layout.vae["encoder_strides"][0] + 1)
        width = stage.get_parameter("new_tokens").shape[-1]
        return self._resident(part) + 4 * tokens * (24 * width + (0 if half.chunk else 4 * tokens))

    def _teacher(self) -> int:
        try:
            layout = locate(self.settings.teacher or "", Watch(), weights=False).layout
        except SettingsError:  # it will be warned of when its turn comes
            return 0
        return self._resident(model.empty_model(layout))

    def needs(self, items: Sequence[Item]) -> Needs:
        layout = self.layout
        settings = self.settings
        frames = max(self.frames(item, extensions=5) for item in items)
        shapes = [layer.weight.shape for layer in self.adapted.values()]
        trainable = parameter_count(self.recipe, shapes)
        kept = self.kept_by_block(frames)
        row = (frames + self.config.num_memory_tokens) * self.config.embed_dim * 4
        attention = chunked_attention.working_bytes(frames + self.config.num_memory_tokens, self.config.num_heads)
        unfused = attention if self.hardware.device.type == "mps" else 0
        widest = max(p.numel() for p in self.network.parameters())
        bases = parameter_count(replace(self.recipe, kind="lora"), shapes) * 4 if self.recipe.needs_bases else 0
        encoded = sum(layout.frames_in(item.seconds or 0) * len(polarities(item, settings)) for item in items)
        text = _TEXT_ENCODER * (self.config.cond_token_dim / 768) ** 2
        teacher = max(text, self._teacher()) if settings.teacher else 0
        # Evaluating holds a rounded copy of the adapter.
        preview = self._coding(self.vae.decoder, layout.decoder) + 4 * trainable + teacher
        working = int(40 * row + 4 * widest * 2 + 8 * settings.batch_size * frames * layout.channels)
        exact = self.adapted.values() if self.recipe.magnitudes else ()
        return Needs(
            trainable=trainable,
            weights=resident_bytes(self.network, self.blocks, self.held.itemsize, self.hardware, exact) + bases,
            blocks=len(self.blocks),
            kept_block=kept,
            checkpointed_block=row,
            scratch=working + unfused + gains.held_bytes(self.recipe, shapes, self.hardware),
            encode=int(max(text, self._coding(self.vae.encoder, layout.encoder))),
            preview=int(preview),
            flops=2.2 * settings.batch_size * self.forward_flops(frames),
            saved=4 * trainable,
            cache=4 * (encoded * layout.channels + len(items) * _PROMPT_TOKENS * self.config.cond_token_dim),
            download=self.download,
        )
