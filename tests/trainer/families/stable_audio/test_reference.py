"""Every case that the official code computed, through the code that trains and samples."""

from random import Random

import pytest
import torch
from safetensors.torch import save_file

from tests.trainer.families.stable_audio.cases import CASES, KINDS, MODEL, TENSORS, adapter, close, sample, settings
from woodshed_trainer.diffusion.objectives import noised_and_target
from woodshed_trainer.diffusion.shifts import shift_by_length
from woodshed_trainer.families.stable_audio.adapter_file import apply_saved, read_adapter
from woodshed_trainer.families.stable_audio.encoding import encode_song
from woodshed_trainer.families.stable_audio.inpainting import Masking, inpaint_mask
from woodshed_trainer.families.stable_audio.layout import read_layout
from woodshed_trainer.families.stable_audio.load import load_network
from woodshed_trainer.families.stable_audio.loss import Clip, Weighting, clip_loss
from woodshed_trainer.families.stable_audio.sampling import Sampler, generate, schedule
from woodshed_trainer.families.stable_audio.text import load_text_encoder
from woodshed_trainer.families.stable_audio.vae import load_coder
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.storage.cache import Cache

LAYOUT = read_layout(MODEL)
BOTH = (0, 1)


@pytest.fixture(scope="module")
def network():
    return load_network(LAYOUT, CPU)


@pytest.fixture(scope="module")
def texts():
    return [load_text_encoder(LAYOUT, CPU)(prompt)["rows"] for prompt in CASES["prompts"]]


def clip_of(index, texts, *, inpaint, mask=None, cut=False):
    """With `cut`, the padding that `mask` marks is left off, as training does under attention masking."""
    valid = int(TENSORS[mask][index].sum()) if mask else 24
    frames = valid if cut else 24
    kept = TENSORS["in.inpaint_mask"][index, 0, :frames].bool() & inpaint
    return Clip(TENSORS["in.latents"][index].T[:frames], valid, kept, texts[index], CASES["seconds_total"][index])


def output(network, clip, index):
    noised = TENSORS["in.noised"][index].T[: len(clip.latents)]
    return network(noised, float(TENSORS["in.t"][index]), clip.condition(CPU)).T


def loss_of(network, clip, index, t=None, **values):
    noise, t = TENSORS["in.noise"][index].T[: len(clip.latents)], float(TENSORS["in.t"][index] if t is None else t)
    return clip_loss(network, clip, noise, t, LAYOUT.objective, Weighting.of(settings(**values)), CPU)


@pytest.mark.parametrize(
    ("name", "repeats", "samples"), [("latents", 1, None), ("latents_odd", 1, 44100), ("latents_tiled", 20, None)]
)
def test_encoding(name, repeats, samples):
    audio = TENSORS["ae.audio"][0].float().repeat(1, repeats)[:, :samples]
    close(torch.cat(list(load_coder(LAYOUT, "encoder", CPU)(audio.split(30_000, 1))), 1), TENSORS[f"ae.{name}"][0])


def test_decoding():
    decoded = load_coder(LAYOUT, "decoder", CPU).decoded(TENSORS["ae.latents"][0, :, :4].T, lambda: None)
    close(decoded, TENSORS["ae.decoded"][0])


def test_a_frame_with_any_sound_in_it_is_valid():
    coder = load_coder(LAYOUT, "encoder", CPU)
    for case in CASES["resize_mask"]:
        encoded = encode_song(coder, [torch.ones(2, case["valid_samples"])], lambda amount: None)
        assert encoded["valid"] == case["valid_frames"]


@pytest.mark.parametrize("index", BOTH)
def test_conditioning(network, texts, index):
    duration = network.duration_token(CASES["seconds_total"][index], texts[index])
    rows, bias = network.context(texts[index], duration)
    assert len(texts[index]) == TENSORS["cond.attention_mask"][index].sum()
    close(duration[0], TENSORS["cond.global"][index])
    close(rows.repeat_interleave(bias[0].exp().round().long(), 0), TENSORS["cond.context"][index])


def test_noising():
    noised, _ = noised_and_target(TENSORS["in.latents"], TENSORS["in.noise"], TENSORS["in.t"][:, None, None])
    close(noised, TENSORS["in.noised"])


@pytest.mark.parametrize("name", ["plain", "inpaint", "dropped", "padded", "padded_inpaint"])
def test_transformer(network, texts, name):
    for index in BOTH:
        given = [None, None] if name == "dropped" else texts
        clip = clip_of(index, given, inpaint="inpaint" in name, mask="in.extended_mask", cut="padded" in name)
        close(output(network, clip, index), TENSORS[f"dit.{name}"][index, :, : len(clip.latents)])


