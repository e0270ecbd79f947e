"""Each tuned piece against the stock module that it replaces."""

import copy
from functools import partial

import pytest
import torch
from diffusers import AceStepTransformer1DModel, AutoencoderOobleck
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.trainer.families.acestep.support import assert_close, gradients, prepared, unsettle, write_tunes
from woodshed_trainer.data.draw import Draw
from woodshed_trainer.families.acestep import convolution, vae
from woodshed_trainer.families.acestep.model import as_network
from woodshed_trainer.modeling.kernels import instructions
from woodshed_trainer.modeling.kernels.transforms import FOURIER, LANES, WINOGRAD
from woodshed_trainer.runtime.hardware import CPU, Hardware

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")
needs_kernels = pytest.mark.skipif(not instructions(), reason="this CPU has no compiled kernels")


# With a window of 4 patches: no mask, the first length with one, the last dense one, and chunks, ragged or not.
@pytest.mark.parametrize("frames", [1, 10, 11, 32, 33, 48, 101])
def test_the_decoder_has_the_stock_output_and_gradients(frames):
    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "intermediate_size": 40, "encoder_hidden_size": 16, "head_dim": 8}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    stock = AceStepTransformer1DModel(**sizes, **heads, num_hidden_layers=3, sliding_window=4)
    unsettle(stock)
    for name, parameter in stock.named_parameters():
        parameter.requires_grad_(name.startswith("layers") and parameter.ndim == 2)
    ours, t = as_network(copy.deepcopy(stock)), torch.tensor([0.3])
    noisy, condition, context, weights = (
        torch.randn(*size) for size in [(frames, 64), (5, 16), (frames, 128), (frames, 64)]
    )
    expected = stock(noisy[None], t, t, condition[None], context[None]).sample[0]
    actual = ours(noisy, t[0], condition, context)
    assert_close(actual, expected, 1e-5)
    for result in (actual, expected):
        (result * weights).sum().backward()
    torch.testing.assert_close(gradients(ours), gradients(stock), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", [convolution.direct, partial(convolution.transformed, FOURIER)])
@pytest.mark.parametrize(("dilation", "length"), [(1, 7), (1, 46), (3, 100), (9, 333)])
def test_a_convolution_is_the_stock_one(method, dilation, length):
    torch.manual_seed(0)
    stock, x = torch.nn.Conv1d(5, 6, 7, dilation=dilation).requires_grad_(False), torch.randn(length, 5)
    assert_close(method(stock.weight.permute(2, 1, 0), stock.bias, dilation)(x), stock(x.T).T, 1e-5)


def plain_snake(x, snake):
    return x + snake.gain * (snake.alpha * x).sin().square()


@needs_kernels
@pytest.mark.slow
@settings(max_examples=40, deadline=None)
@given(
    transform=st.sampled_from([FOURIER, WINOGRAD]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
    widths=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    dilation=st.integers(1, 9),
    rows=st.integers(1, 200),
)
def test_a_fused_convolution_is_the_stock_one_between_its_snakes(transform, dtype, widths, dilation, rows):
    torch.manual_seed(rows)
    inputs, outputs = (LANES * width for width in widths)
    taps = transform.kernel.shape[1]
    stock = torch.nn.Conv1d(inputs, outputs, taps, dilation=dilation).requires_grad_(False)
    before, after = (convolution.Snake(3 * torch.rand(width), torch.rand(width)) for width in (inputs, outputs))
    x = torch.randn(rows + (taps - 1) * dilation, inputs).to(dtype)
    expected = stock(plain_snake(x.float(), before).T).T
    if transform is FOURIER:
        expected = plain_snake(expected, after)
    else:
        after = None
    kernel = stock.weight.permute(2, 1, 0).to(dtype)
    actual = convolution.fused(transform, kernel, stock.bias, dilation, before, after)(x)
    assert actual.shape == expected.shape
    assert (actual - expected).norm() < (2e-6 if dtype == torch.float32 else 0.02) * expected.norm()


@needs_kernels
@pytest.mark.slow
def test_the_compiled_snake_holds_over_many_periods_and_hides_no_overflow():
    snake = convolution.Snake(torch.logspace(-3, 2, LANES), torch.logspace(3, -2, LANES))
    x = torch.linspace(-30, 30, 4001)[:, None].repeat(1, LANES)
    torch.testing.assert_close(snake.compiled()(x).double(), plain_snake(x.double(), snake), atol=2e-5, rtol=0)
    extremes = torch.tensor([0, 1e30, -1e30, torch.inf, torch.nan])[:, None].repeat(1, LANES)
    torch.testing.assert_close(snake.compiled()(extremes), plain_snake(extremes, snake), equal_nan=True)


@pytest.fixture(scope="module")
def stock_vae():
    torch.manual_seed(0)
    model = AutoencoderOobleck(32, [2, 3, 4], [1, 2, 2], decoder_channels=32, decoder_input_channels=16)
    unsettle(model)
    return model.requires_grad_(False)


@pytest.mark.parametrize("frames", [2, 401])
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=[needs_kernels, pytest.mark.slow])])
def test_the_streamed_vae_is_the_stock_one_on_the_whole_signal(stock_vae, frames, compiled, monkeypatch):
    if compiled:
        monkeypatch.setattr(vae, "NARROWEST_MODEL", 0)
        monkeypatch.delattr(convolution.Snake, "__call__")
    monkeypatch.setattr(vae, "_TILE", 1)
    monkeypatch.setattr(vae, "_ROWS", 100)
    audio, latents = torch.randn(frames * 24 + 7, 2), torch.randn(frames, 16)
    expected = stock_vae.encode(audio.T[None]).latent_dist
    mean, std = vae.posterior(torch.cat(list(vae.encoder(stock_vae.encoder, CPU.device)(audio.split(333)))))
    assert_close((mean, std), (expected.mean[0].T, expected.std[0].T))
    sound = torch.cat(list(vae.decoder(stock_vae.decoder, CPU.device)([latents])))
    assert_close(sound, stock_vae.decode(latents.T[None]).sample[0].T)


