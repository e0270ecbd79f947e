"""Audio codes, five a second: from latents to codes, and from codes to the hints that the network is given.

All of it is in float32, because in bf16 about one code in seven would come out as another.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from diffusers import AceStepAudioTokenDetokenizer, AceStepAudioTokenizer
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.acestep import read_json
from woodshed_schemas.models.model_file import Weights
from woodshed_schemas.models.weight_files import weight_files
from woodshed_schemas.protocol.items import Item

from ...runtime.hardware import META, Hardware
from ...runtime.watch import Watch
from ...storage import hub
from ...storage.cache import Advance, Entry, Task, Tensors
from ...storage.fingerprint import fingerprint
from ..part_weights import fill_part, read_part
from .encoding import Encodings
from .keys import to_diffusers
from .layout import Layout
from .load import empty_model, read_silence

FRAMES_PER_CODE = 5
_CODES_AT_ONCE = 256  # codes don't see each other, so a song may go in pieces
# Each part's prefix in the official file, and its folder in diffusers' layout.
_PARTS = {
    AceStepAudioTokenizer: ("tokenizer.", "audio_tokenizer"),
    AceStepAudioTokenDetokenizer: ("detokenizer.", "audio_token_detokenizer"),
}


def in_fp32(hardware: Hardware) -> Hardware:
    return Hardware(hardware.device, torch.float32)


def _own_folder(kind: Any, layout: Layout) -> Path:
    return layout.folders.transformer.with_name(_PARTS[kind][1])


def _quantiser_in_fp32(name: str, tensor: Tensor) -> Tensor:
    """diffusers rounds the quantiser's output to the precision of its weights."""
    return tensor.float() if name.startswith("quantizer.") else tensor


def _load(kind: Any, layout: Layout, hardware: Hardware) -> Any:
    if layout.folders.official:
        whole = layout.sources.transformer
        weights = Weights(whole.path, whole.prefix + _PARTS[kind][0])
        config = layout.conditioner  # which has the sizes that these parts take on XL too
        present = bool(read_part(weights))
    else:
        weights = Weights(_own_folder(kind, layout))
        present = weights.path.is_dir()
        config = read_json(weights.path / "config.json") if present else {}
    if not present:
        raise SettingsError(
            f"The model at {layout.sources.transformer.path} lacks its audio tokenizer, which audio codes need; "
            "use a whole one, such as acestep.",
            "model",
        )
    model = empty_model(kind, config)
    fill_part(model, weights, in_fp32(hardware), rename=to_diffusers, transform=_quantiser_in_fp32)
    return model


def fetch_code_weights(model: str, layout: Layout, watch: Watch) -> None:
    """Refuse a model that can't make or play codes. In diffusers' layout those parts are a download of their own."""
    if not (layout.folders.official or Path(model).is_absolute()):
        folders = [_own_folder(kind, layout) for kind in _PARTS]
        # A snapshot with a damaged file is not among those that the hub's cache offers.
        if not (all(map(Path.is_dir, folders)) and layout.folders.transformer.parent in hub.snapshots(model, watch)):
            patterns = [f"{folder.name}/{file}" for folder in folders for file in ("*.json", "*.safetensors")]
            hub.download(model, patterns, watch)
    for kind in _PARTS:
        _load(kind, layout, META)


def codes_digest(encodings: Encodings) -> str:
    """Of the weights that make and play codes."""
    layout = encodings.layout
    if layout.folders.official:
        return encodings.digests.transformer
    files = [file for kind in _PARTS for file in weight_files(_own_folder(kind, layout))]
    return encodings.digests.conditioner + fingerprint(files, encodings.cache.watch, encodings.cache.folder)


def open_audio_tokenizer(layout: Layout, hardware: Hardware) -> Callable[[Tensor], Tensor]:
    """From latents, [frames, channels], to codes. Silence fills the last code's frames."""
    tokenizer = _load(AceStepAudioTokenizer, layout, hardware)
    silence = hardware.put(read_silence(layout)[None])

    @torch.no_grad()
    def tokenize(latents: Tensor) -> Tensor:
        pieces = hardware.put(latents).split(_CODES_AT_ONCE * FRAMES_PER_CODE)
        return torch.cat([tokenizer.tokenize(piece[None], silence)[1].flatten() for piece in pieces]).cpu()

    return tokenize


def open_detokenizer(layout: Layout, hardware: Hardware) -> Callable[[Tensor], Tensor]:
    """From codes to hints, [frames, channels]."""
    quantiser = _load(AceStepAudioTokenizer, layout, hardware).quantizer
    detokenizer = _load(AceStepAudioTokenDetokenizer, layout, hardware)

    @torch.no_grad()
    def detokenize(codes: Tensor) -> Tensor:
        pieces = hardware.put(codes).split(_CODES_AT_ONCE)
        return torch.cat([detokenizer(quantiser.get_output_from_indices(piece[None]))[0] for piece in pieces]).cpu()

    return detokenize


class SongCodes:
    """The songs' codes, in the cache. They come from the posterior's mean, so a song always has the same ones."""

    def __init__(self, encodings: Encodings) -> None:
        self.encodings = replace(encodings, hardware=in_fp32(encodings.hardware))

    @cached_property
    def _digest(self) -> str:
        return codes_digest(self.encodings)

    def entry(self, item: Item) -> Entry:
        """It holds `codes`."""
        cache = self.encodings.cache
        entry = cache.entry("acestep-codes", self.encodings.latents(item).path.stem, self._digest)
        return cache.of_item(item, entry, self.encodings.digests.vae, self._digest)

    def fill(self, items: Sequence[Item]) -> None:
        encodings = self.encodings

        def tokenizer() -> Callable[[Item, Advance], Tensors]:
            tokenize = open_audio_tokenizer(encodings.layout, encodings.hardware)
            return lambda item, advance: {"codes": tokenize(encodings.latents(item).read("mean"))}

        encodings.fill_latents([item for item in items if not self.entry(item).is_whole()])
        encodings.cache.fill({Task(self.entry(item), item.name, item.seconds or 1): item for item in items}, tokenizer)
