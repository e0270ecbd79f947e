"""Adapters through the loaders of stock diffusers and of PEFT, which the official app uses."""

import json
import shutil
from typing import get_args

import peft
import pytest
import torch
from diffusers import AceStepPipeline, AceStepTransformer1DModel
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from tests.support import REFERENCE, as_printed, no_hub
from tests.trainer.adapters import comfyui
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.adapter_header import describe
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_schemas.settings.songs import AdapterKind
from woodshed_trainer import adapters
from woodshed_trainer.families.acestep import adapter_file, export, load
from woodshed_trainer.families.acestep.keys import to_diffusers
from woodshed_trainer.families.acestep.locating import locate
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch

KINDS = get_args(get_args(AdapterKind)[0])
MODEL = REFERENCE / "acestep" / "checkpoints" / "acestep-v15-base"
LAYOUT = locate(str(MODEL), Watch()).layout
ATTENTION, NO_QUERY = ("_attn.",), ("o_proj", "layers.1.mlp.")
Q = "layers.0.self_attn.q_proj"


def new(kind, include=ATTENTION, alpha=5):
    network, _ = load.load_network(LAYOUT, CPU)
    layers = adapters.choose(adapter_file.network_layers(network), include)
    return network, adapters.attach(layers, adapters.Recipe(kind, 3, alpha, lokr_factor=4))


def trained(tmp_path, kind, include=ATTENTION, **more):
    """A finished run's folder, and the change that its adapter makes to each weight."""
    torch.manual_seed(0)
    network, group = new(kind, include)
    for parameter in network.parameters():
        if parameter.requires_grad:
            parameter.data += 0.1 * torch.randn_like(parameter)
    values = {"adapter": kind, "rank": 3, "alpha": 5, "lokr_factor": 4, **more}
    (tmp_path / "song.wav").touch()
    settings = resolve_settings({"data": tmp_path, "model": MODEL, "out": tmp_path / "run", **values}, no_hub)
    run = RunFolder(settings.out)
    run.claim(settings)
    run.adapter.mkdir()
    export.write_adapter(run.adapter, group, settings, LAYOUT, 7)
    return run, {name: group.change(name) for name in group.layers}


def exported(run, target, out):
    commands.export({"run": run.path, "target": target, "out": out}, Watch())
    return out


def stock():
    model = load.empty_model(AceStepTransformer1DModel, LAYOUT.transformer)
    stored = load.load_network(LAYOUT, CPU)[1]
    model.load_state_dict({name: tensor.float() for name, tensor in stored.items()}, assign=True)
    return model.eval()


def as_matrices(layers):
    with torch.no_grad():
        return {name: layer(torch.eye(layer.in_features)).T for name, layer in layers.items()}


BASE = as_matrices({n: m for n, m in adapter_file.network_layers(stock()).items() if n.startswith("layers.")})


def assert_changes(find_layer, changes):
    """Every layer of every block, so that a change in the wrong place shows too."""
    found = as_matrices({name: find_layer(name) for name in BASE})
    assert min(change.abs().max() for change in changes.values()) > 1e-3
    torch.testing.assert_close(found, {name: base + changes.get(name, 0) for name, base in BASE.items()})


def in_diffusers(path, **options):
    pipeline = AceStepPipeline(None, None, None, stock(), None, None)
    pipeline.load_lora_weights(str(path), **options)
    return lambda name: pipeline.transformer.get_submodule(to_diffusers(name))


def officially_named():
    """The blocks' Linear layers, under the names that they have in the official app."""
    root = nn.Module()
    for name, weight in BASE.items():
        *path, last = name.split(".")
        parent = root
        for part in path:
            if not hasattr(parent, part):
                parent.add_module(part, nn.Module())
            parent = getattr(parent, part)
        parent.add_module(last, nn.Linear(*weight.shape[::-1], bias=False))
        getattr(parent, last).weight.data.copy_(weight)
    return root


