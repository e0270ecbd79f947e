"""The hand-written gradients, against autograd on the plain formulas."""

import pytest
import torch
from torch.nn import functional

from woodshed_trainer.modeling.chunked_attention import chunked_attention
from woodshed_trainer.modeling.fused import rms_norm, rotary_positions, rotate


def assert_same_both_ways(ours, plain, *shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    found, wanted = ours(*inputs), plain(*inputs)
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=1e-4)
    gradient = torch.randn_like(wanted)
    gradients = [torch.autograd.grad(result, inputs, gradient) for result in (found, wanted)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mask_shape", [None, (1, 20), (300, 20), (2, 1, 300, 20)])
def test_attention_in_chunks_is_attention(mask_shape):
    mask = mask_shape and torch.randn(mask_shape)

    def plain(*inputs):
        by_head = (x.transpose(1, 2) for x in inputs)
        return functional.scaled_dot_product_attention(*by_head, mask, enable_gqa=True).transpose(1, 2)

    shapes = (2, 300, 4, 8), (2, 20, 2, 8), (2, 20, 2, 8)
    assert_same_both_ways(lambda *inputs: chunked_attention(*inputs, mask), plain, *shapes)


def test_the_norm_gives_its_gain_and_shift_their_gradients_too():
    assert_same_both_ways(
        lambda x, gain, shift: rms_norm(x, gain, 1e-6, shift),
        lambda x, gain, shift: functional.rms_norm(x, (16,), gain, 1e-6) + shift,
        (5, 3, 16),
        (16,),
        (16,),
    )


@pytest.mark.parametrize("turning", [8, 16])
def test_rotary_positions_turn_only_the_leading_channels(turning):
    angles = torch.arange(5)[:, None, None] / 100 ** (torch.arange(0, turning, 2) / turning)

    def plain(x):
        rotated = torch.complex(*x[..., :turning].chunk(2, -1)) * torch.polar(torch.ones(()), angles)
        return torch.cat([rotated.real, rotated.imag, x[..., turning:]], -1)

    rotary = rotary_positions(5, 16, turning, 100, torch.device("cpu"))
    assert_same_both_ways(lambda x: rotate(x, rotary), plain, (5, 3, 16))
