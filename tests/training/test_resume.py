import json
import shutil
from collections import namedtuple

import pytest

from tests.support import no_hub, train_here
from tests.training.conftest import largest_difference, named, stop_at, write_tune
from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.resolve import continuation
from woodshed_schemas.run import RunFolder


def progress(checkpoint):
    return json.loads((checkpoint / "state.json").read_text())["progress"]


def continue_into(run, out, **changes):
    RunFolder(out).claim(continuation(RunFolder(run), {**changes, "out": out}, no_hub))
    return train_here(out=out)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def stopped(job, tmp_path):
    """A run stopped at step 4, with checkpoints 3 and 4."""
    out = tmp_path / "stopped"
    train_here(stop_at(out, 4), **job, save_every=1, out=out)
    return out


def test_stops_in_mid_accumulation_resume_bit_for_bit_from_a_moved_folder(job, unbroken, tmp_path, each_pass):
    out, passes, losses = tmp_path / "run-0", [], []

    def stop_after_some(draw, loss):
        passes.append(draw.position)
        if draw.position in (0, 4, 6, 8):
            (out / "stop").touch()

    each_pass(stop_after_some)
    for number, expected in enumerate([(0, 1), (1, 2), (3, 0), (3, 2)], 1):
        events = train_here(**job, out=out)
        losses += [step.loss for step in named(events, "step")]
        saved = progress(out / f"checkpoint-{events[-1].global_step}")
        assert (events[-1].event, saved["step"], saved["rounds"]) == ("stopped", *expected)
        out = out.rename(tmp_path / f"run-{number}")
    losses += [step.loss for step in named(train_here(out=out), "step")]
    assert passes == list(range(14)), "no clip is lost or repeated"
    assert losses == [step.loss for step in named(unbroken[1], "step")]
    assert largest_difference(out, unbroken[0]) == 0


@pytest.mark.parametrize("phase", ["scan", "encode", "validate", "preview", "check"])
def test_a_stop_in_any_phase_is_honoured_and_resumable(job, unbroken, tmp_path, phase):
    out = tmp_path / "run"

    def stop_in_phase(event):
        if event.event == "phase" and event.phase == phase:
            (out / "stop").touch()

    settings = job | {
        "preview_every": 3,
        "preview_steps": 2,
        "cache": tmp_path / "cache" if phase == "encode" else None,
    }
    assert train_here(stop_in_phase, **settings, out=out)[-1].event == "stopped"
    assert train_here(out=out)[-1].event == "done"
    assert largest_difference(out, unbroken[0]) == 0
    history = json.loads((out / "checkpoint-6" / "state.json").read_text())["history"]
    assert [measured["step"] for measured in history["measurements"]] == [0, 3, 6]
    assert [preview["step"] for preview in history["previews"]] == [0, 3, 6]


def test_after_epoch_finishes_the_epoch(job, tmp_path):
    out = tmp_path / "run"
    events = train_here(stop_at(out, 1, "after_epoch\r\n"), **job, out=out)
    assert (events[-1].event, events[-1].global_step, events[-1].completed_epochs) == ("stopped", 3, 1)
    assert [event.epoch for event in named(events, "epoch_end")] == [1]


def test_time_bounds_what_is_at_risk_and_the_limit_ends_in_a_resumable_stop(
    job, unbroken, tmp_path, each_pass, monkeypatch
):
    from woodshed_trainer import watch

    clock = watch.now.__self__
    each_pass(lambda draw, loss: monkeypatch.setattr(clock, "_active", clock.now() + 240))
    out, saved = tmp_path / "run", []

    def note_saves(event):
        if event.event == "checkpoint":
            state = progress(out / f"checkpoint-{event.global_step}")
            saved.append(state["position"] + state["rounds"])

    ending = train_here(note_saves, **job, max_hours=0.5, out=out)[-1]
    assert (ending.event, ending.reason) == ("stopped", "the time limit was reached")
    assert saved == [2, 4, 6, 8], "two clips of four minutes are all that ten minutes hold"
    assert train_here(out=out)[-1].event == "done"
    assert largest_difference(out, unbroken[0]) == 0


