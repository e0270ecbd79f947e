"""Checkpoints of random weights in the official layout, at any size."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import torch
from diffusers import AceStepConditionEncoder, AceStepTransformer1DModel, AutoencoderOobleck
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import Qwen3Config, Qwen3Model

from woodshed_schemas.files import follow_umask
from woodshed_schemas.models.acestep import SILENCE, Folders

from .keys import to_official
from .layout import Config, read_layout
from .load import empty_model
from .text import END, INSTRUMENTAL, Text, lyrics_text, prompt_text


@dataclass(frozen=True)
class Dimensions:
    """What goes into the three config.json files."""

    variant: Config
    vae: Config
    text_encoder: Config


def random_weights(model: torch.nn.Module, seed: int = 0) -> dict[str, torch.Tensor]:
    """bf16 weights for `model` that keep its signals near unit size."""
    generator = torch.Generator().manual_seed(seed)
    # Drawing billions of numbers takes minutes, so a large weight repeats a pool of prime length.
    pool = torch.randn(1_000_003, generator=generator)
    weights = {}
    for name, weight in model.named_parameters():
        if "norm" in name or name.endswith("weight_g"):
            weights[name] = torch.full(weight.shape, 0.3 if "res_unit" in name else 1.0, dtype=torch.bfloat16)
            continue
        spread = weight[0].numel() ** -0.5 if "weight" in name else 0.02 if name.endswith("bias") else 0.3
        start = int(torch.randint(len(pool), (), generator=generator))
        size = weight.numel()
        values = (pool[start : start + size] if start + size <= len(pool) else pool.roll(-start)) * spread
        weights[name] = values.bfloat16().repeat(math.ceil(size / len(values)))[:size].view(weight.shape).clone()
    return weights


def _tokenizer() -> Tokenizer:
    """Bytes, and the templates' words: about as many tokens to a prompt as the real one gives."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    text = Text(prompt_text("", 30, keyscale="major minor"), lyrics_text(INSTRUMENTAL))
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=400, initial_alphabet=alphabet, special_tokens=[END], show_progress=False)
    tokenizer.train_from_iterator(text, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single=f"$A {END}", special_tokens=[(END, 0)])
    return tokenizer


def write_checkpoint(folder: Path, dimensions: Dimensions, variant: str = "base") -> Path:
    """Write a variant and its siblings into `folder`, without the parts for covers. Returns the variant's."""
    folders = Folders.of_official(folder / f"acestep-v15-{variant}", folder)
    channels = dimensions.vae["encoder_hidden_size"] // 2
    common = {"model_type": "acestep", "is_turbo": "turbo" in variant, "model_version": variant, "patch_size": 2}
    latents = {"audio_acoustic_hidden_dim": channels, "timbre_hidden_dim": channels, "in_channels": 3 * channels}
    audio = {"audio_channels": 2, "sampling_rate": 48000, "decoder_input_channels": channels}
    qwen = {"model_type": "qwen3", "architectures": ["Qwen3Model"], "rope_theta": 1000000, "dtype": "bfloat16"}
    for path, content in {
        folders.transformer / "config.json": common | latents | dimensions.variant,
        folders.vae / "config.json": {"_class_name": "AutoencoderOobleck"} | audio | dimensions.vae,
        folders.text_encoder / "config.json": qwen | dimensions.text_encoder,
        folders.tokenizer / "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": END},
    }.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    _tokenizer().save(str(folders.tokenizer / "tokenizer.json"))
    layout = read_layout(folders)
    metadata = {"format": "pt"}

    vae = random_weights(empty_model(AutoencoderOobleck, layout.vae))
    vae["encoder.conv2.bias"][channels:] = -4  # a narrow posterior, so that latents say more of the song than of chance
    vae["encoder.conv1.weight_g"] *= 4  # music lies far below unit size
    save_file(vae, folders.vae / "diffusion_pytorch_model.safetensors", metadata)
    with torch.device("meta"):
        text_encoder = Qwen3Model(Qwen3Config.from_dict(layout.text_encoder))
    save_file(random_weights(text_encoder), folders.text_encoder / "model.safetensors", metadata)

    decoder = random_weights(empty_model(AceStepTransformer1DModel, layout.transformer), seed=1)
    conditioner = random_weights(empty_model(AceStepConditionEncoder, layout.conditioner), seed=2)
    weights = {"null_condition_emb": conditioner.pop("null_condition_emb")}
    for prefix, part in (("decoder", decoder), ("encoder", conditioner)):
        weights |= {f"{prefix}.{to_official(name)}": weight for name, weight in part.items()}
    save_file(weights, folders.transformer / "model.safetensors", metadata)
    silence = torch.randn(1, channels, 15000, generator=torch.Generator().manual_seed(3)) / 10
    torch.save(silence, folders.transformer / SILENCE)
    follow_umask(*folder.rglob("*.safetensors"))
    return folders.transformer