def test_the_vae_gives_frames_without_waiting_for_the_end_of_a_recording(stock_vae):
    recording = iter(torch.zeros(1000, 2) for _ in range(10_000))
    assert len(next(vae.encoder(stock_vae.encoder, CPU.device)(recording)))
    assert len(list(recording)) > 9_500


def one_clip(model, folder, **options):
    family, items = prepared(model, write_tunes(folder, [6]), targets="attention,mlp", **options)
    unsettle(family.network)
    (loss,) = family.losses([Draw(items[0], 5, 0)])
    loss.values.sum().backward()
    return loss.values.detach().cpu(), torch.cat([g.flatten().cpu() for g in gradients(family.network).values()])


def test_recomputing_blocks_changes_no_bit(miniature, tmp_path):
    assert_close(one_clip(miniature, tmp_path, checkpointed=2), one_clip(miniature, tmp_path), 0)


@pytest.mark.parametrize(
    ("device", "dtype", "tolerance"),
    [
        ("cpu", torch.bfloat16, 0.05),
        pytest.param("cuda", torch.bfloat16, 0.05, marks=pytest.mark.gpu),
        pytest.param("cuda", torch.float32, 1e-3, marks=pytest.mark.gpu),
    ],
)
def test_other_hardware_follows_float32_on_the_cpu(miniature, tmp_path, device, dtype, tolerance):
    exact = one_clip(miniature, tmp_path, dropout=0)
    other = one_clip(miniature, tmp_path, dropout=0, checkpointed=1, hardware=Hardware(torch.device(device), dtype))
    for actual, expected in zip(other, exact, strict=True):
        assert (actual - expected).norm() < tolerance * expected.norm()
