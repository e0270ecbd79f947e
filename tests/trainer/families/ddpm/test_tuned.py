import copy

import pytest
import torch
from diffusers import UNet2DModel

from woodshed_trainer.families.ddpm import winograd
from woodshed_trainer.families.ddpm.model import as_network, predict


def close(ours, stock):
    return (ours - stock).abs().max() <= 1e-4 * stock.abs().max()


@pytest.mark.parametrize("shape", [(2, 8, 8, 12), (3, 5, 9, 18), (1, 4, 1, 2), (5, 32, 64, 96)])
def test_winograd_gives_the_direct_convolution_and_its_gradients(shape):
    torch.manual_seed(0)
    inputs = [torch.randn(size, requires_grad=True) for size in (shape, (7, shape[1], 3, 3), (7,))]
    ours, stock = winograd.convolve(*inputs), torch.conv2d(*inputs, padding=1)
    grad = torch.randn_like(stock)
    assert close(ours, stock)
    assert all(map(close, torch.autograd.grad(ours, inputs, grad), torch.autograd.grad(stock, inputs, grad)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "options", [{}, {"resnet_time_scale_shift": "scale_shift", "downsample_type": "resnet", "upsample_type": "resnet"}]
)
def test_a_tuned_unet_gives_the_stock_output_and_gradients(options, device):
    torch.manual_seed(0)
    stock = UNet2DModel(
        block_out_channels=(32, 64),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        layers_per_block=1,
        norm_num_groups=8,
        **options,
    ).to(device)
    as_network(ours := copy.deepcopy(stock))
    x, timesteps = torch.randn(3, 3, 36, 32, device=device), torch.tensor([0, 400, 999], device=device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        outputs = predict(ours, x, timesteps), stock(x, timesteps).sample
        for output in outputs:
            (output - x).square().mean().backward()
    assert close(*outputs)
    assert not torch.equal(*outputs) or device != "cpu"  # or the tuned path was never taken
    assert list(ours.state_dict()) == list(stock.state_dict())
    assert close(*(torch.cat([p.grad.flatten() for p in unet.parameters()]) for unet in (ours, stock)))
