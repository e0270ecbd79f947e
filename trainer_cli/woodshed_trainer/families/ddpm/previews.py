"""The preview: a grid of pictures, from the same noise at every step."""

import torch
from torch import Tensor, nn

from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ..trainee import Rendering
from .layout import Layout
from .sampling import ddim, grid


def features(picture: Tensor) -> Tensor:
    """Coarse, so that leftover grain does not hide a copy."""
    return nn.functional.adaptive_avg_pool2d(picture.clamp(-1, 1), 32).reshape(1, -1)


def render(
    unet: nn.Module, layout: Layout, hardware: Hardware, watch: Watch, *, count: int, steps: int, seed: int
) -> Rendering:
    def advance(done: int, total: int) -> None:
        watch.phase("preview", done, total)
        watch.check()

    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(count, 3, layout.canvas.height, layout.canvas.width, generator=generator)
    pictures = ddim(unet, layout.schedule, hardware, noise, steps, advance)
    return Rendering("preview", picture=grid(pictures), features=[features(picture) for picture in pictures])
