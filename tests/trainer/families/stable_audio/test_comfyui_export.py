"""Adapters exported for ComfyUI make the official file's change there, and play here."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import as_printed
from tests.trainer.adapters import comfyui
from tests.trainer.families.stable_audio.cases import KINDS, MODEL, adapter, close, prepared, sample, settings
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import RunFolder
from woodshed_trainer.families.stable_audio.adapter_file import apply_saved, read_adapter
from woodshed_trainer.families.stable_audio.load import load_network
from woodshed_trainer.families.stable_audio.locating import locate
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.storage.cache import Cache

FILE = "adapter_model.safetensors"
# As ComfyUI names the official checkpoint's transformer.
WEIGHTS = {
    "diffusion_model." + key.removeprefix("model.model.").removesuffix(".weight"): weight.float()
    for key, weight in load_file(MODEL / "model.safetensors").items()
    if key.startswith("model.model.") and key.endswith(".weight")
}


def run_with(tmp_path, kind, keep=lambda key: True, **values):
    """A run whose adapter is the one that the official code made, or those of its layers that `keep` picks."""
    run = RunFolder(tmp_path / "run")
    run.claim(settings(out=run.path, adapter=kind, rank=4, **values))
    run.adapter.mkdir()
    header = read_adapter(adapter(kind)).header
    config = json.dumps({"adapter_type": kind, "rank": header.rank, "alpha": header.alpha})
    tensors = {key: tensor for key, tensor in load_file(adapter(kind)).items() if keep(key)}
    save_file(tensors, run.adapter / FILE, {"lora_config": config})
    return run


def export(run, out, watch=None, **more):
    return commands.export({"run": run.path, "target": "comfyui", "out": out, **more}, watch or Watch())


def trained_weights(run):
    network = load_network(locate(str(MODEL), Watch()).layout, CPU)
    group = apply_saved(network, read_adapter(run.adapter), Cache(None, Watch()))
    changes = {f"diffusion_{name}": group.change(name) for name in group.layers}
    assert max(change.abs().max() for change in changes.values()) > 1e-3
    return {name: w + changes[name].view(w.shape) if name in changes else w for name, w in WEIGHTS.items()}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_exact_in_comfyui_whichever_norm_it_divides_by(tmp_path, kind):
    run = run_with(tmp_path, kind)
    file, wanted = load_file(export(run, tmp_path / "a.safetensors").path), trained_weights(run)
    for adapted_norm in (False, True):
        torch.testing.assert_close(comfyui.patched(WEIGHTS, file, adapted_norm=adapted_norm), wanted)


def test_a_compact_dora_suits_todays_comfyui_in_the_convolutions_too(tmp_path):
    run = run_with(tmp_path, "dora-rows")
    file = load_file(export(run, tmp_path / "a.safetensors", compact=True).path)
    assert file["diffusion_model.preprocess_conv.dora_scale"].ndim == 3
    torch.testing.assert_close(comfyui.patched(WEIGHTS, file, adapted_norm=False), trained_weights(run))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "out", "compact"),
    [("lora-xs", "a.safetensors", False), ("bora", "v1.5", False), ("dora-rows", "a.safetensors", True)],
)
def test_sample_plays_an_export_as_it_plays_the_run(tmp_path, kind, out, compact):
    run, watch = run_with(tmp_path, kind, lambda key: key.startswith("model.")), Watch()
    export(run, tmp_path / out, watch, compact=compact)
    exported, own, base = (
        sample(tmp_path / f"{number}.safetensors", adapter=path, seconds=1, steps=2, guidance=1)
        for number, path in enumerate([tmp_path / out, run.path, None])
    )
    close(exported, own)
    assert (own - base).abs().max() > 1e-2 and not watch.warnings


def test_the_duration_embedder_is_left_out_with_a_warning(tmp_path):
    run, watch = run_with(tmp_path, "lora", trigger="# mine"), Watch()
    export(run, tmp_path / "new", watch)
    text = (tmp_path / "new" / "README.md").read_text(encoding="utf-8")
    assert "seconds_total" in watch.warnings[0] and as_printed(watch.warnings[0]) in text
    assert "\n    # mine\n" in text and "Load LoRA" in text and str(MODEL.parent) not in text
    with pytest.raises(SettingsError, match="only the duration embedder"):
        export(run_with(tmp_path / "other", "lora", lambda key: "seconds_total" in key), tmp_path / "nothing")


def test_a_plain_lora_needs_no_model_and_a_dora_says_when_its_model_is_another(tmp_path):
    model = shutil.copytree(MODEL, tmp_path / "model", copy_function=shutil.copyfile)
    model.chmod(0o755)
    lora, dora = (run_with(tmp_path / kind, kind, model=model) for kind in ("lora", "dora-rows"))
    weights = load_file(MODEL / "model.safetensors")
    save_file({key: w for key, w in weights.items() if "layers.1." not in key}, model / "model.safetensors")
    with pytest.raises(SettingsError, match="not the model that was trained"):
        export(dora, tmp_path / "dora.safetensors")
    (model / "model.safetensors").unlink()
    assert load_file(export(lora, tmp_path / "lora.safetensors").path)
    assert not (tmp_path / "dora.safetensors").exists()


@pytest.mark.parametrize(
    ("tensors", "said"),
    [
        ({"transformer.layers.9.self_attn.to_out.diff": torch.ones(128, 128)}, "a layer that this model lacks"),
        ({"transformer.layers.0.self_attn.to_out.lora_A.weight": torch.ones(2, 128)}, "lacks a part of it"),
        ({"transformer.layers.0.self_attn.to_out.diff": torch.full((128, 128), torch.nan)}, "not finite"),
        ({"transformer.layers.0.self_attn.to_out.hada_w1_a": torch.ones(2, 128)}, "LoHa"),
    ],
)
def test_a_comfyui_file_that_can_not_be_played_exactly_is_refused(tmp_path, tensors, said):
    save_file({f"diffusion_model.{key}": tensor for key, tensor in tensors.items()}, tmp_path / "a.safetensors")
    with pytest.raises(SettingsError, match=said):
        sample(tmp_path / "out.safetensors", adapter=tmp_path / "a.safetensors")


def test_a_runs_readme_says_that_comfyui_needs_an_export(chords, tmp_path):
    prepared(chords)[0].export(tmp_path, 3)
    text = (tmp_path / "README.md").read_text(encoding="utf-8")
    assert "--for comfyui" in text and "50 steps and guidance 7" in text and "8 steps and no guidance" in text
