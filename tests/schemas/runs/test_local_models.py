"""What a model's path holds is told from headers alone, and whatever is not a model gets one sentence."""

import json

import pytest
import torch

from tests.support import REFERENCE, no_hub
from tests.trainer.families import comfyui
from tests.trainer.families.comfyui import ACE, copy, save
from woodshed.jobs.limits import Limits
from woodshed_schemas.display.flags import read_settings_file
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.acestep import DECODER_MARKER, variant_of
from woodshed_schemas.models.model_file import ModelFile
from woodshed_schemas.runs.resolve import detect_family
from woodshed_schemas.settings import StableAudioSettings, validated


def refusal(path):
    with pytest.raises(SettingsError) as refused:
        detect_family(str(path), no_hub)
    assert refused.value.argument == "model"
    return str(refused.value)


@pytest.mark.parametrize(
    ("name", "width", "variant"),
    [
        ("acestep_v1.5_base", 4, "base"),
        ("ace_step_1.5_turbo_aio", 4, "turbo"),
        ("AceStep15-SFT (1)", 4, "sft"),
        ("acestep_v1.5_turbo_shift1", 4, "turbo-shift1"),
        ("acestep_v1.5_xl_sft_bf16", 5, "xl-sft"),
        ("my turbo", 5, "xl-turbo"),
        ("acestep-v15-turbo-continuous/model", 4, "turbo-continuous"),
        ("models--ACE-Step--acestep-v15-sft/snapshots/abc/model", 4, "sft"),
    ],
)
def test_the_name_tells_the_variant_and_the_shapes_tell_xl(name, width, variant, tmp_path):
    file = save({DECODER_MARKER: torch.zeros(width, 4)}, tmp_path / f"{name}.safetensors")
    assert detect_family(str(file), no_hub) == ("acestep", str(file))
    assert variant_of(ModelFile.read(file)) == variant


def quantised(dtype):
    return {DECODER_MARKER: torch.zeros(4, 4), "decoder.layers.0.mlp.up_proj.weight": torch.zeros(4, 4, dtype=dtype)}


@pytest.mark.parametrize(
    ("name", "tensors", "said"),
    [
        ("mine", comfyui.decoder, "doesn't say whether it is ACE-Step's base, sft or turbo"),
        ("base_turbo_merge", comfyui.decoder, "put just one of those words"),
        ("qwen_1.7b_ace15", comfyui.planner, "a text encoder or a planner"),
        ("ace_1.5_vae", comfyui.vae, "is only a VAE"),
        ("turbo_fp8", lambda: quantised(torch.float8_e4m3fn), "is quantised"),
        ("turbo_int8", lambda: quantised(torch.int8), "is quantised"),
        ("base-00001-of-00004", comfyui.decoder, "one shard"),
        ("flux", lambda: {"img_in.weight": torch.zeros(1)}, "holds no ACE-Step"),
    ],
)
def test_a_file_that_is_no_usable_model_is_told_for_what_it_is(name, tensors, said, tmp_path):
    assert said in refusal(save(tensors(), tmp_path / f"{name}.safetensors"))


@pytest.mark.parametrize(
    "file", ["acestep/lora/adapter_model", "stable-audio/adapters/lora", "stable-audio/adapters/lora-xs"]
)
def test_an_adapter_is_not_a_model(file):
    assert "is an adapter" in refusal(REFERENCE / f"{file}.safetensors")


@pytest.mark.parametrize(
    ("name", "kept", "said"),
    [
        ("base.safetensors", slice(-1), "is cut short, at"),
        ("base.safetensors", slice(100), "is damaged, cut short"),
        ("base.safetensors", slice(0), "is damaged, cut short"),
        ("base.safetensors", slice(3, None), "is damaged, cut short"),
        ("base-Q8_0.gguf", slice(None), "GGUF"),
        ("base.ckpt", slice(None), "is not a .safetensors file"),
    ],
)
def test_a_damaged_file_or_another_format_is_refused(name, kept, said, tmp_path):
    (tmp_path / name).write_bytes((ACE / "acestep-v15-base" / "model.safetensors").read_bytes()[kept])
    assert said in refusal(tmp_path / name)


def test_a_missing_file_is_not_taken_for_a_hub_id():
    assert "does not exist" in refusal("nowhere/acestep_v1.5_base.safetensors")


@pytest.mark.parametrize("name", ["someone/acestep-5Hz-lm-1.7B-jazz", "someone/ACE-Step-planner"])
def test_a_hub_id_that_names_a_planner_is_not_taken_for_the_transformer(name):
    assert detect_family(name, no_hub)[0] == "acestep_planner"


def test_a_stable_audio_file_is_trained_only_if_its_name_says_base(tmp_path):
    distilled = comfyui.stable_audio_files(tmp_path, "medium")
    assert detect_family(str(distilled), no_hub)[0] == "stable_audio"
    with pytest.raises(SettingsError, match=r"is distilled \(its name lacks base\)"):
        validated(StableAudioSettings, {"family": "stable_audio", "data": tmp_path, "model": distilled})
    assert "doesn't say which Stable Audio 3 model" in refusal(comfyui.stable_audio_files(tmp_path, "mine"))


def test_the_apps_checkpoints_folder_means_its_variant_while_it_has_only_one(tmp_path):
    for file in ACE.glob("*/*"):
        if file.parent.name != "acestep-v15-base":
            copy(file, tmp_path / file.relative_to(ACE))
    copy(ACE / "acestep-v15-turbo" / "config.json", tmp_path / "config.json")  # as the main repository has it
    assert detect_family(str(tmp_path), no_hub) == ("acestep", str(tmp_path / "acestep-v15-turbo"))
    assert f"{ACE / 'acestep-v15-base'} or {ACE / 'acestep-v15-turbo'}?" in refusal(ACE)


def test_comfyuis_folder_is_answered_with_the_models_in_it(tmp_path):
    model = comfyui.split_files(tmp_path / "models")
    for folder in (tmp_path, tmp_path / "models", model.parent):
        assert f"did you mean {model}?" in refusal(folder)


def test_a_settings_file_names_a_model_file_relative_to_itself(tmp_path):
    model = save(comfyui.decoder(), tmp_path / "models" / "base.safetensors")
    (tmp_path / "job.json").write_text(json.dumps({"model": "models/base.safetensors"}))
    assert read_settings_file(tmp_path / "job.json")["model"] == str(model)


def test_a_tool_may_name_a_listed_file_however_the_host_spelled_it(tmp_path, monkeypatch):
    link = tmp_path / "base.safetensors"
    link.symlink_to(save(comfyui.decoder(), tmp_path / "blobs" / "digest"))
    monkeypatch.chdir(tmp_path)
    limits = Limits(tmp_path / "runs", [tmp_path], [link.name])
    assert limits.model(link.name) == limits.model(str(link)) == str(link)
