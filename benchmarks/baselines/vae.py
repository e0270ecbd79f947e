"""A second of audio through ACE-Step's VAE, one way or the other: stock diffusers, on a 15 s tile.

The whole tile counts as done, although the usual recipe throws away 2 s at each end.
"""

import argparse
from pathlib import Path

import torch
from diffusers import AutoencoderOobleck
from timing import report, usual_hardware


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vae", type=Path, help="the VAE's folder")
    parser.add_argument("--steps", type=int, default=1, help="tiles to time, after a warm-up")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--decode", action="store_true", help="time the decoder, and not the encoder")
    parser.add_argument("--seconds", type=int, default=15, help="a tile's length")
    options = parser.parse_args()
    hardware = usual_hardware(options.device)

    vae = AutoencoderOobleck.from_pretrained(options.vae, torch_dtype=hardware.dtype).to(hardware.device)
    rate = vae.config.sampling_rate
    channels = vae.config.decoder_input_channels if options.decode else vae.config.audio_channels
    if options.decode:
        rate //= vae.hop_length

    def convert(signal: torch.Tensor) -> torch.Tensor:
        return vae.decode(signal).sample if options.decode else vae.encode(signal).latent_dist.sample()

    tile = torch.randn(1, channels, options.seconds * rate, device=hardware.device, dtype=hardware.dtype) / 10
    convert(tile[..., : rate // 2] if hardware.device.type == "cpu" else tile)
    report(lambda: convert(tile), options.steps, hardware, options.seconds)


if __name__ == "__main__":
    main()
