"""Adapter files: written as the official code writes them, and read as it reads them."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from benchmarks.stable_audio_weights import MINIATURE, write_checkpoint
from tests.trainer.families.stable_audio.cases import KINDS, MODEL, adapter, close, prepared, sample, settings
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.data.draw import Draw
from woodshed_trainer.families.stable_audio.adapter_file import read_adapter
from woodshed_trainer.families.trainee import trainable

FILE = "adapter_model.safetensors"


def config_of(file):
    with safe_open(file, "pt") as opened:
        return json.loads(opened.metadata()["lora_config"])


def loss(family, items):
    return next(family.losses([Draw(items[1], 0, 0, 0.5)])).values


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_an_official_adapter_goes_in_and_comes_out_the_same(chords, tmp_path, kind):
    wanted = config_of(adapter(kind))
    patterns = {name: wanted[name] or () for name in ("include", "exclude")}
    family, _ = prepared(chords, init_adapter=adapter(kind), **patterns)
    family.export(tmp_path, 0)
    assert config_of(tmp_path / FILE) == wanted
    torch.testing.assert_close(load_file(tmp_path / FILE), load_file(adapter(kind)), atol=0, rtol=0)


def test_a_starting_adapter_lends_its_shape_and_keeps_its_effect_under_another_alpha(chords):
    own, other = (prepared(chords, init_adapter=adapter("bora"), **alpha) for alpha in ({}, {"alpha": 1}))
    assert (own[0].settings.adapter, own[0].settings.rank, own[0].settings.alpha) == ("bora", 4, 6)
    close(loss(*own), loss(*other), 1e-5)
    with pytest.raises(SettingsError, match="does not fit"):
        prepared(chords, init_adapter=adapter("bora"), rank=8)


def test_evaluation_is_of_the_float16_file_and_leaves_the_weights_alone(chords, tmp_path):
    family, items = prepared(chords, adapter="dora", dropout=0.5)
    for parameter in trainable(family.network).values():
        parameter.data += torch.randn_like(parameter) / 50
    before = {name: parameter.clone() for name, parameter in trainable(family.network).items()}
    family.export(tmp_path, 1)
    with family.evaluating():
        held = loss(family, items)
    with family.exported(tmp_path):
        assert loss(family, items) == held
    with family.evaluating(base=True):
        assert loss(family, items) != held
    torch.testing.assert_close(trainable(family.network), before, atol=0, rtol=0)
    assert family.network.training
    assert config_of(tmp_path / FILE)["adapter_type"] == "dora-rows"


def test_a_range_that_the_official_loader_would_overread_is_spelled_out(chords, tmp_path):
    model = write_checkpoint(tmp_path / "deep", replace(MINIATURE, depth=11))
    family, _ = prepared(chords, model=model, include="layers.[0-1]", exclude="attn,ff,embed.2")
    family.export(tmp_path, 0)
    config = config_of(tmp_path / FILE)
    assert config["include"] == [f"model.transformer.layers.{n}.to_local_embed.0" for n in (0, 1)]
    assert config["exclude"] is None


def test_an_old_dora_checkpoint_is_read_by_the_shape_of_its_magnitudes(tmp_path):
    tensors = {key: t[None] if "magnitude" in key else t for key, t in load_file(adapter("dora-cols")).items()}
    config = config_of(adapter("dora-cols")) | {"adapter_type": "dora"}
    torch.save({"state_dict": tensors, "lora_config": config}, tmp_path / "old.ckpt")
    old, new = read_adapter(tmp_path / "old.ckpt"), read_adapter(adapter("dora-cols"))
    assert old.header == new.header
    torch.testing.assert_close(old.weights, new.weights)


def test_what_is_not_wholly_an_adapter_for_this_model_is_refused(tmp_path):
    tensors, metadata = load_file(adapter("lora")), {"lora_config": json.dumps(config_of(adapter("lora")))}
    save_file(
        {key.replace("layers.1", "layers.7"): t for key, t in tensors.items()},
        tmp_path / "deeper.safetensors",
        metadata,
    )
    save_file(dict(list(tensors.items())[1:]), tmp_path / "partial.safetensors", metadata)
    (tmp_path / "cut.safetensors").write_bytes(adapter("lora").read_bytes()[:-100])
    torch.save({"state_dict": tensors, "lora_config": {}, "object": tmp_path}, tmp_path / "pickled.ckpt")
    for file, message in {
        tmp_path / "deeper.safetensors": "which this model lacks",
        tmp_path / "partial.safetensors": "does not fit",
        tmp_path / "cut.safetensors": "damaged",
        tmp_path / "pickled.ckpt": "not a Stable Audio 3 adapter",
        MODEL / "model.safetensors": "not a Stable Audio 3 adapter",
        tmp_path: "There is no adapter",
    }.items():
        with pytest.raises(SettingsError, match=message):
            sample(tmp_path / "out.safetensors", adapter=file)


def test_bases_come_from_the_models_file_or_else_its_unrounded_weights(chords, tmp_path):
    name = "model.transformer.layers.0.self_attn.to_qkv"
    model = shutil.copytree(MODEL, tmp_path / "model", copy_function=shutil.copyfile)
    model.chmod(0o755)
    given = {"U": torch.randn(384, 9), "V": torch.randn(128, 9)}
    torch.save({f"model.{name}.weight": given}, model / "svd_bases.pt")
    exact, lowered = (
        prepared(chords, adapter="lora-xs", rank=4, include="self_attn", **values)[0].adapters
        for values in ({}, {"model": model, "base_precision": "bf16"})
    )
    assert torch.equal(lowered.modules[name].U, given["U"][:, :4])
    other = name.replace("to_qkv", "to_out")
    assert torch.equal(lowered.modules[other].U, exact.modules[other].U)


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_a_lower_base_precision_rounds_only_the_frozen_matrices(chords, precision, dtype):
    exact, lowered = prepared(chords), prepared(chords, base_precision=precision)
    assert {p.dtype for p in exact[0].network.parameters()} == {torch.float32}
    assert lowered[0].network.transformer.proj_in.weight.dtype == dtype
    assert {p.dtype for p in trainable(lowered[0].network).values()} == {torch.float32}
    assert 0 < abs(loss(*lowered) / loss(*exact) - 1) < 0.01


def test_what_the_official_loader_could_not_play_is_refused_before_training(chords):
    with pytest.raises(SettingsError, match="LoKr"):
        settings(adapter="lokr")
    with pytest.raises(SettingsError, match="thinner side, here 16"):
        prepared(chords, adapter="lora-xs", rank=17)
    with pytest.raises(SettingsError, match="matches no layer"):
        prepared(chords, include="layers[0-11]")
