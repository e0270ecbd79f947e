"""What a clip is made of, what the cache redoes, and what a run leaves."""

import subprocess
import sys

import pytest
import soundfile
import torch
from safetensors.torch import load_file, save_file
from scipy.stats import ks_2samp

from tests.support import train_here
from tests.trainer.families.acestep import stock
from tests.trainer.families.acestep.support import (
    FOLDER,
    assert_close,
    clips,
    gradients,
    labelled,
    prepared,
    unsettle,
    variant,
    write_tunes,
)
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings.songs import AdapterKind
from woodshed_trainer.data.draw import Draw
from woodshed_trainer.families.acestep import conditioning, encoding
from woodshed_trainer.families.acestep.locating import locate
from woodshed_trainer.families.acestep.text import Text
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.storage.cache import Cache


@pytest.mark.slow
def test_the_model_sampler_and_condition_dropout_are_those_of_the_models_own_training(miniature, tmp_path):
    family, items = prepared(miniature, write_tunes(tmp_path, [0.3]), timestep_sampler="model")
    seen = clips(family, items[0], 1000)
    official = (torch.randn(2, 20_000, generator=torch.Generator().manual_seed(0)) - 0.4).sigmoid().amax(0)
    assert ks_2samp([timestep for _, _, timestep, _ in seen], official).pvalue > 0.01
    assert sum(condition is family.null for *_, condition in seen) == pytest.approx(150, abs=35)
    validated = clips(family, items[0], 50, timestep=0.3)
    assert all(timestep == 0.3 and condition is not family.null for _, _, timestep, condition in validated)


def test_windows_reach_the_whole_song_and_draw_from_the_posterior_afresh(miniature, tmp_path):
    family, (item,) = prepared(miniature, write_tunes(tmp_path, [0.48]), clip_seconds=0.2)
    mean, std = (family.encodings.latents(item).read(name).unfold(0, 5, 1).mT for name in ("mean", "std"))
    starts, spreads = set(), []
    for clean, *_ in clips(family, item, 100):
        start = int((clean - mean).square().sum((1, 2)).argmin())
        starts.add(start)
        spreads.append((clean - mean[start]) / std[start])
    assert starts == set(range(8))
    assert torch.stack(spreads).std(0).mean() == pytest.approx(1, abs=0.1)


def test_a_caption_that_pushes_the_metadata_out_is_named(tmp_path):
    family, _ = prepared(variant("base"), tmp_path, [labelled(name, tmp_path) for name in ("lyrics", "too_long")])
    assert [warning.split(" fills")[0] for warning in family.watch.warnings] == ["The caption of too_long"]


def test_a_clip_has_the_same_loss_alone_and_in_a_batch(miniature, tmp_path):
    family, items = prepared(miniature, write_tunes(tmp_path, [1, 0.5]), dropout=0.5)
    unsettle(family.network)
    draws = [Draw(item, seed, seed) for seed, item in enumerate(items)]
    together = [loss.values for loss in family.losses(draws)]
    assert torch.equal(together[1], next(family.losses(draws[1:])).values)
    with family.evaluating():
        assert not torch.equal(together[1], next(family.losses(draws[1:])).values)


def test_coupling_hands_a_batchs_noises_round(miniature, tmp_path):
    plain, coupled = (prepared(miniature, write_tunes(tmp_path, [1]), ot_coupling=on) for on in (False, True))
    before, after = ([noise.sum().item() for _, noise, *_ in clips(f, items[0], 8)] for f, items in (plain, coupled))
    assert before != after
    assert sorted(before) == sorted(after)


