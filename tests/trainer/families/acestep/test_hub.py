"""Which of an ACE-Step repository's files are fetched, and which snapshots are used with no connection."""

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file

from benchmarks.loopback_hub import files_in, hang_up
from tests.hub import serving
from tests.support import REFERENCE
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.families.acestep.locating import locate
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

MAIN, BASE, DIFFUSERS, GATED = "ACE-Step/Ace-Step1.5", "ACE-Step/acestep-v15-base", "someone/ace-step", "ACE-Step/gated"


def files_of(folder, under=""):
    return files_in(REFERENCE / "acestep" / "checkpoints" / folder, under)


VAE, QWEN = files_of("vae", "vae/"), files_of("Qwen3-Embedding-0.6B", "Qwen3-Embedding-0.6B/")
UNNEEDED = {"README.md": b"read me", "modeling_acestep.py": b"code", "audio_tokenizer/model.safetensors": b"covers"}
PLANNER = {"acestep-5Hz-lm-1.7B/config.json": b"{}", "acestep-5Hz-lm-1.7B/model.safetensors": b"plans"}
SHARDED = {
    f"{part}/{name}": content
    for part in ("transformer", "condition_encoder", "text_encoder")
    for name, content in {
        "config.json": b"{}",
        "model.safetensors.index.json": b'{"weight_map": {"weight": "model-00001-of-00001.safetensors"}}',
        "model-00001-of-00001.safetensors": part.encode(),
    }.items()
}
REPOS = {
    MAIN: VAE
    | QWEN
    | files_of("acestep-v15-turbo", "acestep-v15-turbo/")
    | PLANNER
    | UNNEEDED
    | {"config.json": b"{}"},
    BASE: files_of("acestep-v15-base") | UNNEEDED,
    GATED: files_of("acestep-v15-base"),
    DIFFUSERS: VAE | SHARDED | {"tokenizer/tokenizer.json": b"{}"} | UNNEEDED,
}
NEEDED = {(MAIN, name) for name in VAE | QWEN if "tokenizer_config" not in name}
NEEDED |= {(BASE, name) for name in files_of("acestep-v15-base")}


@pytest.fixture
def hub(tmp_path):
    with serving(REPOS, tmp_path, gated={GATED}) as server:
        yield server


def test_a_short_name_fetches_what_is_needed_once_and_variants_share_their_siblings(hub):
    configs = {(repo, name) for repo, name in NEEDED if name.endswith("config.json")}
    lacking = locate("acestep", Watch(), weights=False).download
    assert hub.sent == configs
    assert lacking == sum(len(REPOS[repo][name]) for repo, name in NEEDED - configs)

    hub.sent.clear()
    events = []
    decoder = locate("acestep", Watch(events.append)).layout.folders.transformer
    assert hub.sent == NEEDED - configs
    assert (decoder / "model.safetensors").read_bytes() == REPOS[BASE]["model.safetensors"]
    counts = [event for event in events if event.event == "phase"]
    assert {event.total for event in counts} == {counts[-1].done} == {lacking}

    hub.asked.clear()
    assert locate(BASE, Watch()).layout.folders.transformer == decoder
    assert hub.asked == []

    hub.sent.clear()
    assert locate("acestep-turbo", Watch()).layout.turbo
    assert hub.sent == {(MAIN, name) for name in files_of("acestep-v15-turbo", "acestep-v15-turbo/")}


def test_a_diffusers_repository_is_fetched_with_its_shards_and_without_its_extras(hub):
    assert locate(DIFFUSERS, Watch()).layout.folders.transformer.name == "transformer"
    assert {name for _, name in hub.sent} == REPOS[DIFFUSERS].keys() - UNNEEDED.keys()


def test_another_programs_older_snapshots_are_used_without_a_request(hub):
    for repo, name in NEEDED:
        hf_hub_download(repo, name)
    older = hub.commit
    hub.commit = "b" * 40
    for repo in (MAIN, BASE):
        hf_hub_download(repo, "config.json")
    hub.asked.clear()
    assert all(older in folder.parts for folder in locate("acestep", Watch()).layout.folders)
    assert hub.asked == []


def test_a_model_that_was_only_planned_blames_the_connection_when_there_is_none(hub, monkeypatch):
    lacking = locate("acestep", Watch(), weights=False).download
    hub.before = lambda method, path: hang_up()
    monkeypatch.setattr("woodshed_trainer.storage.hub._RECONNECTS", 0)
    assert locate("acestep", Watch(), weights=False).download == lacking
    with pytest.raises(SettingsError, match="check the connection"):
        locate("acestep", Watch())


@pytest.mark.parametrize(("model", "said"), [(GATED, "is gated; accept"), ("ACE-Step/absent", "There is no model")])
def test_a_gated_or_absent_model_gets_its_remedy(hub, model, said):
    with pytest.raises(SettingsError, match=said):
        locate(model, Watch())


def test_an_adapter_of_another_size_is_refused_before_any_weights_are_fetched(hub, tmp_path):
    layer = "base_model.model.layers.0.self_attn.q_proj"
    tensors = {f"{layer}.lora_A.weight": torch.ones(2, 48), f"{layer}.lora_B.weight": torch.ones(48, 2)}
    save_file(tensors, tmp_path / "a.safetensors")
    asked = {"model": "acestep", "fast": True, "adapter": tmp_path / "a.safetensors", "out": tmp_path / "a.wav"}
    with pytest.raises(SettingsError, match="a model of another size"):
        commands.sample(asked, Watch())
    assert hub.sent
    assert all(name.endswith("config.json") for _, name in hub.sent)
