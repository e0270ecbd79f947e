"""One pass of ACE-Step 1.5's network in sampling, on stock diffusers, with float32 weights (bf16 on a GPU)."""

import argparse

import torch
from diffusers import AceStepTransformer1DModel
from timing import report, usual_hardware


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="the clip's length")
    parser.add_argument("--rows", type=int, default=130, help="of the condition, which is not padded")
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--steps", type=int, default=1, help="passes to time, after a warm-up")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    hardware = usual_hardware(options.device)
    frames = round(25 * options.seconds)

    model = AceStepTransformer1DModel(num_hidden_layers=options.layers).to(hardware.device, hardware.dtype).eval()
    sizes = (1, frames, 64), (1,), (1, options.rows, 2048), (1, frames, 128)
    latents, timestep, condition, context = (torch.rand(size).to(hardware.device, hardware.dtype) for size in sizes)

    def one_pass() -> None:
        model(latents, timestep, timestep, condition, context)

    # Every block allocates alike, so two of them warm up the kernels and the heap.
    blocks = model.layers
    model.layers = blocks[:2]
    one_pass()
    model.layers = blocks
    report(one_pass, options.steps, hardware)


if __name__ == "__main__":
    main()
