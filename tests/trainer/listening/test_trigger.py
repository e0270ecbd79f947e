"""The trigger travels with the adapter, and is added to every prompt by one rule."""

import json
import shutil

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.stored.make import FAMILIES, write_data
from tests.support import train_here
from tests.trainer.conftest import stop_at
from tests.trainer.families.acestep_planner.conftest import planner_job, planner_run  # noqa: F401
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import resolve_sample
from woodshed_trainer.data.labels import trigger
from woodshed_trainer.data.labels.trigger import Trigger, adapter_trigger
from woodshed_trainer.families.export_files import save_with_notes
from woodshed_trainer.listening.sampling import triggered
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.setup import prompting
from woodshed_trainer.state.looking_back import latest_record

QUICK = {"accumulate": 1, "holdout": 0, "device": "cpu", "preview_seconds": 1, "preview_steps": 1, "preview_every": 1}


def previewed(events):
    return {event.prompt for event in events if event.event == "preview"}


def gift(tmp_path, **notes):
    save_with_notes({"a": torch.zeros(1)}, tmp_path / "gift.safetensors", notes)
    return tmp_path / "gift.safetensors"


@pytest.mark.slow
@pytest.mark.parametrize(("family", "target"), [("acestep", "diffusers"), ("stable-audio", "stable-audio")])
def test_an_export_brings_its_trigger_into_a_new_run_and_out_of_it(stopped_run, family, target, tmp_path):
    start = tmp_path / "start.safetensors"
    commands.export({"run": stopped_run(family), "target": target, "out": start}, Watch())
    job = FAMILIES[family] | QUICK | {"data": write_data(tmp_path / "songs", family), "out": tmp_path / "run"}
    job |= {"init_adapter": start, "steps": 2, "preview_prompt": "piano"}
    events = train_here(stop_at(job["out"], 1), **job)
    start.unlink()
    events += train_here(**job)
    assert previewed(events) == {"myband, piano"}
    assert not [event for event in events if "read differently" in getattr(event, "message", "")]
    assert latest_record(job["out"]).data.items["0.wav"].labels["prompt"] == "myband, sawtooth 0"
    assert adapter_trigger(shutil.copytree(job["out"] / "adapter", tmp_path / "gift")) == Trigger("myband")


@pytest.mark.parametrize(
    ("given", "tag", "wanted"),
    [({}, None, "sawtooth 0, old"), ({"trigger": "new"}, None, "new, sawtooth 0"), ({}, "own", "own, sawtooth 0")],
)
def test_the_starting_adapters_trigger_keeps_its_place_and_yields_to_any_other(tmp_path, given, tag, wanted):
    data = write_data(tmp_path / "songs", "acestep")
    if tag:
        (data / "0.json").write_text(json.dumps({"custom_tag": tag}))
    start = gift(tmp_path, trigger="old", tag_position="append")
    found = commands.inspect({"data": data, "init_adapter": start, "estimate": False, **given}, Watch())
    assert found.items[0].prompt == wanted


@pytest.mark.slow
@pytest.mark.parametrize("given", [{}, {"trigger": "new"}])
def test_a_run_that_began_without_the_trigger_goes_on_without_it(stopped_run, given, tmp_path, monkeypatch):
    job = FAMILIES["acestep"] | QUICK | {"data": write_data(tmp_path / "songs", "acestep"), "out": tmp_path / "run"}
    job |= {"init_adapter": stopped_run("acestep") / "kept" / "step-1", "steps": 3, "preview_prompt": "piano", **given}
    with monkeypatch.context() as earlier:
        earlier.setattr(trigger, "adapter_trigger", lambda path: None)
        earlier.setattr(prompting, "with_trigger", lambda prompt, trigger: prompt)
        assert previewed(train_here(stop_at(job["out"], 2), **job))
    events = train_here(**job)
    assert previewed(events) == {"piano"}
    assert not [event for event in events if "read differently" in getattr(event, "message", "")]
    assert "myband" not in latest_record(job["out"]).data.items["0.wav"].labels["prompt"]


def test_a_stable_audio_file_of_an_earlier_release_gains_its_runs_trigger(stopped_run, tmp_path):
    run = RunFolder(shutil.copytree(stopped_run("stable-audio"), tmp_path / "run"))
    (file,) = (run.path / "kept" / "step-1").glob("*.safetensors")
    with safe_open(file, "pt") as opened:
        config = opened.metadata()["lora_config"]
    save_file({key: tensor.clone() for key, tensor in load_file(file).items()}, file, {"lora_config": config})
    out = tmp_path / "mine.safetensors"
    commands.export({"run": run.path, "step": 1, "target": "stable-audio", "out": out}, Watch())
    assert adapter_trigger(out) == Trigger("myband")
    with safe_open(out, "pt") as opened:
        assert opened.metadata()["lora_config"] == config


@pytest.mark.slow
def test_a_merged_planner_brings_its_trigger(planner_run, tmp_path):  # noqa: F811
    merged = tmp_path / "merged"
    commands.export({"run": planner_run[0], "target": "acestep", "out": merged}, Watch())
    for asked in ({"model": "acestep", "planner": str(merged)}, {"model": str(merged)}):
        request = resolve_sample({**asked, "out": tmp_path / "a.wav"}, commands.hub_files)
        assert triggered(request, ["piano"]) == (["mytag, piano"], ["mytag"])


def test_the_same_weights_and_notes_give_the_same_file(tmp_path):
    for number in range(20):
        save_with_notes({"a": torch.ones(3)}, tmp_path / str(number), {"trigger": '夜 "x"'}, lora_config="{}")
    assert len({file.read_bytes() for file in tmp_path.iterdir()}) == 1
    assert load_file(tmp_path / "0")["a"].tolist() == [1, 1, 1]
