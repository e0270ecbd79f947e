"""A model in diffusers' layout, built by diffusers' own loaders. As a script, it plays an adapter there."""

import json
import sys
from pathlib import Path

import torch
from diffusers import (
    AceStepConditionEncoder,
    AceStepPipeline,
    AceStepTransformer1DModel,
    AutoencoderOobleck,
    FlowMatchEulerDiscreteScheduler,
)
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer

from woodshed_trainer.families.acestep.keys import to_diffusers


def pipeline(variant):
    config, weights = json.loads((variant / "config.json").read_text()), load_file(variant / "model.safetensors")

    config.pop("dtype", None)

    def part(prefix):
        return {to_diffusers(key.removeprefix(prefix)): t for key, t in weights.items() if key.startswith(prefix)}

    transformer = AceStepTransformer1DModel.from_config(config)
    transformer.load_state_dict(part("decoder."))
    narrower = {key.removeprefix("encoder_"): value for key, value in config.items() if key.startswith("encoder_")}
    conditioner = AceStepConditionEncoder.from_config(config | narrower)
    silence = torch.load(variant / "silence_latent.pt", weights_only=True).mT.float()
    extras = {
        "null_condition_emb": weights["null_condition_emb"],
        "silence_latent": silence.repeat(1, 15000 // silence.shape[1], 1),
    }
    conditioner.load_state_dict(part("encoder.") | extras)
    qwen = variant.parent / "Qwen3-Embedding-0.6B"
    return AceStepPipeline(
        vae=AutoencoderOobleck.from_pretrained(variant.parent / "vae", torch_dtype=torch.float32),
        text_encoder=AutoModel.from_pretrained(qwen, dtype=torch.float32),
        tokenizer=AutoTokenizer.from_pretrained(qwen),
        transformer=transformer.eval(),
        condition_encoder=conditioner.eval(),
        scheduler=FlowMatchEulerDiscreteScheduler(num_train_timesteps=1, shift=1.0),
    )


if __name__ == "__main__":
    model, adapter, noise, out = map(Path, sys.argv[1:])
    stock, start = pipeline(model), load_file(noise)["noise"]
    stock.load_lora_weights(adapter, weight_name="adapter_model.safetensors")
    asked = {
        "prompt": "tune number 0",
        "lyrics": "[Instrumental]",
        "vocal_language": "unknown",
        "audio_duration": start.shape[1] / 25,
    }
    played = stock(**asked, num_inference_steps=3, guidance_scale=7, shift=3, latents=start, output_type="latent")
    save_file({"latents": played.audios.contiguous()}, out)
