"""ComfyUI's files, made from the reference miniatures, and a hub that holds the official repositories."""

import re
import shutil

import torch
from safetensors.torch import load_file, save_file

from tests.support import REFERENCE

ACE, STABLE = REFERENCE / "acestep" / "checkpoints", REFERENCE / "stable-audio" / "checkpoint"
QWEN, T5GEMMA = "Qwen3-Embedding-0.6B", "t5gemma-b-b-ul2"


def save(tensors, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    save_file({key: tensor.clone() for key, tensor in tensors.items()}, file)
    return file


def copy(source, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copyfile(source, file)


def under(prefix, tensors):
    return {prefix + key: tensor for key, tensor in tensors.items()}


def decoder(variant="base"):
    return load_file(ACE / f"acestep-v15-{variant}" / "model.safetensors")


def qwen():
    return under("model.", load_file(ACE / QWEN / "model.safetensors"))


def planner():
    return qwen() | {"model.embed_tokens.weight": torch.zeros(500, 24)}


def vae():
    """The miniature has three blocks, so its last two layers are numbers 4 and 5."""

    def numbered(key):
        first_unit, snake, conv = (0, 3, 4) if key.startswith("encoder") else (2, 0, 1)
        key = re.sub(r"res_unit(\d)\.(snake|conv)(\d)", lambda m: unit(first_unit, *m.groups()), key)
        key = re.sub(r"(block\.\d)\.snake1", rf"\1.layers.{snake}", key)
        key = re.sub(r"(block\.\d)\.conv(_t)?1", rf"\1.layers.{conv}", key)
        key = re.sub(r"block\.(\d)", lambda m: f"layers.{int(m[1]) + 1}", key)
        return key.replace("conv1", "layers.0").replace("snake1", "layers.4").replace("conv2", "layers.5")

    def unit(first, number, kind, which):
        return f"layers.{first + int(number) - 1}.layers.{2 * (int(which) - 1) + (kind == 'conv')}"

    stored = load_file(ACE / "vae" / "diffusion_pytorch_model.safetensors")
    return {numbered(key): tensor.flatten() if "snake" in key else tensor for key, tensor in stored.items()}


def split_files(models, variant="base", decoders="diffusion_models", encoders="text_encoders"):
    save(vae(), models / "vae" / "ace_1.5_vae.safetensors")
    save(qwen(), models / encoders / "qwen_0.6b_ace15.safetensors")
    save(planner(), models / encoders / "qwen_1.7b_ace15.safetensors")
    return save(decoder(variant), models / decoders / f"acestep_v1.5_{variant}.safetensors")


def all_in_one(models, variant="base"):
    tensors = under("model.diffusion_model.", decoder(variant)) | under("vae.", vae())
    tensors |= under("text_encoders.qwen3_06b.transformer.", qwen())
    tensors |= under("text_encoders.qwen3_2b.transformer.", planner())
    tensors["text_encoders.qwen3_06b.logit_scale"] = torch.ones(())
    return save(tensors, models / "checkpoints" / f"ace_step_1.5_{variant}_aio.safetensors")


def stable_audio_files(models, name="small_music_base"):
    tokenizer = {"spiece_model": torch.zeros(9, dtype=torch.uint8)}
    encoder = load_file(STABLE / T5GEMMA / "model.safetensors") | tokenizer
    save(encoder, models / "text_encoders" / "t5gemma_b_b_ul2.safetensors")
    return copy(STABLE / "model.safetensors", models / "checkpoints" / f"stable_audio_3_{name}.safetensors")
