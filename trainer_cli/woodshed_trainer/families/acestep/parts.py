"""The rest of a model that was given as one file, or as a variant's folder without its siblings."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from woodshed_schemas.models.acestep import (
    DECODER_MARKER,
    MAIN_REPO,
    SILENCE,
    TEXT_ENCODER,
    VAE,
    VAE_MARKERS,
    Folders,
    Sources,
    config_says,
    decoder_prefix,
    read_json,
    variant_of,
)
from woodshed_schemas.models.model_file import ModelFile, Shapes, Weights

from ..part_search import TEXT_FOLDERS, Part, PartSearch, check_fit
from .keys import vae_names

Config = dict[str, Any]

_ALL_IN_ONE = r"ace_step_1\.5_turbo_aio"
_VAE = Part(
    "VAE",
    [VAE],
    VAE_MARKERS,
    published_name=rf"/(ace_1\.5_vae|{_ALL_IN_ONE})\.safetensors$",
    usual_name=r"ace.*vae|vae/diffusion_pytorch_model",
)
_TEXT_ENCODER = Part(
    "text encoder",
    [TEXT_ENCODER, *TEXT_FOLDERS],
    ["embed_tokens.weight"],
    published_name=rf"(/qwen_0\.6b_ace15|/{_ALL_IN_ONE}|^{re.escape(TEXT_ENCODER)}/model)\.safetensors$",
    usual_name=r"0\.?6b_ace|qwen3_06b|embedding-0\.6b",
    other_name=r"1\.7b|_[24]b|5hz",
)


def _is_vae(shapes: Shapes, config: Config) -> bool:
    """Stable Audio Open's has the same keys. A strided convolution's kernel is twice its stride, which tells."""
    named = {name: shapes[key] for key, name in vae_names(shapes).items()}
    strided = [named.get(f"encoder.block.{n}.conv1.weight_v") for n in range(len(config["downsampling_ratios"]))]
    return [shape and shape[-1] // 2 for shape in strided] == config["downsampling_ratios"]


def _is_text_encoder(shapes: Shapes, config: Config) -> bool:
    """The planners and the plain Qwen3 models have other vocabularies."""
    return shapes["embed_tokens.weight"] == [config["vocab_size"], config["hidden_size"]]


def _variant_folder(file: ModelFile, variant: str, search: PartSearch) -> Path:
    """The folder with the variant's config and its latents of silence."""
    beside = file.path.parent
    agrees = bool(config_says(beside, "is_turbo")) == ("turbo" in variant)
    if agrees and config_says(beside, "model_type") == "acestep" and (beside / SILENCE).is_file():
        return beside
    name = f"acestep-v15-{variant}"
    repo, folder = (MAIN_REPO, name) if variant == "turbo" else (f"ACE-Step/{name}", "")
    return search.from_hub(f"config and {SILENCE}", repo, folder, ["config.json", SILENCE])


def _transformer(model: Path, search: PartSearch) -> tuple[Path, Weights, str]:
    """The folder of its config, its weights, and the variant that a file is taken for."""
    if model.is_dir():
        return model, Weights(model), ""
    file = ModelFile.read(model)
    variant = variant_of(file)
    prefix = decoder_prefix(file)
    folder = _variant_folder(file, variant, search)
    shapes = file.under(prefix)
    config = read_json(folder / "config.json")
    sizes = {
        "width": (shapes[DECODER_MARKER][0], config.get("hidden_size")),
        "depth": (file.depth(f"{prefix}decoder.layers."), config.get("num_hidden_layers")),
    }
    check_fit(model, folder / "config.json", sizes)
    return folder, Weights(model, prefix), variant


def _sibling(
    part: Part,
    name: str,
    files: list[str],
    search: PartSearch,
    is_own_folder: Callable[[Path], bool],
    fits: Callable[[Shapes, Config], bool],
) -> tuple[Path, Weights]:
    """The folder of a part's config, and its weights. `files` are those of the official folder `name`, weights last."""
    *small, large = files
    folder = search.config_folder(part, is_own_folder)
    folder = folder or search.from_hub(f"{part.title}'s config (the folder {name})", MAIN_REPO, name, small)
    config = read_json(folder / "config.json")
    weights = search.nearby(part, lambda shapes: fits(shapes, config), folder)
    if weights:
        return folder, weights
    return folder, Weights(search.from_hub(f"{part.title} (the folder {name})", MAIN_REPO, name, [large]))


def _is_vae_folder(folder: Path) -> bool:
    return config_says(folder, "_class_name") == "AutoencoderOobleck" and config_says(folder, "sampling_rate") == 48000


def _is_text_folder(folder: Path) -> bool:
    return config_says(folder, "model_type") == "qwen3" and (folder / "tokenizer.json").is_file()


def find_parts(search: PartSearch) -> tuple[Folders, Sources, str]:
    """Where the configs and the weights lie, and the variant that a file is taken for."""
    folder, transformer, variant = _transformer(search.model, search)
    vae_files = ["config.json", "diffusion_pytorch_model.safetensors"]
    vae_folder, vae = _sibling(_VAE, VAE, vae_files, search, _is_vae_folder, _is_vae)
    text_files = ["config.json", "tokenizer.json", "model.safetensors"]
    text_folder, text = _sibling(_TEXT_ENCODER, TEXT_ENCODER, text_files, search, _is_text_folder, _is_text_encoder)
    return (
        Folders(folder, folder, vae_folder, text_folder, text_folder),
        Sources(transformer, transformer, vae, text),
        variant,
    )