def in_peft(folder):
    return peft.PeftModel.from_pretrained(officially_named(), folder).eval().base_model.model.get_submodule


def assert_reads_back(path, changes, strength=1):
    network, _ = load.load_network(LAYOUT, CPU)
    layers = adapter_file.network_layers(network)
    with adapter_file.playing_adapter(network, path, strength):
        assert_changes(layers.get, {name: strength * change for name, change in changes.items()})
    torch.testing.assert_close(as_matrices({Q: layers[Q]})[Q], BASE[Q])


@pytest.mark.slow
@pytest.mark.parametrize("include", [ATTENTION, NO_QUERY])
@pytest.mark.parametrize("kind", ["lora", "dora", "lora-xs", "dora-rows-xs"])
def test_a_runs_adapter_plays_as_trained_in_the_app_and_in_diffusers(tmp_path, kind, include):
    run, changes = trained(tmp_path, kind, include)
    assert_changes(in_peft(run.adapter), changes)
    assert_changes(in_diffusers(run.adapter), changes)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "include"), [*((kind, ATTENTION) for kind in KINDS), ("bora", NO_QUERY)])
def test_every_kind_makes_the_same_change_in_every_program(tmp_path, kind, include):
    run, changes = trained(tmp_path, kind, include)
    assert_changes(in_peft(exported(run, "acestep", tmp_path / "app")), changes)
    assert_changes(in_diffusers(exported(run, "diffusers", tmp_path / "stock")), changes)
    for path in (run.path, tmp_path / "app", tmp_path / "stock", exported(run, "comfyui", tmp_path / "c.safetensors")):
        assert_reads_back(path, changes)


def in_comfyui(file, **version):
    weights = {f"base_model.model.{name}": weight for name, weight in BASE.items()}
    played = comfyui.patched(weights, load_file(file), **version)
    return {name: played[f"base_model.model.{name}"] - weight for name, weight in BASE.items()}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_exact_in_comfyui_whichever_norm_it_divides_by(tmp_path, kind):
    run, changes = trained(tmp_path, kind)
    file = exported(run, "comfyui", tmp_path / "a" / "mine") / "mine.safetensors"
    wanted = {name: changes.get(name, torch.zeros_like(weight)) for name, weight in BASE.items()}
    for adapted_norm in (False, True):
        torch.testing.assert_close(in_comfyui(file, adapted_norm=adapted_norm), wanted)


def test_a_compact_dora_suits_the_norm_that_comfyui_divides_by_today(tmp_path):
    run, changes = trained(tmp_path, "dora")
    whole, compact = (
        commands.export({"run": run.path, "target": "comfyui", "out": tmp_path / name, "compact": compact}, Watch())
        for name, compact in (("whole.safetensors", False), ("compact.safetensors", True))
    )
    assert "MB" in whole.message and "--compact writes a small file" in as_printed(whole.message)
    assert "plays it wrongly" in compact.message
    torch.testing.assert_close(in_comfyui(compact.path, adapted_norm=False)[Q], changes[Q])
    assert not torch.allclose(in_comfyui(compact.path, adapted_norm=True)[Q], changes[Q], atol=1e-3)
    assert_reads_back(tmp_path / "compact.safetensors", changes)


def test_lokr_reaches_the_app_in_lycoris_form_too(tmp_path):
    run, changes = trained(tmp_path, "lokr")
    assert_changes(in_peft(run.adapter), changes)
    file = exported(run, "acestep", tmp_path / "app") / "lokr_weights.safetensors"
    with safe_open(file, "pt") as opened:
        config = json.loads(opened.metadata()["lokr_config"])
    assert (config["linear_dim"], config["linear_alpha"], config["factor"]) == (3, 3, 4)
    assert "lycoris_layers_0_self_attn_q_proj.lokr_w1" in load_file(file)
    assert_reads_back(file, changes, strength=0.5)


