import json
import shutil

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.support import REFERENCE
from tests.trainer.families.acestep.support import assert_close
from tests.trainer.families.acestep_planner.support import BASE, FOLDER, PLANNER, TENSORS
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.families.acestep.adapter_file import read_adapter
from woodshed_trainer.families.acestep.planner.adapter_file import playing_planner_adapter, read_planner_adapter
from woodshed_trainer.families.acestep.planner.model import load_planner
from woodshed_trainer.families.acestep_planner import export
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch

TOKENS = TENSORS["text.lyrics.target_ids"].view(1, -1)[:, -32:].long()


@pytest.fixture(scope="module")
def adapter(planner_run):
    return planner_run[0] / "adapter"


@pytest.fixture(scope="module")
def model():
    return load_planner(PLANNER, CPU)


@torch.no_grad()
def logits(model, adapter):
    with playing_planner_adapter(model, adapter):
        return model(TOKENS) @ model.head.float().T


def exported(adapter, target, out, **options):
    return commands.export({"run": adapter, "target": target, "out": out, **options}, Watch())


def stock(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@pytest.mark.slow
@pytest.mark.parametrize("shard_bytes", [10**9, 10**6], ids=["whole", "in shards"])
def test_the_merged_folder_gives_the_same_logits_in_stock_transformers(
    adapter, model, shard_bytes, tmp_path, monkeypatch
):
    monkeypatch.setattr(export, "_SHARD_BYTES", shard_bytes)
    out = tmp_path / "acestep-5Hz-lm-mine"
    assert "rename" not in exported(adapter, "acestep", out).message
    wanted = logits(model, adapter)
    assert_close(stock(out)(TOKENS).logits, wanted)
    assert (model(TOKENS) @ model.head.float().T - wanted).abs().max() > 0.1
    for file in PLANNER.iterdir():
        assert file.suffix == ".safetensors" or (out / file.name).read_bytes() == file.read_bytes()
    keys = [key for file in out.glob("*.safetensors") for key in load_file(file)]
    assert sorted(keys) == sorted(load_file(PLANNER / "model.safetensors"))


def test_a_compact_merge_keeps_the_stored_precision_and_an_unlisted_name_is_pointed_out(adapter, tmp_path):
    assert "such as acestep-5Hz-lm-mine" in exported(adapter, "acestep", tmp_path / "mine", compact=True).message
    assert {tensor.dtype for tensor in load_file(tmp_path / "mine" / "model.safetensors").values()} == {torch.bfloat16}


def test_peft_plays_the_runs_own_folder(adapter, model):
    assert_close(peft.PeftModel.from_pretrained(stock(PLANNER), adapter)(TOKENS).logits, logits(model, adapter))


def test_the_file_for_comfyui_has_its_keys_and_the_same_effect(adapter, model, tmp_path):
    file = tmp_path / "mine.safetensors"
    exported(adapter, "comfyui", file)
    keys = load_file(file)
    assert "text_encoders.qwen3_2b.transformer.model.layers.0.self_attn.q_proj.lora_A.weight" in keys
    assert len(keys) == 2 * 7 * 2
    assert_close(logits(model, file), logits(model, adapter), 1e-5)


@pytest.mark.parametrize(
    ("target", "name", "words"),
    [("diffusers", "out", "diffusers can't load"), ("acestep", "out.safetensors", "loads a folder")],
)
def test_what_no_program_would_load_is_not_exported(adapter, target, name, words, tmp_path):
    with pytest.raises(SettingsError, match=words):
        exported(adapter, target, tmp_path / name)
    assert not any(tmp_path.iterdir())


def test_comfyui_gets_the_name_of_each_size_that_it_has(adapter, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_SIZES", {8: "4B"})
    exported(adapter, "comfyui", tmp_path / "4.safetensors")
    assert all(key.startswith("text_encoders.qwen3_4b.") for key in load_file(tmp_path / "4.safetensors"))
    monkeypatch.setattr(export, "_SIZES", {8: "0.6B"})
    with pytest.raises(SettingsError, match=r"ComfyUI can't plan with the 0\.6B"):
        exported(adapter, "comfyui", tmp_path / "0.safetensors")


def test_each_model_refuses_the_others_adapter_by_name(adapter, model):
    with pytest.raises(
        SettingsError, match=r"planner \(acestep-5Hz-lm-0\.6B\), not its transformer.*as planner_adapter"
    ):
        read_adapter(adapter)
    with pytest.raises(SettingsError, match="transformer, not its planner"):
        read_planner_adapter(FOLDER / "lora", model)


def test_a_stable_audio_adapter_is_not_taken_for_the_transformers(model):
    with pytest.raises(SettingsError, match="is for Stable Audio 3, not for ACE-Step's planner"):
        read_planner_adapter(REFERENCE / "stable-audio" / "adapters" / "bora.safetensors", model)


def test_keys_that_would_fit_either_model_go_by_the_record_or_the_config(adapter, model, tmp_path):
    weights = load_file(adapter / "adapter_model.safetensors")
    bare = {key.replace("model.model.model.", "model.model."): tensor for key, tensor in weights.items()}
    file = tmp_path / "adapter_model.safetensors"
    save_file(bare, file, {"woodshed": json.dumps({"adapts": "transformer"})})
    with pytest.raises(SettingsError, match="transformer, not its planner"):
        read_planner_adapter(file, model)
    save_file(bare, file)
    shutil.copy(adapter / "adapter_config.json", tmp_path)
    assert len(read_planner_adapter(file, model)) == 14
    with pytest.raises(SettingsError, match="planner, not its transformer"):
        read_adapter(file)


def test_sample_plans_with_the_run_whichever_way_it_is_named(adapter, tmp_path):
    def codes(name, **values):
        asked = {"prompt": "mytag", "seconds": 2, "steps": 1, "bpm": 90, "keyscale": "D minor", "timesignature": "4"}
        commands.sample(asked | values | {"out": tmp_path / f"{name}.safetensors"}, Watch())
        return load_file(tmp_path / f"{name}.safetensors")["codes"].tolist()

    planned = codes("planned", model=BASE, planner=PLANNER, planner_adapter=adapter)
    assert planned == codes("as the model", model=PLANNER, adapter=adapter) != codes("base", model=PLANNER)