@pytest.mark.parametrize("case", CASES["loss"])
def test_training_loss(network, texts, case):
    masked = case["mask_padding_attention"]
    values = {name: case[name] for name in ("mask_padding_attention", "mask_loss_weight", "loss_normalization")}
    mask = "in.extended_mask" if masked else "in.padding_mask"
    clips = [clip_of(index, texts, inpaint=case["inpaint"], mask=mask, cut=masked) for index in BOTH]
    levels = TENSORS["in.t"]
    if case["shift"]:
        frames = [LAYOUT.frames_in(clip.seconds) for clip in clips]
        levels = torch.stack([shift_by_length(t, n, LAYOUT.shift) for t, n in zip(levels, frames, strict=True)])
        close(levels, case["t"])
    losses = [loss_of(network, clips[index], index, levels[index], **values) for index in BOTH]
    close(torch.cat([loss.values for loss in losses]).mean(), case["loss"])
    close(sum(loss.metrics["mse_context_loss"] for loss in losses) / 2, case["context"])
    counts = [(~clip.kept[: clip.valid]).sum() for clip in clips]  # the official figure pools the batch's frames
    close(
        sum(n * loss.metrics["mse_signal"] for n, loss in zip(counts, losses, strict=True)) / sum(counts),
        case["signal"],
    )


@pytest.mark.parametrize("name", CASES["validation"])
def test_validation_loss(network, texts, name):
    clips = [clip_of(index, texts, inpaint=False, mask="in.padding_mask", cut=True) for index in BOTH]
    losses = [loss_of(network, clips[index], index, float(name[-3:])).values for index in BOTH]
    close(torch.cat(losses).mean(), CASES["validation"][name])


@pytest.mark.parametrize("kind", KINDS)
def test_adapter_output_loss_and_gradients(texts, kind):
    network, case = load_network(LAYOUT, CPU), CASES["adapters"][kind]
    adapters = apply_saved(network, read_adapter(adapter(kind)), Cache(None, Watch()))
    clips = [clip_of(index, texts, inpaint=True, mask="in.extended_mask", cut=True) for index in BOTH]
    loss = torch.cat([loss_of(network, clips[index], index).values for index in BOTH]).mean()
    loss.backward()
    gradients = [p.grad for p in network.parameters() if p.requires_grad]
    assert len(gradients) == case["tensors"]
    close(loss, case["loss"])
    close(torch.nn.utils.get_total_norm(gradients), case["grad_norm"])
    for name, parameter in adapters.modules["model.transformer.layers.0.self_attn.to_qkv"].named_parameters():
        if (key := f"grad.{kind}.{name.removesuffix('_r')}") in TENSORS:
            close(parameter.grad, TENSORS[key], 1e-6)
    for strength, key in ((1, f"adapter.{kind}"), (0.5, f"adapter.{kind}.half_strength"), (0, "dit.inpaint")):
        adapters.set_strength(strength)
        for index in BOTH if key in TENSORS else ():
            close(output(network, clip_of(index, texts, inpaint=True), index), TENSORS[key][index])


@pytest.mark.parametrize("name", CASES["sampling"]["cases"])
def test_sampling(network, texts, name):
    case, times = CASES["sampling"]["cases"][name], schedule(4, 24, LAYOUT.sampling_shift)
    close(times, CASES["sampling"]["times"])
    sampler = Sampler(times, LAYOUT.objective, case["sampler_type"], case["cfg_scale"], case["apg_scale"])
    for index in BOTH:
        clip = clip_of(index, texts, inpaint=case["inpaint"], mask="in.extended_mask", cut=case["padded"])
        noise = TENSORS["in.noise"][index].T[: len(clip.latents)]
        latents = generate(network, noise, clip.condition(CPU), sampler, torch.Generator())
        close(latents.T, TENSORS[f"sample.{name}"][index, :, : len(noise)])


@pytest.mark.parametrize(("index", "guidance", "name"), [(0, 3, "euler_apg"), (1, 1, "euler")])
def test_the_sample_command(tmp_path, index, guidance, name):
    save_file({"noise": TENSORS["in.noise"].clone()}, noise := tmp_path / "noise.safetensors")
    asked = {"prompt": CASES["prompts"][index], "seconds": CASES["seconds_total"][index], "guidance": guidance}
    close(sample(tmp_path / "out.safetensors", noise=noise, **asked)[index], TENSORS[f"sample.{name}"][index])


@pytest.mark.parametrize(
    ("kind", "name"),
    [("segments", "random_segments"), ("full", "full_mask"), ("causal", "causal_mask"), ("spans", "random_spans")],
)
def test_share_that_each_mask_hides(kind, name):
    random, chosen, shares = Random(0), Masking.of(settings()), CASES["inpaint_hidden_share"]
    masks = torch.stack([inpaint_mask(shares["frames"], shares["frames"], random, chosen, kind) for _ in range(3000)])
    close((~masks).float().mean(), shares[name], 0.02)
