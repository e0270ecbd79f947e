"""Saves, and what kills, full disks and damage do to them."""

import os
import shutil
import subprocess
import sys
from collections import namedtuple

import pytest

from tests.host.scripted import posix
from tests.support import ROOT, contents, train_here
from tests.trainer.conftest import largest_difference, named
from woodshed_schemas.errors import NoCheckpointError, SettingsError, WoodshedError
from woodshed_schemas.events import Checkpoint
from woodshed_schemas.runs.folder import RunFolder


@pytest.mark.slow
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
    with pytest.raises(NoCheckpointError, match="no whole checkpoint"):
        train_here(out=stopped)
    shutil.rmtree(stopped / "checkpoint-4")
    with pytest.raises(NoCheckpointError, match="no whole checkpoint"):
        train_here(out=stopped)


@pytest.mark.slow
def test_a_save_is_not_begun_without_room_and_the_last_one_stands(stopped, unbroken, monkeypatch):
    def fill_the_disk(event):
        if event.event == "step":
            patch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(100))

    before = contents(stopped / "checkpoint-4")
    with monkeypatch.context() as patch:
        with pytest.raises(WoodshedError, match=r"has 100 bytes free.*checkpoint-4 still stands"):
            train_here(fill_the_disk, out=stopped)
        with pytest.raises(SettingsError, match="A checkpoint takes"):  # before it trains for nothing
            train_here(out=stopped)
    assert contents(stopped / "checkpoint-4") == before
    train_here(out=stopped)
    assert largest_difference(stopped, unbroken[0]) == 0


@pytest.mark.slow
def test_a_kill_while_one_checkpoint_replaces_another_loses_neither(stopped):
    (stopped / "checkpoint-4").rename(stopped / ".previous-checkpoint-4")
    (stopped / ".partial-123").mkdir()
    assert named(train_here(out=stopped), "step")[0].global_step == 5
    assert not list(stopped.glob(".p*"))


@pytest.mark.slow
@posix
def test_a_kill_in_the_middle_of_a_save_leaves_the_previous_checkpoint(stopped, unbroken):
    program = """
import os, sys
from tests.support import train_here
from woodshed_trainer.optim import optimizers
optimizers.save = lambda *arguments: os.kill(os.getpid(), 9)  # after the weights, before the rest
train_here(out=sys.argv[1])
"""
    before = contents(stopped / "checkpoint-4")
    assert subprocess.run([sys.executable, "-c", program, stopped], cwd=ROOT).returncode == -9
    assert list(stopped.glob(".partial-*/weights.safetensors"))
    assert (RunFolder(stopped).checkpoints()[-1].name, contents(stopped / "checkpoint-4")) == ("checkpoint-4", before)
    assert named(train_here(out=stopped), "step")[0].global_step == 5
    assert largest_difference(stopped, unbroken[0]) == 0


@pytest.mark.slow
@posix
def test_a_checkpoint_is_on_the_disk_before_it_is_named_and_before_an_older_one_goes(stopped, monkeypatch):
    synced, seen = [], []

    def fsync(descriptor):
        synced.append((os.fstat(descriptor).st_ino, {path.name for path in RunFolder(stopped).checkpoints()}))

    def on_event(event):
        if event.event == "checkpoint" and event.global_step == 5:
            new = stopped / "checkpoint-5"
            seen.extend((path.stat().st_ino, {"checkpoint-3", "checkpoint-4"}) for path in (new, *new.iterdir()))
            seen.append((stopped.stat().st_ino, {"checkpoint-3", "checkpoint-4", "checkpoint-5"}))

    monkeypatch.setattr(os, "fsync", fsync)
    train_here(on_event, out=stopped)
    assert len(seen) > 4
    assert [wanted for wanted in seen if wanted not in synced] == []


def test_a_copy_without_its_hidden_files_is_no_fresh_start_either(stopped):
    (stopped / "events.jsonl").write_text(Checkpoint(global_step=4).as_json() + "\n")
    (stopped / ".saved").unlink()
    for checkpoint in RunFolder(stopped).checkpoints():
        shutil.rmtree(checkpoint)
    with pytest.raises(NoCheckpointError, match="no whole checkpoint"):
        train_here(out=stopped)


@pytest.mark.slow
def test_a_failure_keeps_the_steps_before_it(job, unbroken, tmp_path):
    out, cache = tmp_path / "run", tmp_path / "cache"
    with pytest.raises(WoodshedError, match="cache was cleared"):
        train_here(
            lambda e: e.event == "step" and e.global_step == 4 and shutil.rmtree(cache), **job, cache=cache, out=out
        )
    assert named(train_here(out=out), "step")[0].global_step == 5
    assert largest_difference(out, unbroken[0]) == 0
