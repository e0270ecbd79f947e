"""A stock diffusers training loop on the UNet that `woodshed train --model ddpm` builds. Prints one JSON line.

A step is what Woodshed's is: noise, forward, backward, clipping, AdamW and the weights' average.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import torch
from diffusers import UNet2DModel
from diffusers.training_utils import EMAModel
from timing import usual_hardware

from woodshed_schemas.settings import DdpmSettings
from woodshed_trainer.families.ddpm.layout import choose_layout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--resolution", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=5, help="timed, after one that is not")
    args = parser.parse_args()

    hardware = usual_hardware(args.device)
    settings = DdpmSettings(family="ddpm", model="ddpm", data=Path(), resolution=args.resolution)
    layout = choose_layout(settings, [], None)
    unet, schedule = UNet2DModel.from_config(layout.config).to(hardware.device).train(), layout.schedule
    optimizer = torch.optim.AdamW(unet.parameters(), lr=settings.lr, weight_decay=settings.weight_decay)
    average = EMAModel(unet.parameters(), use_ema_warmup=True, power=0.75)
    pictures = torch.rand(args.batch_size, 3, args.resolution, args.resolution) * 2 - 1

    times = []
    for _ in range(args.steps + 1):
        start = time.perf_counter()
        clean = pictures.to(hardware.device)
        noise, timesteps = torch.randn_like(clean), torch.randint(len(schedule), (len(clean),), device=clean.device)
        with hardware.autocast():
            output = unet(schedule.add_noise(clean, noise, timesteps), timesteps).sample
        torch.nn.functional.mse_loss(output.float(), noise).backward()
        torch.nn.utils.clip_grad_norm_(unet.parameters(), settings.max_grad_norm)
        optimizer.step()
        optimizer.zero_grad()
        average.step(unet.parameters())
        hardware.synchronize()
        times.append(time.perf_counter() - start)

    measured = {"seconds_per_step": statistics.median(times[1:]), "peak_memory_bytes": hardware.peak_memory()}
    print(json.dumps({**vars(args), **measured, "threads": torch.get_num_threads()}))


if __name__ == "__main__":
    main()
