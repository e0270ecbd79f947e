"""Runs that released versions wrote, opened by this one. An archive here is never made again."""

import json
import shutil
from pathlib import Path

import pytest

import woodshed
from tests.stored.make import FAMILIES, HERE, write_data
from tests.support import train_here
from woodshed_schemas.run import FORMAT_VERSION
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch


@pytest.fixture(params=[(version, family) for version in range(1, FORMAT_VERSION + 1) for family in FAMILIES], ids=str)
def stored(request, tmp_path):
    """The run, with its data and model where its settings now say."""
    version, family = request.param
    shutil.unpack_archive(HERE / f"format-{version}-{family}.zip", tmp_path)
    written = json.loads((file := tmp_path / "run" / "settings.json").read_text())
    written["settings"] |= {"data": write_data(tmp_path / "data", family), "model": FAMILIES[family]["model"]}
    file.write_text(json.dumps(written, default=str))
    return tmp_path / "run"


def test_a_stored_run_shows_its_state_and_events(stored):
    job = woodshed.attach(stored)
    result = job.wait(0)
    assert (result.state, result.global_step, result.checkpoint) == ("stopped", 3, stored / "checkpoint-3")
    assert [event.global_step for event in job.events() if event.event == "step"] == [1, 2, 3]


def test_a_stored_run_goes_on_as_it_did_under_its_own_release(stored):
    events = train_here(out=stored)
    losses = {str(event.global_step): event.loss for event in events if event.event == "step"}
    # Not to the bit, since processors round differently.
    assert losses == pytest.approx(json.loads(stored.with_name("losses.json").read_text()), rel=1e-4)
    assert events[-1].event == "done"
    history = json.loads((stored / "checkpoint-6" / "state.json").read_text())["history"]
    assert [measured["step"] for measured in history["measurements"]] == list(range(7))


def test_a_stored_run_exports_its_verdicts_step_and_its_checkpoint(stored, tmp_path):
    family = woodshed.attach(stored).run.read_settings().family
    target = "stable-audio" if family == "stable_audio" else "diffusers"
    best_step = json.loads((stored / "report.json").read_text())["best_folder_step"]
    for source, step in ((stored, best_step), (stored / "checkpoint-3", 3)):
        written = commands.export({"run": source, "target": target, "out": tmp_path / f"of-{source.name}"}, Watch())
        assert written.step == step and any(Path(written.path).rglob("*.safetensors"))


def test_a_stored_result_still_plays(stored, tmp_path):
    model = woodshed.attach(stored).run.read_settings().model
    asked = {"model": model, "adapter": stored / "best", "steps": 1, "prompt": "a tune", "seconds": 1}
    commands.sample(asked | {"out": (tuned := tmp_path / "tuned.safetensors")}, Watch())
    assert tuned.stat().st_size
    if model != "ddpm":  # which has no base to differ from
        commands.sample(asked | {"adapter": None, "out": (base := tmp_path / "base.safetensors")}, Watch())
        assert tuned.read_bytes() != base.read_bytes()
