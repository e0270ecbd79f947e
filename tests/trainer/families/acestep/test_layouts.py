"""Every form that a model comes in reads the same, and an incomplete or wrong one is refused."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import ROOT, no_hub
from tests.trainer.families.acestep import stock
from tests.trainer.families.acestep.support import DEFAULTS, TENSORS, assert_close, labelled, prepared, variant
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.resolve import detect_family
from woodshed_trainer.families.acestep.choices import window
from woodshed_trainer.families.acestep.conditioning import open_text_encoder
from woodshed_trainer.families.acestep.locating import locate
from woodshed_trainer.families.acestep.miniature import MINIATURE, write_miniature
from woodshed_trainer.families.acestep.playback import Playback
from woodshed_trainer.families.acestep.synthetic import write_checkpoint
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch


def condition_and_loss(model, folder):
    assert detect_family(str(model), no_hub)[0] == "acestep"
    family, (item,) = prepared(model, folder, [labelled("lyrics", folder / "songs")])
    condition = family.encodings.condition(window(item, family.layout, family.settings).text).read("rows")
    clean, noise = (TENSORS[f"train.{name}"][0, :, : family.layout.channels] for name in ("latents", "noise"))
    return condition, family.loss(clean, noise, 0.625, condition)


def edit_config(model, **changes):
    (model / "config.json").write_text(json.dumps(json.loads((model / "config.json").read_text()) | changes))


@pytest.mark.slow
def test_the_diffusers_layout_in_shards_is_the_same_model(tmp_path):
    stock.pipeline(variant("base")).save_pretrained(tmp_path / "model", max_shard_size="100KB")
    assert len(list((tmp_path / "model" / "transformer").glob("*.safetensors"))) > 1
    condition, loss = condition_and_loss(tmp_path / "model", tmp_path)
    assert_close((condition, loss), (TENSORS["base.condition.lyrics"][0], TENSORS["base.loss"].reshape(())))


@pytest.mark.slow
def test_official_shards_behind_a_link_are_the_same_model(spare_model, tmp_path):
    weights = {key: tensor.clone() for key, tensor in load_file(spare_model / "model.safetensors").items()}
    (spare_model / "model.safetensors").unlink()
    places = {key: f"model-0000{1 + index % 2}-of-00002.safetensors" for index, key in enumerate(weights)}
    for shard in set(places.values()):
        save_file({key: weights[key] for key in weights if places[key] == shard}, spare_model / shard)
    (spare_model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    (tmp_path / "link").symlink_to(spare_model)
    assert_close(condition_and_loss(tmp_path / "link", tmp_path)[1], TENSORS["base.loss"].reshape(()))


@pytest.mark.slow
def test_xl_has_a_narrower_conditioner_and_puts_its_token_before_the_timbre(tmp_path):
    narrower = {"hidden_size": 48, "intermediate_size": 80, "num_attention_heads": 2, "num_key_value_heads": 1}
    sizes = MINIATURE.variant | {f"encoder_{name}": value for name, value in narrower.items()}
    model = write_checkpoint(tmp_path / "official", replace(MINIATURE, variant=sizes), "xl-base")
    condition, loss = condition_and_loss(model, tmp_path)

    pipeline, layout = stock.pipeline(model), locate(str(model), Watch()).layout
    pipeline.save_pretrained(tmp_path / "diffusers")
    assert_close(condition_and_loss(tmp_path / "diffusers", tmp_path), (condition, loss))

    encoded = open_text_encoder(layout, CPU)(window(labelled("lyrics", tmp_path / "songs"), layout, DEFAULTS).text)
    texts = [x for rows in encoded.values() for x in (rows[None], torch.ones(1, len(rows)))]
    conditioner, timbre = pipeline.condition_encoder, pipeline.condition_encoder.timbre_encoder
    silence, first = conditioner.silence_latent[:, :750], torch.tensor([0])
    assert not torch.allclose(conditioner(*texts, silence, first)[0][0], condition, atol=1e-2)
    with_token = torch.cat([timbre.special_token, timbre.embed_tokens(silence)], 1)
    timbre.embed_tokens = torch.nn.Identity()
    assert_close(condition, conditioner(*texts, with_token, first)[0][0])


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("base", {"model_version": "turbo"}, Playback(32, 7)),
        ("sft", {"model_version": "turbo"}, Playback(50, 7)),
        ("mine", {"is_turbo": True}, Playback(8, 1, dcw=True)),
        ("acestep-v15-turbo-shift1", {"is_turbo": True}, Playback(8, 1, shift=1, dcw=True)),
    ],
)
def test_only_is_turbo_turns_guidance_off(spare_model, name, config, expected):
    edit_config(spare_model, **config)
    assert locate(str(spare_model.rename(spare_model.with_name(name))), Watch()).layout.playback == expected


@pytest.mark.parametrize(
    ("lost", "named"),
    [
        ("../Qwen3-Embedding-0.6B/tokenizer.json", "tokenizer.json"),
        ("../vae/diffusion_pytorch_model.safetensors", "no safetensors weights at .*vae"),
        ("model.safetensors", "no safetensors weights at .*base"),
        ("silence_latent.pt", "silence_latent.pt"),
        ("config.json", "config.json"),
    ],
)
def test_an_incomplete_folder_is_refused_before_the_trainer_starts(spare_model, lost, named):
    (spare_model / lost).unlink()
    with pytest.raises(SettingsError, match=named) as refusal:
        detect_family(str(spare_model), no_hub)
    assert refusal.value.argument == "model"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "key"),
    [
        ("model.safetensors", "decoder.layers.1.mlp.up_proj.weight"),
        ("model.safetensors", "encoder.lyric_encoder.norm.weight"),
        ("model.safetensors", "null_condition_emb"),
        ("../vae/diffusion_pytorch_model.safetensors", "decoder.conv1.bias"),
        ("../Qwen3-Embedding-0.6B/model.safetensors", "norm.weight"),
    ],
)
@pytest.mark.parametrize("problem", ["lacks the weight", "unexpected weight"])
def test_a_missing_or_unexpected_weight_is_refused_before_any_song_is_encoded(
    spare_model, tmp_path, file, key, problem
):
    weights = {name: tensor.clone() for name, tensor in load_file(spare_model / file).items()}
    if problem == "unexpected weight":
        weights[key.replace(key.split(".")[-1], "stray")] = weights[key].clone()
    else:
        del weights[key]
    save_file(weights, spare_model / file)
    with pytest.raises(SettingsError, match=problem):
        prepared(spare_model, tmp_path, [labelled("lyrics", tmp_path / "songs")], cache=tmp_path / "cache")
    assert not (tmp_path / "cache" / "acestep-latents").exists()


@pytest.mark.parametrize(
    "file", ["config.json", "model.safetensors", "silence_latent.pt", "../Qwen3-Embedding-0.6B/tokenizer.json"]
)
def test_a_half_copied_file_is_named(spare_model, tmp_path, file):
    path = spare_model / file
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(SettingsError, match=path.name):
        commands.sample({"model": spare_model, "out": tmp_path / "out.wav"}, Watch())


def test_the_miniature_is_the_same_every_time(miniature, tmp_path):
    again = write_miniature(tmp_path).parent
    for file in miniature.parent.glob("*/*"):
        assert file.read_bytes() == (again / file.relative_to(miniature.parent)).read_bytes(), file


def test_make_checkpoint_leaves_a_folder_with_weights_alone(spare_model):
    command = [sys.executable, ROOT / "benchmarks" / "make_checkpoint.py", spare_model.parent]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert "not an empty folder" in result.stderr