def test_a_kind_that_a_program_lacks_is_rejected_by_it_and_not_played_wrongly(tmp_path):
    run, _ = trained(tmp_path, "bora")
    with pytest.raises(KeyError):
        in_peft(run.adapter)
    with pytest.raises(ValueError, match="Invalid LoRA"):
        in_diffusers(run.adapter)
    assert "--for acestep" in (run.adapter / "README.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("include", [ATTENTION, NO_QUERY])
@pytest.mark.parametrize("kind", KINDS)
def test_a_new_run_starts_from_the_same_change_whatever_its_alpha(tmp_path, kind, include):
    run, changes = trained(tmp_path, kind, include)
    network, group = new(kind, include, alpha=2)
    adapter_file.start_from(run.adapter, network, group)
    torch.testing.assert_close({name: group.change(name) for name in group.layers}, changes)


@pytest.mark.parametrize(("kind", "include"), [("lora-xs", ATTENTION), ("dora", ATTENTION), ("lora", NO_QUERY)])
def test_a_run_does_not_start_from_an_adapter_that_it_can_not_equal(tmp_path, kind, include):
    run, _ = trained(tmp_path, "lora")
    with pytest.raises(SettingsError, match="does not fit") as refusal:
        adapter_file.start_from(run.adapter, *new(kind, include))
    assert refusal.value.argument == "init_adapter"


@pytest.mark.parametrize(
    "config",
    [
        peft.LoraConfig(r=4, lora_alpha=6, use_rslora=True, rank_pattern={"v_proj": 2}, alpha_pattern={Q: 1}),
        peft.LoraConfig(r=4, lora_alpha=8, use_dora=True),
        peft.LoKrConfig(r=1, alpha=3, decompose_both=True),
        peft.LoKrConfig(r=16, alpha=3),
    ],
)
def test_peft_adapters_play_at_the_scale_that_their_config_gives(tmp_path, config):
    config.target_modules = {"q_proj", "v_proj"}
    model = peft.get_peft_model(officially_named(), config).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter) * parameter.requires_grad
    model.save_pretrained(tmp_path)
    names = [name for name in BASE if name.endswith(("q_proj", "v_proj"))]
    played = as_matrices({name: model.base_model.model.get_submodule(name) for name in names})
    assert_reads_back(tmp_path, {name: played[name] - BASE[name] for name in names})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_unfolded_reference_adapter_plays_at_twice_its_product(tmp_path, encoding):
    folder = shutil.copytree(REFERENCE / "acestep" / "lora", tmp_path / "lora", copy_function=shutil.copyfile)
    config = folder / "adapter_config.json"
    config.write_text(config.read_text(), encoding=encoding, newline="\r\n")
    t = {key.removeprefix("base_model.model."): t for key, t in load_file(folder / "adapter_model.safetensors").items()}
    assert_reads_back(folder, {n: 2 * t[f"{n}.lora_B.weight"] @ t[f"{n}.lora_A.weight"] for n in BASE if "attn" in n})


def test_lycoris_leaves_two_full_factors_unscaled(tmp_path):
    small, large = torch.randn(4, 4), torch.randn(8, 8)
    own = {"lokr_w1": small, "lokr_w2": large, "alpha": torch.tensor(9.0)}
    save_file({f"lycoris_{Q.replace('.', '_')}.{key}": t for key, t in own.items()}, tmp_path / "any.safetensors")
    assert_reads_back(tmp_path, {Q: torch.kron(small, large)})


A, B = f"{Q}.lora_A.weight", f"{Q}.lora_B.weight"


