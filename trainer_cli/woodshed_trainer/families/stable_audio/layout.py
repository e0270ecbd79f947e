"""Where a model's files are and what its configs say, alike for the official layout and diffusers'."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, get_args

from safetensors import SafetensorError, safe_open

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.model_file import Weights
from woodshed_schemas.models.stable_audio import (
    CONFIG,
    DIFFUSERS_PARTS,
    TEXT_FOLDER,
    WEIGHTS,
    objective_of,
    read_config,
    repo_of,
)
from woodshed_schemas.models.weight_files import weight_files
from woodshed_schemas.settings.stable_audio import checked_shift

from ...diffusion.objectives import Objective
from ..part_search import describe_sources

Config = dict[str, Any]
# Not tokenizer.model, which ComfyUI's file holds as a tensor, and which transformers reads only with more libraries.
TEXT_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_SAMPLING_SHIFT = {"type": "logsnr", "rate": 0}
_SAME_NAMES = (
    "io_channels", "embed_dim", "depth", "num_heads", "cond_token_dim", "global_cond_dim", "local_add_cond_dim",
)  # fmt: skip


@dataclass(frozen=True)
class Half:
    """What the encoder or the decoder does beyond diffusers' AutoencoderSAME."""

    chunk: int = 0  # SAME-S attends within chunks of this many frames; 0 is SAME-L's sliding window
    shifted: bool = False  # the later layers' chunks straddle the earlier ones'
    taps: int = 1  # of the mapping between patches and tokens
    token_noise: float = 0
    latent_noise: float = 0


@dataclass(frozen=True)
class Layout:
    folder: Path
    official: bool
    text_folder: Path
    objective: Objective
    transformer: Config  # the arguments of diffusers' classes
    vae: Config
    encoder: Half
    decoder: Half
    longest: int  # frames
    shift: Config
    sampling_shift: Config
    text_tokens: int = 256
    seconds_range: tuple[float, float] = (0, 384)
    norm_eps: float = 1e-5
    scale: float = 1  # latents are the autoencoder's, divided by this
    # A model that was given as one file has only its configs and its tokenizer in the folders.
    file: Path | None = None
    text_file: Weights | None = None
    listed_bytes: int = 0  # of the transformer's weight files as the hub lists them, until they are here

    @property
    def rate(self) -> int:
        return self.vae["sampling_rate"]

    @property
    def frame(self) -> int:
        """Samples in a latent frame."""
        return self.vae["patch_size"] * self.vae["encoder_strides"][0]

    @property
    def channels(self) -> int:
        return self.transformer["io_channels"]

    @property
    def tokenizer_folder(self) -> Path:
        return self.text_folder if self.official else self.folder / "tokenizer"

    @property
    def text_weights(self) -> Weights:
        return self.text_file or Weights(self.text_folder)

    @property
    def sources_note(self) -> str:
        repo = self.file and repo_of(self.file)
        parts = {f"model (taken for {repo})" if repo else "model": self.file or self.folder}
        parts["text encoder"] = self.text_weights.path
        if self.file:
            parts |= {"config": self.folder, "tokenizer": self.text_folder}
        return describe_sources(parts)

    def frames_in(self, seconds: float) -> int:
        return max(1, math.ceil(int(seconds * self.rate) / self.frame))

    def seconds_in(self, frames: int) -> float:
        return frames * self.frame / self.rate

    def weights(self, part: str) -> Path:
        return self.file or self.folder / (WEIGHTS if self.official else part)

    def files(self, part: str) -> list[Path]:
        """All that one of DIFFUSERS_PARTS depends on."""
        if part == "text_encoder" and self.text_file:
            return [*(self.text_folder / name for name in TEXT_FILES), *weight_files(self.text_file.path)]
        if part == "text_encoder":
            tokenizer = sorted(self.tokenizer_folder.glob("token*"))
            return [self.text_folder / "config.json", *tokenizer, *weight_files(self.text_folder)]
        config = self.folder / CONFIG if self.official else self.folder / part / "config.json"
        return [config, *weight_files(self.weights(part))]


def _require(config: Config, **wanted: Any) -> None:
    for name, value in wanted.items():
        if config.get(name, value) != value:
            raise ValueError(f"{name} is {config[name]!r}")


def _half(config: Config, latent_noise: float = 0) -> Half:
    _require(config, dyt=True, variable_stride=True)
    (stride,) = config["strides"]
    return Half(
        chunk=0 if config.get("sliding_window") else config.get("chunk_size", 128) // stride,
        shifted=config.get("chunk_midpoint_shift", False),
        taps=3 if config.get("conv_mapping") else 1,
        token_noise=config.get("mask_noise", 0),
        latent_noise=latent_noise,
    )


