"""Runs that released versions wrote, opened by this one. An archive here is never made again."""

import json
import shutil
from pathlib import Path

import pytest

import woodshed
from tests.stored.make import FAMILIES, HERE, write_data
from tests.support import no_hub, train_here
from woodshed_schemas.runs.folder import FORMAT_VERSION
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_trainer.data.order import Order
from woodshed_trainer.data.scan import scan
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


@pytest.mark.slow
@pytest.mark.parametrize("stored", [(1, "acestep"), (2, "ddpm")], indirect=True, ids=str)
def test_a_stored_run_takes_no_notice_of_what_its_release_could_not_read(stored):
    data = stored.with_name("data")
    first = min(path for path in data.iterdir() if path.suffix in (".wav", ".bmp"))
    for name in (f"...more{first.suffix}", "loop.caf", "gig.mov", "scan.tiff"):
        shutil.copy(first, data / name)
    (data / "sheet.csv").write_text("File,Caption,Use\n0,sawtooth 0,no\n1,sawtooth 1,held out\n")
    losses = {str(event.global_step): event.loss for event in train_here(out=stored) if event.event == "step"}
    assert losses == pytest.approx(json.loads(stored.with_name("losses.json").read_text()), rel=1e-4)


@pytest.mark.parametrize("stored", [(2, "acestep")], indirect=True, ids=str)
def test_a_stored_run_keeps_the_files_and_draws_that_a_new_run_would_not(stored):
    data = stored.with_name("data")
    (data / "#recycle").mkdir()
    (data / "1.wav").rename(data / "#recycle" / "1.wav")
    (data / "2.wav").rename(data / "0 (master).wav")
    settings = woodshed.attach(stored).run.read_settings()
    assert Order(scan(settings, Watch(), kept={"#recycle/1.wav"}).items, 0, 1).per_epoch == 7
    anew = resolve_settings({"data": data, "model": settings.model}, no_hub)
    assert Order(scan(anew, Watch()).items, 0, 1).per_epoch == 5


def test_a_stored_result_still_plays(stored, tmp_path):
    model = woodshed.attach(stored).run.read_settings().model
    asked = {"model": model, "adapter": stored / "best", "steps": 1, "prompt": "a tune", "seconds": 1}
    commands.sample(asked | {"out": (tuned := tmp_path / "tuned.safetensors")}, Watch())
    assert tuned.stat().st_size
    if model != "ddpm":  # which has no base to differ from
        commands.sample(asked | {"adapter": None, "out": (base := tmp_path / "base.safetensors")}, Watch())
        assert tuned.read_bytes() != base.read_bytes()
