"""Pictures and pipelines small enough to train in a moment."""

import numpy as np
import torch
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from PIL import Image
from safetensors.torch import load_file

TINY = {"model": "ddpm", "resolution": 16, "channels": 8, "levels": 2, "batch_size": 2, "preview_every": 0}


def draw_pictures(folder, count, size=(96, 96)):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        patches = np.random.default_rng(number).integers(0, 256, (3, 3, 3), np.uint8)
        Image.fromarray(patches).resize(size, Image.Resampling.BICUBIC).save(folder / f"{number}.png")
    return folder


def tiny_unet(size=64, levels=4, **options):
    torch.manual_seed(0)
    return UNet2DModel(
        sample_size=size,
        block_out_channels=(8,) * levels,
        down_block_types=("DownBlock2D",) * levels,
        up_block_types=("UpBlock2D",) * levels,
        **{"layers_per_block": 1, "norm_num_groups": 4, **options},
    )


def write_pipeline(folder, unet=None, **schedule):
    DDPMPipeline(unet or tiny_unet(), DDPMScheduler(**schedule)).save_pretrained(folder)
    return folder


def weights(folder, part="unet"):
    return load_file(folder / part / "diffusion_pytorch_model.safetensors")


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def stock_picture(folder):
    pipeline = DDPMPipeline.from_pretrained(folder)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline(num_inference_steps=2).images[0]
