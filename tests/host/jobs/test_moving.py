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
    assert woodshed.status(moved).state == "stopped"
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
    assert running.state == "paused"
    with pytest.raises(woodshed.WoodshedError, match="put it back"):
        running.resume()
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
@pytest.mark.parametrize("remove", [shutil.rmtree, lambda path: path.rename(path.with_name("moved"))])
def test_a_job_whose_folder_is_gone_can_still_be_stopped(start, remove):
    job = start("emit('note'); hang()")
    first(job, "note")
    trainer = psutil.Process(job.pid)
    remove(job.run.path)
    job.stop()
    assert (job.wait(LONG).state, survivors([trainer])) == ("stopped", [])


@posix
def test_a_forced_stop_of_a_moved_run_does_not_wait_for_the_grace(start):
    job = start("ignore_terminate(); emit('note'); hang()", grace=10 * LONG)
    first(job, "note")
    woodshed.attach(job.run.path.rename(job.run.path.with_name("moved"))).stop(force=True)
    assert job.wait(LONG).state == "stopped"


@posix
@pytest.mark.parametrize("paused", [False, True])
def test_a_moved_job_never_writes_into_a_folder_that_takes_its_place(running, paused):
    if paused:
        running.pause()
    processes = everyone(running)
    running.run.path.rename(running.run.path.with_name("moved"))
    (other := running.run.path.with_name("other")).mkdir()
    other.rename(running.run.path)
    result = running.wait(LONG)
    assert (result.state, survivors(processes), list(running.run.path.iterdir())) == ("failed", [], [])
    assert "another folder has taken the place" in result.error
