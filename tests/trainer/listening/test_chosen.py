"""Exporting any kept step or checkpoint."""

import re
import shutil

import pytest
import torch
from safetensors.torch import load_file

import woodshed
from tests.stored.make import FAMILIES, write_data
from tests.support import contents, train_here
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import RunFolder
from woodshed_trainer.data.labels.trigger import Trigger, adapter_trigger
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

TARGETS = {"acestep": "comfyui", "stable-audio": "stable-audio", "ddpm": "diffusers"}


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_stopped_run_exports_its_kept_steps_and_its_checkpoints_alike(stopped_run, family, tmp_path):
    run = stopped_run(family)
    before = contents(run)

    def export(name, source, **more):
        written = commands.export({"run": source, "target": TARGETS[family], "out": tmp_path / name, **more}, Watch())
        (file,) = (tmp_path / name).rglob("*.safetensors")
        return written, load_file(file)

    assert [(kept.step, kept.kind) for kept in woodshed.kept_steps(run)] == [
        (1, "kept"),
        (2, "kept"),
        (3, "checkpoint"),
    ]
    middle, kept = export("kept", run, step=2)
    assert middle.step == 2 and middle.message.startswith("Using step 2 (kept/step-2/).")
    torch.testing.assert_close(export("saved", run / "checkpoint-2")[1], kept, rtol=0, atol=0)
    bare, latest = export("bare", run)
    assert bare.message.startswith("Using step 3 (checkpoint-3/), the latest")
    assert any(not torch.equal(latest[name], kept[name]) for name in kept)
    assert contents(run) == before


@pytest.mark.parametrize("family", ["acestep", "stable-audio"])
def test_a_trigger_from_the_songs_labels_is_told_and_travels_in_the_export(stopped_run, family, tmp_path):
    run = RunFolder(shutil.copytree(stopped_run(family), tmp_path / "copy"))
    run.write_settings(run.read_settings().model_copy(update={"trigger": None}))
    out = tmp_path / "mine.safetensors"
    written = commands.export({"run": run.path, "target": "comfyui", "out": out}, Watch())
    assert "Its trigger is 'myband'." in written.message
    assert adapter_trigger(out) == Trigger("myband")


def test_a_damaged_checkpoint_is_not_exported(stopped_run, tmp_path):
    run = shutil.copytree(stopped_run("acestep"), tmp_path / "copy")
    weights = run / "checkpoint-3" / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    with pytest.raises(SettingsError, match="checkpoint-3 is damaged"):
        commands.export({"run": run, "target": "comfyui", "out": tmp_path / "new"}, Watch())


@pytest.mark.slow
@pytest.mark.parametrize("family", ["acestep", "stable-audio"])
def test_a_trigger_from_the_songs_labels_is_in_the_adapters_own_readme(family, tmp_path):
    data = write_data(tmp_path / "songs", family)
    for song in data.glob("*.wav"):
        song.with_suffix(".json").write_text('{"custom_tag": "myband"}')
    run = RunFolder(tmp_path / "run")
    train_here(**FAMILIES[family] | {"steps": 1, "preview_every": 0}, data=data, out=run.path)
    assert re.search(r"its trigger in the \w+:\s+myband\n", (run.adapter / "README.md").read_text())
    assert run.read_settings().trigger is None
