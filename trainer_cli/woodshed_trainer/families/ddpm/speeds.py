"""How fast this machine is: the whole UNet, on random weights."""

from collections.abc import Sequence
from pathlib import Path

import torch
from diffusers import UNet2DModel

from woodshed_schemas.protocol.canvas import Canvas
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import DdpmSettings

from ...data.pictures.viewing import on_canvas, read_picture
from ...modeling import timing
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch, now
from ..costs import Speeds
from .costs import layer_costs
from .layout import Layout
from .model import as_network, at_once, predict

_TIMED_FLOPS = 250e9  # of a forward pass


def measure_speeds(
    layout: Layout, settings: DdpmSettings, hardware: Hardware, watch: Watch, count: int, uncached: Sequence[Item]
) -> Speeds:
    """Time the whole UNet, on fewer or smaller pictures if a true pass would take long."""
    began = now()
    unet = UNet2DModel.from_config(layout.config).to(hardware.device)
    load = 3 * (now() - began)  # the average and the base model are built too
    as_network(unet)

    def flops(canvas: Canvas) -> float:
        return sum(layer.flops for layer in layer_costs(unet, canvas))

    small = layout.canvas
    while flops(small) > _TIMED_FLOPS and small.most_levels > len(unet.down_blocks):
        small = Canvas(small.width // 2, small.height // 2)

    def seconds(pictures: int) -> tuple[float, float]:
        """Forward, and backward."""
        timed = min(at_once(pictures, small, hardware.device), max(1, int(_TIMED_FLOPS / flops(small))))
        x = torch.randn(timed, 3, small.height, small.width, device=hardware.device)
        timesteps = torch.ones(timed, dtype=torch.long, device=x.device)
        watch.check()
        forward, backward = timing.pass_seconds(hardware, lambda: predict(unet, x, timesteps), repeats=2)
        scale = pictures * flops(layout.canvas) / (timed * flops(small))
        return scale * forward, scale * backward

    batch = min(settings.batch_size, count)
    forward, backward = (part * settings.batch_size / batch for part in seconds(batch))

    some = uncached[:: max(1, len(uncached) // 8)]
    began = now()
    for item in some:
        on_canvas(read_picture(Path(item.path), 2 * max(layout.canvas)).image, layout.canvas, settings.resize_mode)
    encode = (now() - began) * len(uncached) / max(1, len(some))
    return Speeds(forward=forward, backward=backward, encode=encode, load=load)