@pytest.mark.parametrize("file", ["weights.safetensors", "state.json"])
def test_a_damaged_newest_checkpoint_is_passed_over_with_a_warning(stopped, unbroken, file):
    path = stopped / "checkpoint-4" / file
    content = bytearray(path.read_bytes())
    content[-3] ^= 1
    path.write_bytes(content)
    events = train_here(out=stopped)
    assert any("checkpoint-4 is damaged" in event.message for event in named(events, "warning"))
    assert named(events, "step")[0].global_step == 4
    assert largest_difference(stopped, unbroken[0]) == 0


def test_with_no_whole_checkpoint_a_resume_is_an_error_and_never_a_fresh_start(stopped):
    shutil.rmtree(stopped / "checkpoint-3")
    (stopped / "checkpoint-4" / "optimizer.safetensors").unlink()
    with pytest.raises(WoodshedError, match="no whole checkpoint"):
        train_here(out=stopped)
    shutil.rmtree(stopped / "checkpoint-4")
    with pytest.raises(WoodshedError, match="no whole checkpoint"):
        train_here(out=stopped)


def test_a_save_is_not_begun_without_room_and_the_last_one_stands(stopped, unbroken, monkeypatch):
    before = snapshot(stopped / "checkpoint-4")
    with monkeypatch.context() as patch, pytest.raises(WoodshedError, match="checkpoint-4 still stands"):
        patch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(100))
        train_here(out=stopped)
    assert snapshot(stopped / "checkpoint-4") == before
    train_here(out=stopped)
    assert largest_difference(stopped, unbroken[0]) == 0


def test_a_kill_while_one_checkpoint_replaces_another_loses_neither(stopped):
    (stopped / "checkpoint-4").rename(stopped / ".previous-checkpoint-4")
    (stopped / ".partial-123").mkdir()
    assert named(train_here(out=stopped), "step")[0].global_step == 5
    assert not list(stopped.glob(".p*"))


def test_changed_data_is_named_and_refused_unless_accepted(job, tmp_path):
    songs, out = shutil.copytree(job["data"], tmp_path / "songs"), tmp_path / "run"
    train_here(stop_at(out, 2), **job | {"data": songs}, out=out)
    write_tune(songs / "2.wav", 20)
    (songs / "3.caption.txt").write_text("something else")
    (songs / "4.wav").rename(songs / "four.wav")
    with pytest.raises(SettingsError, match=r"4.wav is gone, four.wav is new, 2.wav has changed and 1 more"):
        train_here(out=out)
    events = continue_into(out, tmp_path / "next", accept_changed_data=True)
    assert [step.global_step for step in named(events, "step")] == [3, 4, 5, 6]


def test_a_changed_base_model_is_named_and_refused(job, tmp_path):
    model = shutil.copytree(job["model"].parent, tmp_path / "models") / job["model"].name
    out = tmp_path / "run"
    train_here(stop_at(out, 1), **job | {"model": model}, out=out)
    content = bytearray((model / "model.safetensors").read_bytes())
    content[-2] ^= 1
    (model / "model.safetensors").write_bytes(content)
    with pytest.raises(SettingsError, match=r"base model .* differs"):
        train_here(out=out)


def test_changed_settings_go_to_a_new_folder_and_leave_the_old_as_it_was(stopped, tmp_path):
    before = snapshot(stopped)
    with pytest.raises(SettingsError, match="Changing lr makes a new run"):
        continuation(RunFolder(stopped), {"lr": 1e-5}, no_hub)
    with pytest.raises(SettingsError, match="rank can't change"):
        continuation(RunFolder(stopped), {"rank": 8, "out": tmp_path / "next"}, no_hub)
    events = continue_into(stopped, tmp_path / "next", lr=1e-5, schedule="constant", accumulate=2)
    assert [(step.global_step, step.lr) for step in named(events, "step")] == [(5, 1e-5), (6, 1e-5)]
    assert [event.global_step for event in named(events, "validation")] == [6], "earlier measurements carry over"
    assert snapshot(stopped) == before


def test_a_finished_run_is_extended_at_a_real_learning_rate(job, unbroken, tmp_path):
    with pytest.raises(SettingsError, match="already done 6 steps"):
        continue_into(unbroken[0], tmp_path / "same")
    steps = named(continue_into(unbroken[0], tmp_path / "longer", steps=8), "step")
    assert [(step.global_step, step.lr) for step in steps] == [(7, job["lr"]), (8, pytest.approx(job["lr"] / 2))]
    assert largest_difference(tmp_path / "longer", unbroken[0]) > 0
