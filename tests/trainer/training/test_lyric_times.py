"""A run times the lyrics that its windows need, and keeps the times."""

import shutil

import pytest

from tests.support import train_here
from tests.trainer.conftest import largest_difference, named, stop_at
from tests.trainer.speech.listeners import Scripted, write_song
from woodshed_trainer.state.checkpoints import read_state

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def sung(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sung")
    write_song(folder / "songs" / "a.wav")
    values = {"steps": 2, "accumulate": 2, "holdout": 0, "clip_seconds": 20, "estimate": True}
    return job | values | {"data": folder / "songs", "cache": folder / "cache"}


def warnings(events):
    return " ".join(event.message for event in named(events, "warning"))


def test_a_resume_is_exact_with_no_speech_model_and_no_memory_of_it(sung, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        listener = Scripted().install(patch)
        events = train_here(**sung, out=tmp_path / "unbroken")
        train_here(stop_at(tmp_path / "run", 1), **sung, out=tmp_path / "run")
    assert listener.songs == 1
    assert any("each with the lines that are sung in it" in event.message for event in named(events, "note"))
    shutil.rmtree(sung["cache"] / "scans")
    assert "lyrics" not in warnings(events + train_here(out=tmp_path / "run"))
    assert largest_difference(tmp_path / "run", tmp_path / "unbroken") == 0


def test_with_no_speech_model_a_run_goes_on_and_one_that_turns_up_does_not_change_it(sung, tmp_path, monkeypatch):
    out = tmp_path / "run"
    said = warnings(train_here(stop_at(out, 1), **sung, out=out))
    assert "With no speech model, the lyrics of a.wav are not timed" in said
    assert "woodshed label" in said
    listener = Scripted().install(monkeypatch)
    assert train_here(out=out)[-1].event == "done"
    assert listener.songs == 0


@pytest.mark.parametrize("values", [{"estimate": False}, {"clip_seconds": 70}])
def test_nothing_is_timed_without_estimates_or_for_a_whole_song(sung, tmp_path, values):
    train_here(**sung | values | {"steps": 1, "accumulate": 1}, out=tmp_path / "run")
    assert read_state(tmp_path / "run" / "checkpoint-1").timings == {}
