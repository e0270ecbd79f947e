"""A second of audio through ACE-Step's VAE encoder: stock diffusers, on a 15 s tile.

The whole tile counts as encoded, although the usual recipe throws away 2 s at each end.
"""

import argparse
from pathlib import Path

import torch
from diffusers import AutoencoderOobleck
from timing import report, usual_hardware

TILE_SECONDS = 15


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vae", type=Path, help="the VAE's folder")
    parser.add_argument("--steps", type=int, default=1, help="tiles to time, after a warm-up")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    hardware = usual_hardware(options.device)

    vae = AutoencoderOobleck.from_pretrained(options.vae, torch_dtype=hardware.dtype).to(hardware.device)
    rate = vae.config.sampling_rate
    tile = torch.randn(1, 2, TILE_SECONDS * rate, device=hardware.device, dtype=hardware.dtype) / 10
    vae.encode(tile[..., : rate // 2] if hardware.device.type == "cpu" else tile)
    report(lambda: vae.encode(tile).latent_dist.sample(), options.steps, hardware, TILE_SECONDS)


if __name__ == "__main__":
    main()
