"""Stops, at any moment, and the resumes that follow them."""

import json
import shutil

import pytest
import torch

from tests.support import no_hub, train_here
from tests.trainer.conftest import largest_difference, named, progress, stop_at, write_tune
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import continuation
from woodshed_trainer.families.acestep.trainee import AceStep
from woodshed_trainer.runtime import watch


@pytest.mark.slow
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
        assert (events[-1].event, saved["step"], saved["passes"]) == ("stopped", *expected)
        out = out.rename(tmp_path / f"run-{number}")
    losses += [step.loss for step in named(train_here(out=out), "step")]
    assert passes == list(range(14)), "no clip is lost or repeated"
    assert losses == [step.loss for step in named(unbroken[1], "step")]
    assert largest_difference(out, unbroken[0]) == 0


@pytest.mark.slow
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
    events = train_here(stop_in_phase, **settings, out=out)
    assert events[-1].event == "stopped"
    assert all(event.done < event.total for event in named(events, "phase") if event.phase == phase), "it ran on"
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


@pytest.mark.slow
def test_time_bounds_what_is_at_risk_and_the_limit_ends_in_a_resumable_stop(
    job, unbroken, tmp_path, each_pass, monkeypatch
):
    clock = watch.now.__self__
    each_pass(lambda draw, loss: monkeypatch.setattr(clock, "_active", clock.now() + 240))
    out, saved = tmp_path / "run", []

    def note_saves(event):
        if event.event == "checkpoint":
            state = progress(out / f"checkpoint-{event.global_step}")
            saved.append(state["position"] + state["passes"])

    ending = train_here(note_saves, **job, max_hours=0.5, out=out)[-1]
    assert (ending.event, ending.reason) == ("stopped", "the time limit was reached")
    assert saved == [2, 4, 6, 8], "two clips of four minutes are all that ten minutes hold"
    assert train_here(out=out)[-1].event == "done"
    assert largest_difference(out, unbroken[0]) == 0


def test_a_stop_within_a_long_pass_never_costs_the_passes_before_it(job, unbroken, tmp_path, monkeypatch):
    family, out = AceStep, tmp_path / "run"
    real = family.losses

    def losses(self, draws):
        if draws[0].timestep is None and draws[0].position == 4:
            (out / "stop").write_text("now")
            self.watch.check()
        return real(self, draws)

    monkeypatch.setattr(family, "losses", losses)
    train_here(**job, out=out)
    assert progress(out / "checkpoint-1")["passes"] == 2


def test_the_time_limit_counts_what_the_job_spent_before_a_release(job, tmp_path, monkeypatch):
    monkeypatch.setenv("WOODSHED_JOB_SECONDS", "3600")
    assert train_here(**job, max_hours=1, out=tmp_path / "run")[-1].reason == "the time limit was reached"


@pytest.mark.slow
def test_after_short_songs_a_stop_is_still_given_time_for_a_long_one(job, tmp_path, each_pass, monkeypatch):
    songs, clock, took = shutil.copytree(job["data"], tmp_path / "songs"), watch.now.__self__, []
    write_tune(songs / "5.wav", 5, seconds=12)

    def take_time(draw, loss):
        took.append((100 * draw.item.seconds, paces[-1]))
        monkeypatch.setattr(clock, "_active", clock.now() + took[-1][0])

    each_pass(take_time)
    paces, settings = [], job | {"data": songs, "clip_seconds": 12, "holdout": 0, "steps": 3}
    train_here(lambda e: e.event == "pace" and paces.append(e.clip_seconds), **settings, out=tmp_path / "run")
    assert took[0][0] < max(took)[0] == 1200
    assert all(seconds <= announced < 2000 for seconds, announced in took[1:])


@pytest.mark.slow
def test_songs_and_model_that_moved_along_with_the_run_are_found(job, unbroken, tmp_path):
    songs = shutil.copytree(job["data"], (project := tmp_path / "project") / "songs")
    model = shutil.copytree(job["model"].parent, project / "models") / job["model"].name
    train_here(stop_at(project / "run", 2), **job | {"data": songs, "model": model}, out=project / "run")
    run = RunFolder(project.rename(tmp_path / "moved") / "run")
    assert continuation(run, {}, no_hub).data == tmp_path / "moved" / "songs"
    assert named(train_here(out=run.path), "step")[0].global_step == 3
    assert largest_difference(run.path, unbroken[0]) == 0
    (tmp_path / "moved" / "songs").rename(tmp_path / "elsewhere")
    with pytest.raises(SettingsError, match="give its new place with data"):
        continuation(run, {}, no_hub)


@pytest.mark.slow
def test_another_number_of_threads_is_warned_of(stopped):
    torch.set_num_threads((before := torch.get_num_threads()) + 1)
    try:
        (warning,) = named(train_here(out=stopped), "warning")
    finally:
        torch.set_num_threads(before)
    assert f"used {before} CPU threads and now has {before + 1}" in warning.message
