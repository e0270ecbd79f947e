"""The tuned forward passes and the diffusers layout, against diffusers' own modules."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from diffusers import AutoencoderSAME, StableAudio3DiTModel, StableAudio3DurationEmbedder
from safetensors.torch import load_file, save_file

from benchmarks.stable_audio_weights import MINIATURE, write_checkpoint
from tests.trainer.families.stable_audio.cases import CASES, MODEL, TENSORS, adapter, close, sample
from woodshed_trainer.families.stable_audio import keys
from woodshed_trainer.families.stable_audio.layout import read_layout
from woodshed_trainer.families.stable_audio.load import load_network
from woodshed_trainer.families.stable_audio.model import Condition
from woodshed_trainer.families.stable_audio.vae import load_coder
from woodshed_trainer.runtime.hardware import CPU, Hardware

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*:FutureWarning")


def diffusers_rows(name, weight):
    if name.endswith("to_qkv.weight") and len(weight) == 5 * weight.shape[1]:
        q, k, v, q2, k2 = weight.chunk(5)
        return torch.cat([q, q2, k, k2, v])
    return weight


def as_diffusers(official, folder):
    """Saved by diffusers' own classes, which refuse a wrong name or shape."""
    layout, stored = read_layout(official), load_file(official / "model.safetensors")
    dit, vae = StableAudio3DiTModel(**layout.transformer), AutoencoderSAME(**layout.vae)
    duration = StableAudio3DurationEmbedder(dit.config.global_cond_dim)
    stage = vae.decoder.blocks[0]
    stage.mapping = torch.nn.utils.weight_norm(torch.nn.Conv1d(stage.in_channels, 512, layout.decoder.taps))
    ours = {
        (keys.vae_name if key.startswith("pretransform") else keys.network_name)(key): diffusers_rows(key, w)
        for key, w in stored.items()
    }
    for part, model, prefix in (
        ("transformer", dit, "transformer."),
        ("vae", vae, ""),
        ("duration_embedder", duration, ""),
    ):
        own = {
            name: ours[prefix + name.replace("linear.", "duration.")]
            for name in model.state_dict()
            if "freq" not in name
        }
        model.load_state_dict(model.state_dict() | own)
        model.save_pretrained(folder / part)
    for part in ("text_encoder", "tokenizer"):
        shutil.copytree(layout.text_folder, folder / part, copy_function=shutil.copyfile)
    return dit, duration, vae


@pytest.fixture(scope="module", params=[False, True], ids=["small", "medium"])
def shaped(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shaped")
    write_checkpoint(folder / "official", replace(MINIATURE, width=128, text_tokens=16, differential=request.param))
    weights, generator = load_file(folder / "official" / "model.safetensors"), torch.Generator().manual_seed(0)
    uneven = {key: w + 0.3 * torch.randn(w.shape, generator=generator) * ("gamma" in key) for key, w in weights.items()}
    save_file(uneven, folder / "official" / "model.safetensors")
    return folder, *as_diffusers(folder / "official", folder / "diffusers")


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["official", "diffusers"])
@pytest.mark.parametrize(("tokens", "inpaint"), [(0, False), (5, True), (16, False), (None, True)])
def test_output_and_gradients_are_the_stock_transformers(shaped, layout, tokens, inpaint):
    folder, stock, duration, _ = shaped
    network = load_network(replace(read_layout(folder / layout), norm_eps=1e-6), CPU)
    torch.manual_seed(0)
    noised, text, given = torch.randn(9, 16), torch.randn(16, 32), torch.randn(9, 17) * inpaint
    inputs, push = [noised.requires_grad_(), text.requires_grad_()], torch.randn(9, 16)
    ours = network(noised, 0.3, Condition(None if tokens is None else text[:tokens], 7, given if inpaint else None))
    length = duration(torch.tensor([7.0]))
    context, real = torch.cat([text, length])[None], (torch.arange(17) < (tokens or 0)) | (torch.arange(17) == 16)
    context, real = (context * 0, None) if tokens is None else (context, real[None])
    theirs = stock(noised.T[None], torch.tensor([0.3]), context, length, real, given.T[None]).sample[0].T
    close(ours, theirs, 1e-5)
    gradients = [torch.autograd.grad(y, inputs, push, materialize_grads=True) for y in (ours, theirs)]
    for found, wanted in zip(*gradients, strict=True):
        close(found, wanted, 1e-5)


@pytest.mark.slow
def test_both_layouts_code_alike_and_same_l_as_the_stock_autoencoder(shaped):
    folder, stock, _, vae = shaped
    audio, results = torch.randn(2, 140 * 4096, generator=torch.Generator().manual_seed(0)) / 4, []
    for layout in map(read_layout, (folder / "official", folder / "diffusers")):
        latents = torch.cat(list(load_coder(layout, "encoder", CPU)([audio])), 1)
        results.append((latents, load_coder(layout, "decoder", CPU).decoded(latents.T[:10], lambda: None)))
    if stock.config.use_differential_attention:
        results.append((vae.encode(audio[None]).latents[0], vae.decode(latents[None, :, :10]).sample[0]))
    for other in results[1:]:
        close(other[0], results[0][0], 1e-5)
        close(other[1], results[0][1], 1e-5)


def test_the_reference_model_samples_alike_from_the_diffusers_layout(tmp_path):
    as_diffusers(MODEL, tmp_path / "model")
    save_file({"noise": TENSORS["in.noise"][0].clone()}, noise := tmp_path / "noise.safetensors")
    asked = {"prompt": CASES["prompts"][0], "seconds": 2, "guidance": 3, "noise": noise}
    close(sample(tmp_path / "a.safetensors", model=tmp_path / "model", **asked), TENSORS["sample.euler_apg"][0])
    asked["adapter"] = adapter("bora-xs")
    close(
        sample(tmp_path / "b.safetensors", model=tmp_path / "model", **asked),
        sample(tmp_path / "c.safetensors", **asked),
    )


def test_the_autoencoders_noise_is_added_and_repeatable(tmp_path):
    config = json.loads((MODEL / "model_config.json").read_text())
    coder = config["model"]["pretransform"]["config"]
    (tmp_path / "model.safetensors").write_bytes((MODEL / "model.safetensors").read_bytes())
    for part, name, value in (("bottleneck", "noise_regularize", True), ("decoder", "mask_noise", 0.1)):
        coder[part]["config"][name] = value
        (tmp_path / "model_config.json").write_text(json.dumps(config))
        coder[part]["config"][name] = 0
        decoder = load_coder(read_layout(tmp_path), "decoder", CPU)
        first, second = (decoder.decoded(TENSORS["ae.latents"][0, :, :4].T, lambda: None) for _ in range(2))
        assert torch.equal(first, second)
        assert 1e-5 < (first - TENSORS["ae.decoded"][0]).norm() / first.norm() < 0.5


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bf16_arithmetic_rounds_neither_the_level_nor_the_duration(device):
    """Rounding them before their Fourier features would move the output by about 8%."""
    outputs = []
    for hardware in (CPU, Hardware(torch.device(device), torch.bfloat16)):
        network = load_network(read_layout(MODEL), hardware)
        condition = Condition(hardware.put(TENSORS["cond.context"][0, :9]), 47)
        with hardware.autocast():
            outputs.append(network(hardware.put(TENSORS["in.noised"][0].T), 0.7312, condition).float().cpu())
    assert (outputs[1] - outputs[0]).norm() / outputs[0].norm() < 0.02