@pytest.mark.parametrize(
    ("tensors", "said"),
    [
        ({}, "is empty"),
        ({A: torch.ones(2, 32)}, "lacks a part"),
        ({A: torch.ones(2, 32), B: torch.ones(33, 2)}, "wrong shape"),
        ({A: torch.ones(32), B: torch.ones(32, 2)}, "misshapen"),
        ({A: torch.ones(2, 32), B: torch.full((32, 2), torch.inf)}, "not finite"),
        ({A.replace("0", "9"): torch.ones(2, 32)}, "this model lacks, layers.9"),
        ({f"{Q}.hada_w1_a": torch.ones(2, 32)}, "LoHa"),
        (b"not an adapter", "damaged"),
        (None, "There is no adapter"),
    ],
)
def test_an_adapter_that_can_not_be_played_exactly_is_refused(tmp_path, tensors, said):
    if isinstance(tensors, bytes):
        (tmp_path / "a.safetensors").write_bytes(tensors)
    elif tensors is not None:
        save_file(tensors, tmp_path / "a.safetensors")
    with pytest.raises(SettingsError, match=said):
        adapter_file.playing_adapter(load.load_network(LAYOUT, CPU)[0], tmp_path)


def test_export_refuses_what_would_lose_a_file_or_not_load(tmp_path):
    run, _ = trained(tmp_path, "lora")
    (taken := tmp_path / "taken.safetensors").write_text("mine")
    before = set(tmp_path.iterdir())
    for target, out, said in [
        ("comfyui", taken, "already exists"),
        ("stable-audio", tmp_path / "new", "trains ACE-Step, whose export"),
        ("acestep", tmp_path / "new.safetensors", "loads a folder"),
        ("acestep", tmp_path / "v1.5.safetensors", "such as .*v1_5.$"),
        ("acestep", tmp_path / "mine-v1.5", "dot in its name; give a name such as .*mine-v1_5.$"),
    ]:
        with pytest.raises(SettingsError, match=said):
            exported(run, target, out)
    assert taken.read_text() == "mine" and set(tmp_path.iterdir()) == before


def test_playback_settings_travel_with_the_adapter(tmp_path):
    run, _ = trained(tmp_path, "lora", trigger="# 夜 <b>")
    for folder in (run.adapter, exported(run, "acestep", tmp_path / "app")):
        text = (folder / "README.md").read_text(encoding="utf-8")
        assert "32 steps, guidance 7 and shift 3" in text and "\n    # 夜 <b>\n" in text
        assert str(MODEL.parent) not in text
        assert "trained on: 32 steps, guidance 7 and shift 3, with the Euler sampler and DCW off" in text
        assert "default model: 8 steps, guidance 1 and shift 3, with the Euler sampler and DCW on" in text
        assert "Turn Think off" in text and 'On a Mac, untick "MLX DiT"' in text
    assert "Turn `generate_audio_codes` off" in (run.adapter / "README.md").read_text(encoding="utf-8")
    told = commands.export({"run": run.path, "target": "acestep", "out": tmp_path / "again"}, Watch()).message
    assert 'On a Mac, untick "MLX DiT"' in told and "DCW off" in told
    assert describe(exported(run, "comfyui", tmp_path / "c.safetensors")).notes["trigger"] == "# 夜 <b>"


def test_only_the_apps_own_folder_must_have_no_dot(tmp_path):
    run, _ = trained(tmp_path, "lora")
    for target, out in [("acestep", "v1.5/mine"), ("diffusers", "mine-v1.5"), ("comfyui", "mine-v1.6")]:
        assert (exported(run, target, tmp_path / out) / "README.md").is_file()


def test_an_adapter_of_format_1_is_exported_with_todays_advice(tmp_path):
    run, _ = trained(tmp_path, "lora")
    file = run.adapter / "adapter_model.safetensors"
    notes = describe(file).notes | {"model": "ACE-Step/acestep-v15-turbo-shift1", "steps": 8, "guidance": 1, "shift": 3}
    del notes["dcw"]
    tensors = {key: tensor.clone() for key, tensor in load_file(file).items()}
    save_file(tensors, file, {"woodshed": json.dumps(notes)})
    written = commands.export({"run": run.path, "target": "comfyui", "out": tmp_path / "new"}, Watch())
    for text in (written.message, (tmp_path / "new" / "README.md").read_text(encoding="utf-8")):
        assert "8 steps, guidance 1 and shift 1, with the Euler sampler." in text and "DCW" not in text
        assert "`generate_audio_codes` off" in text
