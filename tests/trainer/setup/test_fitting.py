"""Sung songs train whole where memory and the hours allow, and a run keeps that choice."""

import dataclasses
import json

import pytest

from benchmarks.loopback_hub import files_in
from tests.hub import serving
from tests.support import train_here
from tests.trainer.conftest import largest_difference, named, stop_at, write_tune
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.settings import songs as song_settings
from woodshed_trainer.families.acestep.estimates import AceStepCosts
from woodshed_trainer.families.costs import Speeds
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.hardware import Hardware
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.setup import budget, fitting

GIB = budget.GIB


@pytest.fixture
def sung(job, tmp_path, monkeypatch):
    """Sung songs of 3 and 6 s under a usual window of 1 s, on a machine where a second of sound takes a GiB."""
    real = AceStepCosts.needs

    def needs(self):
        longest = max(min(i.seconds, self.settings.window_seconds(sung=i.sung)) for i in self.items)
        return dataclasses.replace(real(self), scratch=int(longest * GIB))

    monkeypatch.setattr(song_settings, "WINDOW_SECONDS", 1)
    monkeypatch.setattr(AceStepCosts, "needs", needs)
    monkeypatch.setattr(AceStepCosts, "time_slice", lambda self, cache: Speeds(0.5, 0.5, 0, 0))
    (songs := tmp_path / "songs").mkdir()
    for seconds in (3, 6):
        write_tune(songs / f"{seconds}.wav", seconds, seconds)
        (songs / f"{seconds}.lyrics.txt").write_text("la la")
    return job | {"data": songs, "clip_seconds": None, "holdout": 0, "steps": 2}


@pytest.mark.parametrize(
    ("values", "seconds", "whole"),
    [
        ({"memory": 8}, 6, 2),
        ({"memory": 5}, 3, 1),
        ({"memory": 2}, 0, 0),
        ({"memory": 8, "steps": None, "hours": 1}, 6, 2),
        ({"memory": 8, "steps": None, "hours": 4 * 2 * fitting.FEWEST_STEPS / 3600}, 3, 1),
        ({"memory": 8, "steps": None, "hours": 0.01}, 0, 0),
        ({"memory": 8, "clip_seconds": 4}, None, 1),
    ],
)
def test_a_plan_has_as_many_songs_whole_as_fit(sung, values, seconds, whole):
    plan = commands.plan(sung | values, watch := Watch())
    assert plan.fitted.get("sung_clip_seconds") == seconds
    assert plan.clips.startswith(f"{whole} of 2 sung songs will train whole")
    assert any("will be cut" in warning for warning in watch.warnings) == (whole < 2)


@pytest.mark.slow
def test_a_run_keeps_its_choice_on_a_machine_with_other_free_memory(sung, tmp_path, monkeypatch):
    def free(gib):
        monkeypatch.setattr(Hardware, "free_memory", lambda self: gib * GIB)

    free(5)
    events = train_here(**sung, out=tmp_path / "unbroken")
    assert any("within 5.0 GiB of memory, clips are shorter" in note.message for note in named(events, "note"))
    train_here(stop_at(tmp_path / "run", 1), **sung, out=tmp_path / "run")
    state = json.loads((tmp_path / "run" / "checkpoint-1" / "state.json").read_text())
    assert state["fitted"] == commands.plan(sung, Watch()).fitted == {"sung_clip_seconds": 3}
    free(2)
    with pytest.raises(SettingsError, match="it would fit with sung_clip_seconds=1"):
        train_here(out=tmp_path / "run")
    free(64)
    train_here(out=tmp_path / "run")
    assert largest_difference(tmp_path / "run", tmp_path / "unbroken") == 0


def test_songs_that_no_longer_fit_after_the_download_are_shortened(sung, tmp_path, monkeypatch):
    def take_memory(path):
        if path.endswith(".safetensors"):
            monkeypatch.setattr(Hardware, "free_memory", lambda self: 5 * GIB)

    monkeypatch.setattr(Hardware, "free_memory", lambda self: 8 * GIB)
    with serving({"someone/ace-step": files_in(sung["model"].parent)}, tmp_path) as hub:
        hub.midway = take_memory
        job = sung | {"model": "someone/ace-step", "steps": 1}
        plan = commands.plan(job, Watch())
        assert plan.fitted["sung_clip_seconds"] == 6
        assert "(the hub cache)" in plan.sources and "this small" in plan.precision_because
        train_here(**job, out=tmp_path / "run")
    state = json.loads((tmp_path / "run" / "checkpoint-1" / "state.json").read_text())
    assert state["fitted"]["sung_clip_seconds"] == 3