@pytest.mark.slow
@pytest.mark.parametrize("kind", AdapterKind.__origin__.__args__)
def test_every_kind_trains_its_targets_and_plays_the_same_once_exported(miniature, tmp_path, kind):
    values = {"adapter": kind, "targets": "mlp,v_proj", "exclude": "layers.0,cross_attn", "cfg_dropout_prob": 0}
    family, items = prepared(miniature, write_tunes(tmp_path / "songs", [0.5]), **values)
    kinds = ["self_attn.v_proj", "mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"]
    assert list(family.adapters.layers) == [f"layers.1.{name}" for name in kinds]
    unsettle(family.network)
    next(family.losses([Draw(items[0], 0, 0)])).values.backward()
    assert all(gradient.any() for gradient in gradients(family.network).values())
    (tmp_path / "adapter").mkdir()
    family.export(tmp_path / "adapter", 1)
    losses = []
    for state in (family.evaluating(), family.exported(tmp_path / "adapter"), family.evaluating(base=True)):
        with state:
            losses.append(next(family.losses([Draw(items[0], 0, 0, 0.5)])).values.item())
    assert losses[1] == pytest.approx(losses[0], abs=1e-5)
    assert losses[2] != pytest.approx(losses[0], abs=1e-4)


@pytest.mark.slow
def test_the_cache_redoes_only_what_depends_on_a_change(tmp_path, monkeypatch):
    songs, opened = write_tunes(tmp_path / "songs", [0.3, 0.3]), []
    for name in ("open_text_encoder", "open_conditioner", "load_vae_encoder"):
        real = getattr(encoding, name)
        monkeypatch.setattr(encoding, name, lambda *given, name=name, real=real: opened.append(name) or real(*given))

    def redone(model="base"):
        opened.clear()
        return prepared(variant(model), songs, cache=tmp_path / "cache")[0].encodings.cache.encoded, opened

    assert redone() == (6, ["open_text_encoder", "open_conditioner", "load_vae_encoder"])
    assert redone() == (0, [])
    (songs / "tune1.caption.txt").write_text("another caption")
    assert redone() == (2, ["open_text_encoder", "open_conditioner"])
    assert redone("turbo") == (2, ["open_conditioner"])
    write_tunes(songs, [0.3], pitch=330)
    assert redone() == (1, ["load_vae_encoder"])


def test_the_timbre_of_silence_is_made_once_for_each_model(tmp_path, monkeypatch):
    made = []
    real = conditioning._timbre_row
    monkeypatch.setattr(conditioning, "_timbre_row", lambda *given: made.append(given) or real(*given))
    cache = Cache(tmp_path, Watch())
    for count, name in enumerate(("base", "turbo"), 1):
        layout = locate(str(variant(name)), Watch()).layout
        encoded = conditioning.open_text_encoder(layout, CPU)(Text("folk", "la"))
        fresh, kept = (conditioning.open_conditioner(layout, CPU, cache)(encoded) for _ in range(2))
        assert torch.equal(fresh, kept)
        assert len(made) == count


def test_a_starting_adapter_that_does_not_fit_is_refused_before_anything_is_encoded(tmp_path):
    values = {"init_adapter": FOLDER / "lora", "rank": 8, "cache": tmp_path / "cache"}
    with pytest.raises(SettingsError, match="does not fit"):
        prepared(variant("base"), write_tunes(tmp_path / "songs", [0.2]), **values)
    assert not list(values["cache"].glob("acestep-*"))


def test_official_tensors_give_their_latents_and_nothing_else(miniature, tmp_path):
    latents, path = torch.randn(30, 64), tmp_path / "song.pt"
    torch.save({"target_latents": latents, "encoder_hidden_states": torch.zeros(769, 32), "metadata": {}}, path)
    item = Item(path=str(path), name=path.name, digest="tensors", group="", kind="latents", seconds=1.2)
    family, _ = prepared(variant("base"), tmp_path, [item])
    clean, _, _, condition = clips(family, item, 1, timestep=0.5)[0]
    assert torch.equal(clean, latents)
    assert len(condition) < 100
    with pytest.raises(SettingsError, match="64 channels where this model has 8"):
        prepared(miniature, tmp_path, [item])


@pytest.mark.slow
def test_a_run_on_the_miniature_lowers_its_held_out_loss_and_leaves_previews(miniature, tmp_path):
    songs = write_tunes(tmp_path / "songs", [1] * 5)
    values = {"steps": 20, "accumulate": 2, "preview_every": 20, "preview_steps": 2, "estimate": False}
    events = train_here(data=songs, model=miniature, out=tmp_path / "run", **values)
    losses = [event.loss for event in events if event.event == "validation"]
    assert losses[-1] < 0.97 * losses[0]
    (preview,) = (event for event in events if event.event == "preview")
    before, after = (soundfile.read(path)[0] for path in (preview.base_path, preview.path))
    assert before.shape == after.shape == (48000, 2)
    assert abs(before - after).max() > 1e-3


