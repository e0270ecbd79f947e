"""A run folder that is moved or deleted while its job lives."""

import shutil

import psutil
import pytest

import woodshed
from tests.host.scripted import LONG, everyone, first, posix, survivors


@posix
def test_a_released_run_may_be_moved_and_resumed_there(running, stand_in):
    running.pause(release=True)
    guard, saved = psutil.Process(running.status.guard_pid), running.status.global_step
    moved = running.run.path.rename(running.run.path.with_name("moved"))
    assert first(woodshed.resume(moved, python=stand_in), "step").global_step == saved + 1
    assert (running.wait(LONG).state, survivors([guard])) == ("stopped", [])


@posix
def test_a_frozen_run_that_was_moved_asks_to_be_put_back_and_loses_nothing(running):
    running.pause()
    moved = running.run.path.rename(running.run.path.with_name("moved"))
    assert "move it back" in woodshed.status(moved).error
    for order in (woodshed.attach(moved).resume, woodshed.attach(moved).stop):
        with pytest.raises(woodshed.WoodshedError, match="move it back"):
            order()
    moved.rename(running.run.path)
    running.stop()
    result = running.wait(LONG)
    assert (result.state, result.checkpoint) == ("stopped", running.run.checkpoint(result.global_step))


@posix
@pytest.mark.parametrize("fate", ["deleted", "moved and forced"])
def test_a_frozen_run_whose_folder_is_gone_leaves_no_process(running, fate):
    running.pause()
    processes = everyone(running)
    if fate == "deleted":
        shutil.rmtree(running.run.path)
    else:
        woodshed.attach(running.run.path.rename(running.run.path.with_name("moved"))).stop(force=True)
    running.wait(LONG)
    assert not survivors(processes)


@posix
def test_a_job_whose_folder_is_deleted_can_still_be_stopped(start):
    job = start("emit('note'); hang()")
    first(job, "note")
    trainer = psutil.Process(job.pid)
    shutil.rmtree(job.run.path)
    job.stop()
    assert (job.wait(LONG).state, survivors([trainer])) == ("stopped", [])
