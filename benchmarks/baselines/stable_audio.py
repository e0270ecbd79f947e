"""One Stable Audio 3 small step by the usual recipe, on stock diffusers and PEFT.

The clip, the adapter and the optimizer are also Woodshed's: DoRA of rank 16 on every layer of the transformer
and the duration embedder, and AdamW after each clip. As in the official code, the prompt is padded to 256 rows, the
inpainting condition is a row of zeros for each frame, and every block is recomputed.
"""

import argparse

import peft
import torch
from diffusers import StableAudio3DiTModel, StableAudio3DurationEmbedder
from timing import report, usual_hardware


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60.0, help="the clip's length")
    parser.add_argument("--layers", type=int, default=20)
    parser.add_argument("--adapter", choices=["dora", "lora"], default="dora")
    parser.add_argument("--keep-activations", action="store_true", help="recompute no block")
    parser.add_argument("--steps", type=int, default=3, help="steps to time, after a warm-up")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    hardware = usual_hardware(options.device)

    small = {"embed_dim": 1024, "depth": options.layers, "num_heads": 16, "use_differential_attention": False}
    transformer, duration = StableAudio3DiTModel(**small), StableAudio3DurationEmbedder()
    model = torch.nn.ModuleDict({"transformer": transformer, "duration": duration}).to(hardware.device, hardware.dtype)
    layers = {name: m for name, m in model.named_modules() if isinstance(m, torch.nn.Linear | torch.nn.Conv1d)}
    for layer in layers.values():  # some start at zero, which DoRA can't normalise
        layer.reset_parameters()
    config = peft.LoraConfig(r=16, lora_alpha=16, use_dora=options.adapter == "dora", target_modules=list(layers))
    peft.inject_adapter_in_model(config, model).train()
    trained = [p for p in model.parameters() if p.requires_grad]
    for weight in trained:
        weight.data = weight.data.float()
    if not options.keep_activations:
        transformer.enable_gradient_checkpointing()
    optimizer = torch.optim.AdamW(trained, lr=1e-4, betas=(0.9, 0.95))

    with hardware.device:
        latents, text = torch.randn(1, 256, int(options.seconds * 44100) // 4096), torch.randn(1, 256, 768)
        local, seconds = torch.zeros(1, 257, latents.shape[-1]), torch.tensor([options.seconds])
        real_rows = (torch.arange(257) < 32)[None]
    real_rows[0, -1] = True

    def step() -> None:
        noise, t = torch.randn_like(latents), torch.rand_like(seconds)
        with hardware.autocast():
            length = duration(seconds)
            context = torch.cat([text, length[:, None]], 1)
            velocity = transformer(t * noise + (1 - t) * latents, t, context, length, real_rows, local).sample
        torch.nn.functional.mse_loss(velocity.float(), noise - latents).backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    report(step, options.steps, hardware)


if __name__ == "__main__":
    main()
