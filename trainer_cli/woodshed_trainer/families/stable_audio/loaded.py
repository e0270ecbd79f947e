"""The parts that a take needs, each from the shelf or loaded onto it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from woodshed_schemas.models.weight_files import weight_files

from ...modeling.frozen import held_as, resident_bytes
from ...modeling.timing import CHECK_SECONDS
from ..rig import Rig
from ..rounding import CHECK_PROMPT, CHECK_TIMESTEP, Rounded, decoding_passes, rounded
from ..shelf import stamps
from . import model, vae
from .layout import Layout
from .load import load_network, stored_precision
from .model import Condition, Network
from .text import load_text_encoder


def _parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


class Loaded:
    def __init__(self, layout: Layout, rig: Rig) -> None:
        self.layout = layout
        self.rig = rig
        self._identity = stamps(*layout.files("transformer"), *layout.files("duration_embedder")), layout.objective
        self._text_identity = stamps(*layout.files("text_encoder")), layout.text_tokens

    def text(self, prompt: str) -> dict[str, Tensor]:
        def size() -> int:
            return sum(file.stat().st_size for file in weight_files(self.layout.text_weights.path))

        def encode() -> dict[str, Tensor]:
            load = partial(load_text_encoder, self.layout, self.rig.hardware.without_fp16())
            return self.rig.part("text encoder", self._text_identity, size, load)(prompt)

        return self.rig.shelf.result(("text", self._text_identity, self.rig.hardware, prompt), encode)

    def network(self, *, int8_required: bool) -> Network:
        def size() -> int:
            empty = model.empty_model(self.layout)
            held = held_as(stored_precision(self.layout), self.rig.hardware).itemsize
            return resident_bytes(empty, empty.transformer.transformer_blocks, held, self.rig.hardware, ())

        load = partial(self._load_network, int8_required)
        found = self.rig.part("transformer", (self._identity, int8_required), size, load)
        found.tell("model", self.rig.watch)
        return found.model

    def coder(self, part: vae.Part) -> vae.Coder:
        def size() -> int:
            return 4 * _parameters(getattr(vae.empty_model(self.layout), part))

        load = partial(vae.load_coder, self.layout, part, self.rig.hardware)
        return self.rig.part(f"audio {part}", stamps(*self.layout.files("vae")), size, load)

    def decoding_passes(self) -> float:
        """The transformer has one token for each frame, and the decoder one more than its stride."""

        def measure() -> float:
            stage = vae.empty_model(self.layout).decoder.blocks[0]
            blocks = model.empty_model(self.layout).transformer.transformer_blocks
            return decoding_passes((stage.stride + 1) * _parameters(stage), _parameters(blocks), self.rig.hardware)

        return self.rig.shelf.result(("decoding", self._identity, self.rig.hardware), measure)

    def _load_network(self, int8_required: bool) -> Rounded[Network]:
        layout = self.layout
        network = load_network(layout, self.rig.hardware)

        def prepare_check() -> Callable[[], Tensor]:
            condition = Condition(self.rig.hardware.put(self.text(CHECK_PROMPT)["rows"]), CHECK_SECONDS)
            shape = layout.frames_in(CHECK_SECONDS), layout.channels
            noisy = torch.randn(shape, generator=torch.Generator().manual_seed(0))
            return partial(network, self.rig.hardware.put(noisy), CHECK_TIMESTEP, condition)

        blocks = network.transformer.transformer_blocks
        return rounded(network, blocks, prepare_check, self._identity, self.rig, required=int8_required)
