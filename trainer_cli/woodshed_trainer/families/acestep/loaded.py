"""The parts that a take needs, each from the shelf or loaded onto it."""

from collections.abc import Callable
from functools import partial

import torch
from diffusers import AceStepConditionEncoder, AceStepTransformer1DModel, AutoencoderOobleck
from torch import Tensor

from ...modeling.frozen import held_as, resident_bytes
from ...modeling.timing import CHECK_SECONDS
from ...storage.cache import Cache, Tensors
from ..rig import Rig
from ..rounding import CHECK_PROMPT, CHECK_TIMESTEP, Rounded, decoding_passes, rounded
from ..shelf import stamps
from . import vae
from .codes import open_audio_tokenizer, open_detokenizer
from .conditioning import Tokenize, context_latents, open_conditioner, open_text_encoder, open_tokenizer
from .costs import flops_by_frames, parameter_count, stored_dtype, text_encoder_size
from .layout import Layout
from .load import load_network, load_vae_decoder, load_vae_encoder, outline, read_silence
from .model import Network
from .text import INSTRUMENTAL, Text, as_planned, lyrics_text, prompt_text


class Loaded:
    def __init__(self, layout: Layout, rig: Rig) -> None:
        self.layout = layout
        self.rig = rig
        self._encoding = rig.hardware.without_fp16()  # as in training: the lyrics' encoder reaches 505,000
        folders = layout.folders
        sources = layout.sources
        # Variants that lie side by side share the text encoder and the VAE, so each has an identity of its own.
        self.identity = stamps(
            folders.transformer, folders.conditioner, sources.transformer.path, sources.conditioner.path
        )
        self._text_identity = stamps(folders.text_encoder, folders.tokenizer, sources.text_encoder.path)
        self._vae_identity = stamps(folders.vae, sources.vae.path)

    def text_tokenizer(self) -> Tokenize:
        """Qwen's vocabulary is slow to read, and too small to count against the memory."""
        return self.rig.shelf.result(("tokenizer", self._text_identity), partial(open_tokenizer, self.layout))

    def conditions(self, text: Text, *, planned: bool = False) -> list[Tensor]:
        """The rows of the plain text, and then those of the planned one."""

        def make() -> list[Tensor]:
            encoded = self._encoded(text, planned=planned)
            self.rig.watch.check()
            return list(map(self._conditioner(), encoded))

        key = "conditions", self.identity, self._text_identity, self.rig.hardware, text, planned
        return self.rig.shelf.result(key, make)

    def network(self, *, int8_required: bool) -> Network:
        def size() -> float:
            model = outline(AceStepTransformer1DModel, self.layout.transformer)
            return resident_bytes(model, model.layers, self._weight_bytes(), self.rig.hardware, ())

        load = partial(self._load_network, int8_required)
        found = self.rig.part("transformer", (self.identity, int8_required), size, load)
        found.tell("model", self.rig.watch)
        return found.model

    def decoder(self) -> vae.Stage:
        def size() -> float:
            return vae.peak_bytes(outline(AutoencoderOobleck, self.layout.vae).decoder)

        load = partial(load_vae_decoder, self.layout, self.rig.hardware.device)
        return self.rig.part("audio decoder", self._vae_identity, size, load)

    def encoder(self) -> vae.Stage:
        def size() -> float:
            return vae.peak_bytes(outline(AutoencoderOobleck, self.layout.vae).encoder)

        load = partial(load_vae_encoder, self.layout, self.rig.hardware.device)
        return self.rig.part("audio encoder", self._vae_identity, size, load)

    def tokenizer(self) -> Callable[[Tensor], Tensor]:
        load = partial(open_audio_tokenizer, self.layout, self._encoding)
        return self.rig.part("audio tokenizer", self.identity, self._code_part_bytes, load)

    def detokenizer(self) -> Callable[[Tensor], Tensor]:
        load = partial(open_detokenizer, self.layout, self._encoding)
        return self.rig.part("plan reader", self.identity, self._code_part_bytes, load)

    def decoding_passes(self, frames: int) -> float:
        flops = frames * vae.flops_per_frame(outline(AutoencoderOobleck, self.layout.vae).decoder)
        return decoding_passes(flops, flops_by_frames(self.layout)(frames), self.rig.hardware)

    def _code_part_bytes(self) -> float:
        """Each has two of the conditioner's layers, in float32."""
        layer = outline(AceStepConditionEncoder, self.layout.conditioner).lyric_encoder.layers[0]
        return 2 * 4 * parameter_count(layer)

    def _weight_bytes(self) -> int:
        return held_as(stored_dtype(self.layout), self.rig.hardware).itemsize

    def _encoded(self, text: Text, *, planned: bool) -> list[Tensors]:
        """The official app gives the plain text the length of the planned one."""
        encode = self.rig.part(
            "text encoder",
            self._text_identity,
            lambda: self._weight_bytes() * text_encoder_size(self.layout),
            partial(open_text_encoder, self.layout, self._encoding),
        )
        if not planned:
            return [encode(text)]
        with_plan = encode(as_planned(text))
        return [encode(text, len(with_plan["prompt"])), with_plan]

    def _conditioner(self) -> Callable[[Tensors], Tensor]:
        def size() -> float:
            model = outline(AceStepConditionEncoder, self.layout.conditioner)
            return self._weight_bytes() * parameter_count(model.lyric_encoder)

        load = partial(open_conditioner, self.layout, self._encoding, Cache(None, self.rig.watch))
        return self.rig.part("lyrics encoder", self.identity, size, load)

    def _load_network(self, int8_required: bool) -> Rounded[Network]:
        layout = self.layout
        hardware = self.rig.hardware
        network, _ = load_network(layout, hardware)

        def prepare_check() -> Callable[[], Tensor]:
            text = Text(prompt_text(CHECK_PROMPT, CHECK_SECONDS, None, None, None), lyrics_text(INSTRUMENTAL, None))
            (condition,) = self.conditions(text)
            frames = layout.frames(CHECK_SECONDS)
            noisy = torch.randn(frames, layout.channels, generator=torch.Generator().manual_seed(0))
            context = context_latents(read_silence(layout), frames)
            inputs = noisy, torch.tensor(CHECK_TIMESTEP), condition, context
            return partial(network.forward, *map(hardware.put, inputs))

        return rounded(network, network.layers, prepare_check, self.identity, self.rig, required=int8_required)
