"""Faster forward passes for a stock UNet2DModel. Its parameters keep their names, order and layout."""

import torch
from diffusers.models.resnet import ResnetBlock2D
from torch import Tensor, nn

from woodshed_schemas.protocol.canvas import Canvas

from .winograd import convolve

_LEAST_PIXELS = 768  # in a batch; with fewer, transforming the kernel costs more than it saves
_LEAST_CHANNELS = 32
_CPU_PIXELS = 16 * 64 * 64


class WinogradConv(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        count, _, height, width = x.shape
        plain = x.device.type == "cpu" and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if plain and self.bias is not None and count * height * width >= _LEAST_PIXELS:
            return convolve(x, self.weight, self.bias)
        return super().forward(x)


class Block(ResnetBlock2D):
    """Stays channels-last, which the stock block undoes at its shortcut."""

    def forward(self, x: Tensor, temb: Tensor) -> Tensor:
        usual = self.time_embedding_norm == "default" and not (self.up or self.down or self.skip_time_act)
        if not usual or self.output_scale_factor != 1:
            return super().forward(x, temb)
        act = self.nonlinearity
        hidden = self.conv1(act(self.norm1(x))) + self.time_emb_proj(act(temb))[:, :, None, None]
        hidden = self.conv2(self.dropout(act(self.norm2(hidden))))
        return hidden + (x if self.conv_shortcut is None else self.conv_shortcut(x))


def as_network(unet: nn.Module) -> None:
    """Give diffusers' model these forward passes, in place."""
    for module in unet.modules():
        if type(module) is ResnetBlock2D:
            module.__class__ = Block
        elif type(module) is nn.Conv2d:
            plain = (module.kernel_size, module.stride, module.padding) == ((3, 3), (1, 1), (1, 1))
            if plain and min(module.in_channels, module.out_channels) >= _LEAST_CHANNELS:
                module.__class__ = WinogradConv


def predict(unet: nn.Module, noisy: Tensor, timesteps: Tensor) -> Tensor:
    layout = torch.contiguous_format if noisy.device.type == "mps" else torch.channels_last
    return unet(noisy.contiguous(memory_format=layout), timesteps).sample.float()


def at_once(count: int, canvas: Canvas, device: torch.device) -> int:
    """How many of `count` pictures go through the UNet together.

    A CPU gains nothing past a certain size, and a larger batch would take more memory and hold up a stop.
    No layer mixes pictures, so the parts' gradients add up to the whole's.
    """
    return min(count, max(1, _CPU_PIXELS // canvas.pixels)) if device.type == "cpu" else count
