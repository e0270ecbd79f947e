"""Where a model's files are and what its configs say, alike for the official layout and diffusers'."""

import math
from dataclasses import dataclass
from typing import Any

from woodshed_schemas.models.acestep import Folders, Sources, read_json
from woodshed_schemas.models.model_file import Weights

from ..part_search import describe_sources
from .playback import Playback, variant_playback

Config = dict[str, Any]

_ENCODER_SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads")


@dataclass(frozen=True)
class Layout:
    """A model's folders, and each part's configuration as its diffusers or transformers class takes it."""

    folders: Folders
    transformer: Config
    conditioner: Config
    vae: Config
    text_encoder: Config
    xl: bool
    turbo: bool
    playback: Playback
    sources: Sources
    assumed: str = ""  # the variant that a model's file was taken for
    listed_bytes: int = 0  # of the network's weight files as the hub lists them, until they are here

    @property
    def sources_note(self) -> str:
        sources = self.sources
        folders = self.folders
        model = f"model (taken for acestep-v15-{self.assumed})" if self.assumed else "model"
        parts = {model: sources.transformer.path, "VAE": sources.vae.path, "text encoder": sources.text_encoder.path}
        if folders.transformer != sources.transformer.path:
            parts["config and silence"] = folders.transformer
        if folders.text_encoder != sources.text_encoder.path:
            parts["tokenizer"] = folders.tokenizer
        return describe_sources(parts)

    @property
    def channels(self) -> int:
        return self.transformer.get("audio_acoustic_hidden_dim", 64)

    @property
    def sample_rate(self) -> int:
        return self.vae["sampling_rate"]

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / math.prod(self.vae["downsampling_ratios"])

    def frames(self, seconds: float) -> int:
        """How many whole frames fit, and at least one."""
        return max(1, math.floor(seconds * self.frame_rate + 1e-6))


def read_layout(folders: Folders, name: str = "") -> Layout:
    transformer, conditioner, vae, text_encoder = (read_json(folder / "config.json") for folder in folders[:4])
    if folders.official:
        xl = transformer.get("encoder_hidden_size") is not None
        if not transformer.get("use_sliding_window", True):
            transformer["sliding_window"] = conditioner["sliding_window"] = None
        conditioner |= {size: value for size in _ENCODER_SIZES if (value := transformer.get(f"encoder_{size}"))}
        if len(conditioner.get("layer_types") or ()) < conditioner.get("num_lyric_encoder_hidden_layers", 8):
            conditioner["layer_types"] = None
    else:
        xl = transformer.get("encoder_hidden_size") not in (None, transformer.get("hidden_size"))
    # Not `model_version`, which the official config class sets to turbo unless it is told otherwise.
    turbo = bool(transformer.get("is_turbo"))
    playback = variant_playback(name, turbo, transformer.get("model_version"))
    sources = Sources(*map(Weights, folders[:4]))
    return Layout(folders, transformer, conditioner, vae, text_encoder, xl, turbo, playback, sources)