@pytest.mark.slow
def test_stock_diffusers_in_a_new_process_plays_what_the_trainer_computed(tmp_path):
    family, _items = prepared(variant("base"), write_tunes(tmp_path / "songs", [0.4]), preview_every=1, preview_steps=3)
    unsettle(family.network)
    (tmp_path / "adapter").mkdir()
    family.export(tmp_path / "adapter", 1)
    with family.evaluating():
        (ours,) = next(family.preview(base=False)).features
    with family.evaluating(base=True):
        assert not torch.allclose(next(family.preview(base=True)).features[0], ours, atol=1e-2)
    noise, out = tmp_path / "noise.safetensors", tmp_path / "stock.safetensors"
    save_file({"noise": torch.randn(1, *ours.shape, generator=torch.Generator().manual_seed(0))}, noise)
    subprocess.run([sys.executable, stock.__file__, variant("base"), tmp_path / "adapter", noise, out], check=True)
    assert_close(load_file(out)["latents"][0], ours)

    asked = {
        "prompt": "tune number 0",
        "lyrics": "[Instrumental]",
        "steps": 3,
        "noise": noise,
        "out": tmp_path / "own.safetensors",
    }
    commands.sample({"model": variant("base"), "adapter": tmp_path / "adapter", **asked}, Watch())
    assert_close(load_file(asked["out"])["latents"][0], ours)


def test_sample_writes_audio_of_the_length_asked_for(miniature, tmp_path):
    commands.sample({"model": miniature, "seconds": 1.2, "steps": 1, "out": tmp_path / "new" / "song.flac"}, Watch())
    sound, rate = soundfile.read(tmp_path / "new" / "song.flac")
    assert (sound.shape, rate) == ((57600, 2), 48000)
    assert sound.std() > 0


@pytest.mark.parametrize(
    "tensors", [{"latents": torch.zeros(1, 9, 8)}, {"noise": torch.zeros(1, 8, 9)}, {"noise": torch.zeros(1, 9, 8) / 0}]
)
def test_sample_refuses_noise_that_is_not_the_models(miniature, tmp_path, tensors):
    save_file(tensors, tmp_path / "noise.safetensors")
    with pytest.raises(SettingsError) as refusal:
        commands.sample(
            {"model": miniature, "noise": tmp_path / "noise.safetensors", "out": tmp_path / "a.wav"}, Watch()
        )
    assert refusal.value.argument == "noise"


@pytest.mark.slow
@pytest.mark.parametrize("values", [{}, {"targets": "attention,mlp", "adapter": "dora"}, {"adapter": "lokr"}])
def test_needs_counts_what_autograd_keeps(miniature, tmp_path, values):
    family, items = prepared(miniature, write_tunes(tmp_path, [12]), cfg_dropout_prob=0, **values)
    kept, weights = {}, {parameter.untyped_storage().data_ptr() for parameter in family.network.parameters()}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        next(family.losses([Draw(items[0], 0, 0)]))
    measured, needs = (
        sum(t.untyped_storage().nbytes() for at, t in kept.items() if at not in weights),
        family.costs.needs(),
    )
    assert needs.blocks * needs.kept_block == pytest.approx(measured, rel=0.1)
    assert needs.trainable == sum(p.numel() for p in family.network.parameters() if p.requires_grad)


def test_the_probe_counts_only_what_is_not_yet_cached(miniature, tmp_path):
    values = {"adapter": "lora-xs", "include": "layers.1"}
    family, _items = prepared(miniature, write_tunes(tmp_path / "songs", [0.5]), **values)
    warm, cold = (
        family.costs.time_slice(cache) for cache in (family.encodings.cache, Cache(tmp_path / "empty", Watch()))
    )
    assert warm.encode == 0 < cold.encode
    assert min(warm.forward, warm.backward, warm.load) > 0
