"""Memory and arithmetic, from the UNet's dimensions alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from diffusers import UNet2DModel
from diffusers.models.attention_processor import Attention
from diffusers.models.resnet import ResnetBlock2D
from torch import nn

from woodshed_schemas.protocol.canvas import Canvas
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import DdpmSettings

from ...runtime.hardware import Hardware
from ..costs import Needs
from .layout import Layout
from .model import at_once

# A UNet's blocks differ in size fiftyfold, so the budget is offered equal shares of their memory instead.
SHARES = 8
# Measured. Tensors of many sizes leave holes in a heap that is never trimmed, and recomputing leaves more.
_HEAP_SLACK = 1.1
_HEAP_FREED = 0.6


@dataclass(frozen=True)
class LayerCost:
    module: nn.Module
    kept: float  # values kept for the backward pass, for one picture
    spared: float  # those of them that recomputing it frees
    flops: float  # forward


def layer_costs(unet: UNet2DModel, canvas: Canvas) -> Iterator[LayerCost]:
    deepest = len(unet.down_blocks) - 1
    stages = [*enumerate(unet.down_blocks), (deepest, unet.mid_block), *enumerate(unet.up_blocks[::-1])]
    for level, stage in stages:
        if stage:
            for name, module in stage.named_modules():
                pixels = canvas.pixels / 4**level * {"downsamplers": 1 / 4, "upsamplers": 4}.get(name.split(".")[0], 1)
                weights = sum(weight.numel() for weight in module.parameters() if weight.ndim == 4)
                if isinstance(module, ResnetBlock2D):  # before and after each norm and each activation
                    kept = 3 * (module.in_channels + module.out_channels) * pixels
                    yield LayerCost(module, kept, kept - module.in_channels * pixels, 2 * weights * pixels)
                elif isinstance(module, Attention):
                    width = module.inner_dim
                    yield LayerCost(module, 6 * width * pixels, 0, (8 * width + 4 * pixels) * width * pixels)
                elif name.endswith("samplers.0") and weights:
                    yield LayerCost(
                        module, module.channels * max(pixels, canvas.pixels / 4**level), 0, 2 * weights * pixels
                    )
    yield LayerCost(unet.conv_out, 3 * unet.conv_out.in_channels * canvas.pixels, 0, 0)


def blocks_to_checkpoint(unet: UNet2DModel, canvas: Canvas, shares: int) -> Iterator[nn.Module]:
    """The largest blocks, until they free that many shares."""
    layers = sorted((layer for layer in layer_costs(unet, canvas) if layer.spared), key=lambda layer: -layer.spared)
    wanted = sum(layer.spared for layer in layers) * shares / SHARES
    for layer in layers:
        if wanted >= 1:
            wanted -= layer.spared
            yield layer.module


def needs(layout: Layout, settings: DdpmSettings, hardware: Hardware, items: Sequence[Item], download: int) -> Needs:
    with torch.device("meta"):
        unet = UNet2DModel.from_config(layout.config)
    canvas = layout.canvas
    parameters = unet.num_parameters()
    layers = list(layer_costs(unet, canvas))
    batch = min(settings.batch_size, len(items))
    size = 4 if hardware.dtype == torch.float32 else 3  # under autocast, norms still keep float32
    slack, freed = (_HEAP_SLACK, _HEAP_FREED) if hardware.device.type == "cpu" else (1, 1)
    training = size * at_once(batch, canvas, hardware.device)
    previewing = size * at_once(settings.preview_count, canvas, hardware.device)
    kept = sum(layer.kept for layer in layers)
    spared = sum(layer.spared for layer in layers)
    largest = max(layer.kept for layer in layers)
    copies = 2 if settings.ema_decay else 1
    return Needs(
        trainable=parameters,
        weights=4 * parameters * (copies - 1),
        blocks=SHARES,
        kept_block=round(training * freed * spared / SHARES),
        checkpointed_block=0,
        scratch=round(training * (slack * (kept + largest) - freed * spared)),
        encode=12 * max((item.width or 0) * (item.height or 0) for item in items),
        preview=round(8 * parameters + previewing * 2 * largest),  # the base model is read again beside the rest
        flops=3 * batch * sum(layer.flops for layer in layers),
        saved=4 * parameters * copies,
        cache=len(items) * (3 * canvas.pixels + 4096),
        download=download,
    )
