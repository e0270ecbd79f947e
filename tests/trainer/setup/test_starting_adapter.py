"""A run that starts from an adapter is judged by what it adds, on songs that neither has trained on."""

import json
import shutil

import pytest

from tests.support import train_here
from tests.trainer.conftest import continue_into, named, stop_at, write_tune
from woodshed_trainer.modeling import int8_kernels, rates
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch


def report_of(run):
    return json.loads((run / "report.json").read_text())


@pytest.fixture
def again(job, unbroken):
    """One step too small to change anything, from the unbroken run's adapter."""
    return job | {"init_adapter": unbroken[0] / "adapter", "steps": 1, "lr": 1e-9, "accumulate": 1}


def test_the_starting_adapters_gain_is_not_this_runs(again, unbroken, tmp_path):
    events = train_here(**again, out=tmp_path / "run")
    earlier, report = report_of(unbroken[0]), report_of(tmp_path / "run")
    assert (report["verdict"], report["from_adapter"]) == ("no_effect", True)
    assert report["base_loss"] == pytest.approx(earlier["last_loss"], rel=1e-5) != earlier["base_loss"]
    assert "same as the starting adapter's" in report["message"]
    assert all(event.from_adapter for event in named(events, "validation")) and not named(events, "warning")


@pytest.mark.slow
def test_what_the_adapter_or_its_own_forerunner_trained_on_is_not_held_out(again, unbroken, tmp_path):
    (unseen,) = report_of(unbroken[0])["held_out_by_item"]
    songs = shutil.copytree(again["data"], tmp_path / "songs", ignore=shutil.ignore_patterns("[0-2].*"))
    assert (songs / unseen).exists() or shutil.copy(again["data"] / unseen, songs)
    write_tune(songs / "new.wav", 99)
    second = again | {"data": songs, "holdout": 3, "seed": 1}
    assert commands.plan(second, Watch()).held_out == 2
    train_here(**second, out=tmp_path / "second")
    assert report_of(tmp_path / "second")["held_out_by_item"].keys() == {unseen, "new.wav"}
    file = tmp_path / "second" / "best" / "adapter_model.safetensors"
    train_here(**again | {"init_adapter": file, "holdout": 3, "seed": 2}, out=tmp_path / "third")
    assert report_of(tmp_path / "third")["held_out_by_item"].keys() == {unseen}


def test_with_no_new_song_nothing_is_held_out_and_that_is_said(again, unbroken, tmp_path):
    ignore = shutil.ignore_patterns(*report_of(unbroken[0])["held_out_by_item"])
    songs = shutil.copytree(again["data"], tmp_path / "songs", ignore=ignore)
    events = train_here(**again | {"data": songs}, out=tmp_path / "run")
    assert events[-1].verdict == "unmeasured"
    assert any("a verdict needs new ones" in event.message for event in named(events, "warning"))


@pytest.mark.slow
def test_an_adapter_of_unknown_origin_is_warned_of_and_need_not_outlive_the_start(again, tmp_path):
    start = shutil.copytree(again["init_adapter"], tmp_path / "downloaded")
    first = tmp_path / "first"
    events = train_here(stop_at(first, 1), **again | {"init_adapter": start, "steps": 2}, out=first)
    assert any("what it trained on is unknown" in event.message for event in named(events, "warning"))
    shutil.rmtree(start)
    assert continue_into(first, tmp_path / "next", seed=7)[-1].verdict == "no_effect"


@pytest.mark.skipif(not int8_kernels.available(), reason="this build of torch has no int8 kernels")
def test_in_int8_the_closing_check_keeps_the_starting_adapter_as_its_baseline(again, unbroken, tmp_path, monkeypatch):
    monkeypatch.setattr(rates, "speedups", lambda: rates.Speedups(0.1, 2.1))
    train_here(**again, precision="int8", out=tmp_path / "run")
    report = report_of(tmp_path / "run")
    assert report["precision"] == "int8"
    assert report["base_loss"] == pytest.approx(report_of(unbroken[0])["last_loss"], rel=1e-5)
    assert (report["verdict"], report["file_agrees"]) == ("no_effect", True)