def _official(folder: Path, text_folder: Path, objective: Objective) -> Layout:
    config = read_config(folder / CONFIG)
    diffusion = config["model"]["diffusion"]
    pretransform = config["model"]["pretransform"]
    dit = diffusion["config"]
    coder = pretransform["config"]
    encoder = coder["encoder"]["config"]
    decoder = coder["decoder"]["config"]
    prompt, seconds = (conditioner_config(config, name) for name in ("prompt", "seconds_total"))
    _require(dit, patch_size=1, timestep_features_logsnr=False, global_cond_type="adaLN", norm_type="rms_norm")
    _require(prompt, padding_mode="learned")
    _require(config, audio_channels=2)
    return Layout(
        folder,
        True,
        text_folder,
        objective,
        transformer={name: dit[name] for name in _SAME_NAMES}
        | {
            "ff_mult": dit.get("ff_kwargs", {}).get("mult", 4),
            "num_memory_tokens": dit.get("num_memory_tokens", 0),
            "timestep_features_dim": dit.get("timestep_features_dim", 256),
            "use_differential_attention": dit["attn_kwargs"].get("differential", False),
        },
        vae={f"encoder_{n}": encoder[n] for n in ("channels", "c_mults", "strides", "transformer_depths")}
        | {
            "patch_size": coder["pretransform"]["config"]["patch_size"],
            "latent_dim": coder["latent_dim"],
            "dim_heads": encoder.get("dim_heads", 128),
            "ff_mult": encoder.get("ff_mult", 3),
            "use_differential_attention": encoder.get("differential", True),
            "sliding_window": (encoder.get("sliding_window") or [1])[0],
            "decoder_sinusoidal_blocks": decoder.get("sinusoidal_blocks", [0]),
            "sampling_rate": config["sample_rate"],
        },
        encoder=_half(encoder),
        decoder=_half(decoder, 1e-3 * coder["bottleneck"]["config"].get("noise_regularize", False)),
        longest=config["sample_size"] // coder["downsampling_ratio"],
        shift=dict(checked_shift(_or(diffusion.get("distribution_shift_options"), {"type": "none"}))),
        sampling_shift=dict(checked_shift(_or(diffusion.get("sampling_distribution_shift_options"), _SAMPLING_SHIFT))),
        text_tokens=prompt.get("max_length", 128),
        seconds_range=(seconds["min_val"], seconds["max_val"]),
        norm_eps=dit.get("norm_kwargs", {}).get("eps", 1e-5),
        scale=pretransform.get("scale", 1),
    )


def _or(options: Config | None, default: Config) -> Config:
    return default if options is None else options  # empty options mean the `full` shift


def conditioner_config(config: Config, name: str) -> Config:
    return {entry["id"]: entry["config"] for entry in config["model"]["conditioning"]["configs"]}[name]


def _decoder_taps(folder: Path) -> int:
    """diffusers' config can't tell SAME-S from SAME-L. The decoder's last convolution can."""
    for path in sorted(folder.glob("*.safetensors")):
        try:
            with safe_open(path, "pt") as file:
                return file.get_slice("decoder.blocks.0.mapping.weight_v").get_shape()[-1]
        except SafetensorError:  # in another shard; loading reports a damaged file
            continue
    return 1


def _diffusers(folder: Path, objective: Objective) -> Layout:
    dit, duration, vae_config = (
        {name: value for name, value in read_config(folder / part / "config.json").items() if name[0] != "_"}
        for part in DIFFUSERS_PARTS[:3]
    )
    _require(dit, patch_size=1)
    _require(duration, fourier_dim=256, min_freq=0.5, max_freq=10000)
    _require(vae_config, audio_channels=2)
    (_,) = vae_config["encoder_strides"]
    taps = _decoder_taps(folder / "vae")
    chunk = 2 if taps == 3 or not vae_config.get("sliding_window") else 0
    tokens = read_config(folder / "tokenizer" / "tokenizer_config.json").get("model_max_length", 256)
    return Layout(
        folder,
        False,
        folder / "text_encoder",
        objective,
        transformer=dit,
        vae=vae_config,
        encoder=Half(chunk, shifted=True),
        decoder=Half(chunk, shifted=True, taps=taps),
        longest=4096 if dit["use_differential_attention"] else 1300,  # as released; this layout does not record it
        shift={"type": "full"},
        sampling_shift=_SAMPLING_SHIFT,
        text_tokens=min(tokens, 256),
        seconds_range=(duration["min_val"], duration["max_val"]),
    )


def read_layout(folder: Path, text_folder: Path | None = None) -> Layout:
    objective = cast(Objective, objective_of(folder))
    try:
        if objective not in get_args(Objective):
            raise ValueError(f"the objective is {objective!r}")
        if (folder / CONFIG).is_file():
            return _official(folder, text_folder or folder / TEXT_FOLDER, objective)
        return _diffusers(folder, objective)
    except SettingsError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise SettingsError(
            f"The config in {folder} is unlike any released Stable Audio 3 model's ({cause}); use one of those.",
            "model",
        ) from None
