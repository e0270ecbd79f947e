"""Checkpoints of random weights in the official layout, at any size."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from woodshed_schemas.files import follow_umask
from woodshed_schemas.models.stable_audio import CONFIG, TEXT_FOLDER, WEIGHTS
from woodshed_trainer.families.stable_audio import keys, text, vae
from woodshed_trainer.families.stable_audio.layout import Config, read_layout
from woodshed_trainer.families.stable_audio.model import empty_model
from woodshed_trainer.families.stable_audio.synthetic import random_weights


@dataclass(frozen=True)
class Dimensions:
    """The defaults are the small model's. With `differential` it is shaped like the medium one, on SAME-L."""

    width: int = 1024
    depth: int = 20
    memory_tokens: int = 64
    differential: bool = False
    channels: int = 256
    longest: int = 1300  # frames
    coder_width: int = 768
    coder_depth: int = 6
    text_width: int = 768
    text_depth: int = 12
    text_tokens: int = 256
    vocabulary: int = 256_000


def _model_config(size: Dimensions) -> Config:
    attention = {"sliding_window": [1, 1]} if size.differential else {"chunk_size": 32, "chunk_midpoint_shift": True}
    half = {
        "channels": size.coder_width // 2,
        "c_mults": [2],
        "strides": [16],
        "latent_dim": size.channels,
        "transformer_depths": [size.coder_depth],
        "dim_heads": min(64, size.coder_width // 2),
        "variable_stride": True,
        **attention,
    }
    decoder = {"conv_mapping": not size.differential, "sinusoidal_blocks": [size.coder_depth * size.differential]}
    coder = {
        "pretransform": {"config": {"patch_size": 256, "channels": 2}},
        "encoder": {"config": half | {"in_channels": 512}},
        "decoder": {"config": half | {"out_channels": 512} | decoder},
        "bottleneck": {"config": {"dim": size.channels, "auto_scale": True}},
        "latent_dim": size.channels,
        "downsampling_ratio": 4096,
        "io_channels": 2,
    }
    prompt = {"subfolder": TEXT_FOLDER, "max_length": size.text_tokens, "padding_mode": "learned"}
    seconds = {"min_val": 0, "max_val": 384, "fourier_features_type": "expo"}
    conditioners = [
        {"id": "prompt", "type": "t5gemma", "config": prompt},
        {"id": "seconds_total", "type": "number", "config": seconds},
    ]
    transformer = {
        "io_channels": size.channels,
        "embed_dim": size.width,
        "depth": size.depth,
        "num_heads": size.width // 64,
        "cond_token_dim": size.text_width,
        "global_cond_dim": size.text_width,
        "local_add_cond_dim": size.channels + 1,
        "global_cond_type": "adaLN",
        "timestep_features_type": "expo",
        "attn_kwargs": {"qk_norm": "rms", "differential": size.differential},
        "norm_type": "rms_norm",
        "num_memory_tokens": size.memory_tokens,
    }
    diffusion = {
        "cross_attention_cond_ids": ["prompt", "seconds_total"],
        "global_cond_ids": ["seconds_total"],
        "local_add_cond_ids": ["inpaint_mask", "inpaint_masked_input"],
        "diffusion_objective": "rectified_flow",
        "distribution_shift_options": {"type": "full"},
        "config": transformer,
    }
    model = {
        "pretransform": {"chunked": True, "config": coder},
        "conditioning": {"configs": conditioners, "cond_dim": size.text_width},
        "diffusion": diffusion,
        "io_channels": size.channels,
    }
    audio = {"sample_size": size.longest * 4096, "sample_rate": 44100, "audio_channels": 2}
    return {"model_type": "diffusion_cond_inpaint", **audio, "model": model}


def text_config(size: Dimensions) -> Config:
    heads = max(1, size.text_width // 64)
    stack = {
        "hidden_size": size.text_width,
        "intermediate_size": size.text_width * 8 // 3,
        "num_hidden_layers": size.text_depth,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "head_dim": size.text_width // heads,
        "vocab_size": size.vocabulary,
    }
    return {"model_type": "t5gemma", "encoder": stack, "decoder": stack, "vocab_size": size.vocabulary}


def _write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=1) + "\n", encoding="utf-8")


def write_checkpoint(folder: Path, size: Dimensions) -> Path:
    """Float32, with a bf16 text encoder whose tokens are bytes."""
    texts = folder / TEXT_FOLDER
    _write_json(folder / CONFIG, _model_config(size))
    _write_json(texts / "config.json", text_config(size))
    tokenizing = {"tokenizer_class": "TokenizersBackend", "pad_token": "<pad>", "model_max_length": size.text_tokens}
    _write_json(texts / "tokenizer_config.json", tokenizing)
    tokens = ["<pad>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.save(str(texts / "tokenizer.json"))

    layout = read_layout(folder)
    encoder = random_weights(text.empty_model(layout), torch.bfloat16)
    save_file({f"model.{name}": weight for name, weight in encoder.items()}, texts / WEIGHTS, {"format": "pt"})
    del encoder
    coder = random_weights(vae.empty_model(layout))
    coder["encoder.blocks.0.mapping.weight_g"] *= 8  # music lies far below unit size
    coder["bottleneck.scale"] *= 4
    weights = {keys.vae_key(name): weight for name, weight in coder.items()}
    weights |= {keys.network_key(name): weight for name, weight in random_weights(empty_model(layout)).items()}
    save_file(weights, folder / WEIGHTS)
    follow_umask(texts / WEIGHTS, folder / WEIGHTS)
    return folder


MINIATURE = Dimensions(
    width=64,
    depth=2,
    memory_tokens=4,
    channels=16,
    coder_width=32,
    coder_depth=2,
    text_width=32,
    text_depth=1,
    text_tokens=128,
    vocabulary=260,
)


def write_miniature(folder: Path) -> Path:
    return write_checkpoint(folder / "stable-audio-miniature", MINIATURE)
