"""One ACE-Step 1.5 clip, forward and backward, by the usual recipe on stock diffusers and PEFT.

Float32 weights (bf16 on a GPU), LoRA of rank 64 with dropout 0.1 on the attention projections, every block
recomputed, the condition padded to 769 rows, and a dense window mask. Adafactor updates once in four clips;
its state counts towards the peak, and its time is left out.
"""

import argparse
from dataclasses import replace

import peft
import torch
from diffusers import AceStepTransformer1DModel
from timing import report, usual_hardware
from transformers.optimization import Adafactor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="the clip's length")
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--steps", type=int, default=1, help="clips to time, after a warm-up")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--bf16", action="store_true", help="the same weights under autocast, on a CPU that has bf16")
    options = parser.parse_args()
    hardware = usual_hardware(options.device)
    dtypes = replace(hardware, dtype=torch.bfloat16) if options.bf16 else hardware
    frames = round(25 * options.seconds)

    model = AceStepTransformer1DModel(num_hidden_layers=options.layers).to(hardware.device, hardware.dtype)
    lora = peft.LoraConfig(r=64, lora_alpha=128, lora_dropout=0.1, target_modules=r".*_attn\.to_(q|k|v|out\.0)")
    peft.inject_adapter_in_model(lora, model)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.data = parameter.data.float()
    model.train().enable_gradient_checkpointing()
    optimizer = Adafactor(trained, lr=3e-4, relative_step=False, scale_parameter=False)

    def random(rows: int, width: int) -> torch.Tensor:
        return torch.randn(1, rows, width, device=hardware.device)

    latents = random(frames, 64)
    context = random(frames, 128)
    condition = random(769, 2048)

    def clip() -> None:
        noise = random(frames, 64)
        timestep = torch.rand(1, device=hardware.device)
        with dtypes.autocast():
            predicted = model(torch.lerp(latents, noise, timestep), timestep, timestep, condition, context).sample
        (predicted.float() - (noise - latents)).square().mean().backward()

    # Every block allocates alike, so two of them warm up the kernels and the heap in a twelfth of the time.
    blocks = model.layers
    model.layers = blocks[:2]
    clip()
    model.layers = blocks
    for parameter in trained:
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    report(clip, options.steps, hardware)


if __name__ == "__main__":
    main()
