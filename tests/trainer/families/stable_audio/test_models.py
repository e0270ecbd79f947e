"""Finding a model, refusing a wrong one, and sampling from each kind."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks.loopback_hub import files_in
from tests.hub import serving
from tests.trainer.families.loading import costs_of
from tests.trainer.families.stable_audio.cases import MODEL, TENSORS, adapter, close, prepared, sample, settings
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.data.draw import Draw
from woodshed_trainer.diffusion.objectives import noised_and_target
from woodshed_trainer.families.stable_audio.model import Condition
from woodshed_trainer.families.stable_audio.sampling import Sampler, generate
from woodshed_trainer.runtime.watch import Watch

REPO = "stabilityai/stable-audio-3-small-music-base"
GATED = "stabilityai/stable-audio-3-medium-base"


@pytest.fixture
def model(tmp_path):
    for path in filter(lambda path: path.is_file(), MODEL.rglob("*")):
        (copy := tmp_path / "model" / path.relative_to(MODEL)).parent.mkdir(exist_ok=True, parents=True)
        shutil.copyfile(path, copy)
    return tmp_path / "model"


def edit(model, old, new):
    config = model / "model_config.json"
    assert old in config.read_text()
    config.write_text(config.read_text().replace(old, new))


@pytest.fixture
def hub(tmp_path):
    files = files_in(MODEL) | {"svd_bases.pt": b"bases"}
    with serving({REPO: files, GATED: files}, tmp_path, gated={GATED}) as server:
        yield server


def fetched(hub):
    return {name for _, name in hub.sent}


def test_planning_downloads_no_weights_and_training_only_what_it_needs(chords, hub):
    _, items = prepared(chords)
    needs = costs_of(settings(model="stable-audio"), items).needs()
    assert all(name.endswith("config.json") for name in fetched(hub))
    assert needs.download > (MODEL / "model.safetensors").stat().st_size
    prepared(chords, model="stable-audio")
    assert "model.safetensors" in fetched(hub)
    assert "svd_bases.pt" not in fetched(hub)


def test_a_gated_model_says_how_to_get_in(chords, hub):
    with pytest.raises(SettingsError, match=r"medium-base is gated.*hf auth login"):
        prepared(chords, model="stable-audio-medium")


def test_the_text_encoder_is_downloaded_only_if_the_folder_lacks_it(chords, model, hub):
    prepared(chords, model=model)
    assert not hub.asked
    shutil.rmtree(model / "t5gemma-b-b-ul2")
    prepared(chords, model=model)
    assert {name.partition("/")[0] for name in fetched(hub)} == {"t5gemma-b-b-ul2"}


@pytest.mark.parametrize("name", ["model.safetensors", "model_config.json", "t5gemma-b-b-ul2/model.safetensors"])
def test_an_incomplete_folder_is_refused(chords, model, name):
    (model / name).unlink()
    with pytest.raises(SettingsError, match="download the whole model"):
        prepared(chords, model=model)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"adaLN"', '"prepend"', "global_cond_type is 'prepend'"),
        ('"depth": 2', '"depth": 3', "lacks the weight"),
        ('"depth": 2', '"depth": 1', "unexpected weight"),
        ('"inpaint_mask"', '"other"', "not a Stable Audio 3 model"),
        ('"model": {', '"model": {{', "damaged"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(chords, model, old, new, message):
    edit(model, old, new)
    with pytest.raises(SettingsError, match=message):
        prepared(chords, model=model)


@pytest.mark.parametrize(
    "values",
    [
        {"mask_type_probabilities": "0.5,0.2,0.2"},
        {"mask_type_probabilities": "0.5,0.5"},
        {"mask_ratio_range": "0.9,0.1"},
        {"span_count_weights": "0"},
        {"distribution_shift_options": {"type": "steep"}},
        {"distribution_shift_options": {"type": "flux", "base_shift": 1}},
        {"distribution_shift_options": {"min_length": 0}},
        {"init_adapter": "nowhere"},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(values):
    with pytest.raises(SettingsError) as refusal:
        settings(**values)
    assert refusal.value.argument in values


def test_a_distilled_model_is_sampled_but_not_trained(model, tmp_path):
    with pytest.raises(SettingsError, match="train stabilityai/stable-audio-3-medium-base"):
        settings(model="stabilityai/stable-audio-3-medium")
    edit(model, "rectified_flow", "rf_denoiser")
    with pytest.raises(SettingsError, match="distilled"):
        settings(model=model)
    save_file({"noise": TENSORS["in.noise"][0].clone()}, noise := tmp_path / "noise.safetensors")
    first, again, other = (
        sample(tmp_path / f"{n}.safetensors", model=model, noise=noise, seed=seed) for n, seed in enumerate((1, 1, 2))
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)  # it adds fresh noise at every step


def test_a_v_model_trains_and_samples(chords, model, tmp_path):
    edit(model, "rectified_flow", "v")
    family, items = prepared(chords, model=model)
    (loss,) = family.losses([Draw(items[0], 0, 0, 0.5)])
    close(loss.levels, [0.5**0.5])
    assert sample(tmp_path / "out.safetensors", model=model, seconds=1).isfinite().all()


@pytest.mark.parametrize("objective", ["rectified_flow", "v"])
@pytest.mark.parametrize("solver", ["euler", "dpmpp"])
def test_an_ideal_model_is_followed_along_its_own_path(objective, solver):
    clean, noise = TENSORS["in.latents"][0], TENSORS["in.noise"][0]

    def ideal(x, t, condition):
        noised, target = noised_and_target(clean, noise, t, objective)
        close(x, noised)
        return target

    sampler = Sampler([1, 0.8, 0.5, 0.2, 0], objective, solver, guidance=3)
    close(generate(ideal, noise, Condition(None, 2), sampler, torch.Generator()), clean)


def test_a_sample_is_as_long_as_asked_and_says_what_it_left_out(tmp_path):
    audio, rate = sample(tmp_path / "out.flac", watch := Watch(), seconds=1.5, steps=1, lyrics="la la")
    assert (audio.shape, rate) == ((66150, 2), 44100)
    assert audio.std() > 0
    assert any("lyrics" in warning for warning in watch.warnings)


def test_tempo_strength_and_shift_reach_a_sample(tmp_path):
    def latents(name, **values):
        return sample(tmp_path / f"{name}.safetensors", seconds=1, steps=2, **{"prompt": "piano, 90 BPM", **values})

    plain = latents("plain")
    assert torch.equal(latents("tempo", prompt="piano", bpm=90), plain)
    close(latents("off", adapter=adapter("bora"), strength=0), plain, 1e-5)
    assert not torch.allclose(latents("on", adapter=adapter("bora")), plain, atol=1e-2)
    assert not torch.allclose(latents("shift", shift=1), plain, atol=1e-2)


def test_frames_past_the_headroom_are_hidden_and_silenced(tmp_path):
    noise = torch.randn(1, 16, 80, generator=torch.Generator().manual_seed(0))
    for frames in (64, 80):
        save_file({"noise": noise[..., :frames].clone()}, tmp_path / "noise.safetensors")
        sample(tmp_path / f"{frames}.safetensors", noise=tmp_path / "noise.safetensors", seconds=1, steps=1)
    short, long = (load_file(tmp_path / f"{frames}.safetensors")["latents"] for frames in (64, 80))
    close(long, torch.nn.functional.pad(short, (0, 16)))
    save_file({"noise": noise.mT.contiguous()}, tmp_path / "noise.safetensors")
    with pytest.raises(SettingsError, match=r"shaped \[1, 80, 16\]"):
        sample(tmp_path / "wrong.wav", noise=tmp_path / "noise.safetensors")
