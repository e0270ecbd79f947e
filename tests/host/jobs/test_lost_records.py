"""A job stays true and steerable while its records are deleted, spoilt or out of reach."""

import os
import shutil
import threading
from contextlib import contextmanager

import psutil
import pytest

import woodshed
from tests.host.scripted import LONG, eventually, everyone, first, linux, posix, steps, survivors

pytestmark = posix  # Windows lets nobody move or delete what is in use


@contextmanager
def no_descriptors():
    import resource

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@contextmanager
def moved_away(job):
    away = job.run.path.rename(job.run.path.with_name("away"))
    yield away
    away.rename(job.run.path)


def stops_whole(job):
    job.stop()
    result = job.wait(LONG)
    assert (result.state, result.checkpoint) == ("stopped", job.run.checkpoint(result.global_step))
    assert steps(job) == list(range(1, result.global_step + 1))


def test_a_folder_that_is_moved_away_and_back_is_not_taken_for_a_death(running):
    attached = woodshed.attach(running.run)
    with moved_away(running):
        assert attached.state == running.state == "running"
        with pytest.raises(TimeoutError):
            attached.wait(0.3)
    stops_whole(attached)


def test_a_job_that_ends_while_its_folder_is_away_records_how(start):
    job = start("emit('note'); wait_for(DATA / 'go'); emit('error', message='It broke.')")
    first(job, "note")
    data = job.run.read_settings().data
    with moved_away(job):
        (data / "go").touch()
        job.wait(LONG)
    assert (woodshed.status(job.run).state, woodshed.status(job.run).error) == ("failed", "It broke.")


@linux
def test_a_host_that_is_out_of_descriptors_says_so_or_says_what_it_last_knew(running):
    attached = woodshed.attach(running.run)
    assert woodshed.status(running.run).state == "running"  # which imports it, while that can still be done
    with no_descriptors():
        assert attached.state == running.state == "running"
        with pytest.raises(woodshed.WoodshedError, match="can't be read just now") as refusal:
            woodshed.status(running.run)
    assert not isinstance(refusal.value, woodshed.SettingsError)
    stops_whole(attached)


@linux
def test_a_reader_that_is_out_of_descriptors_loses_no_event(start):
    job = start("train(3)")
    job.wait(LONG)
    reading = job._poll()
    with no_descriptors():
        assert next(reading) is None
    assert [event.event for event in reading] == ["step", "step", "step", "done"]


@linux
def test_a_guard_that_is_out_of_descriptors_for_a_moment_keeps_its_job(running):
    guard = psutil.Process(running.status.guard_pid)
    limits = guard.rlimit(psutil.RLIMIT_NOFILE)
    guard.rlimit(psutil.RLIMIT_NOFILE, (0, limits[1]))
    later = running.status.global_step + 40  # longer than between two looks at its host
    first(running, "step", lambda event: event.global_step > later)
    guard.rlimit(psutil.RLIMIT_NOFILE, limits)
    stops_whole(running)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damage", "pause"),
    [
        ("status.json", os.unlink, {}),
        ("status.json", os.unlink, {"release": True}),
        ("status.json", lambda path: os.truncate(path, 20), {}),
        (".lock", os.unlink, {}),
        (".lock", os.unlink, None),
        ("events.jsonl", os.unlink, {}),
        ("events.jsonl", os.unlink, None),
    ],
)
def test_a_lost_record_changes_no_state_and_comes_back(running, stand_in, name, damage, pause):
    attached = woodshed.attach(running.run)
    if pause is not None:
        attached.pause(**pause)
    damage(running.run.path / name)
    true = "running" if pause is None else "paused"
    assert running.state == attached.state == woodshed.status(running.run).state == true
    eventually((running.run.path / name).exists)
    attached.resume()
    with pytest.raises(woodshed.SettingsError, match="already being trained"):
        woodshed.resume(running.run, python=stand_in)
    later = running.status.global_step + 2
    first(attached, "step", lambda event: event.global_step > later)
    stops_whole(attached)


def test_a_lost_record_changes_no_state_while_the_guards_news_is_still_in_the_pipe(running):
    held = threading.Event()
    let_go = threading.Event()

    def hold_the_reader():
        held.set()
        let_go.wait()

    with running._listening(hold_the_reader):
        held.wait()
        woodshed.attach(running.run).pause()
        running.run.status_file.unlink()
        state = running.state
        let_go.set()
    assert state == "paused"


@pytest.mark.slow
def test_readers_keep_their_place_in_an_events_file_that_was_emptied(running):
    running.pause()
    reading = (event.global_step for event in running.events() if event.event == "step")
    next(reading)
    os.truncate(running.run.events_file, 0)
    eventually(lambda: running.run.events_file.stat().st_size)
    paused_at = running.status.global_step
    running.resume()
    assert next(step for step in reading if step > paused_at + 1) == paused_at + 2


def test_a_deleted_stop_file_is_made_again(start):
    job = start("emit('note'); wait_for(DATA / 'go'); train()")
    first(job, "note")
    job.stop(after_epoch=True)
    job.run.stop_file.unlink()
    (job.run.read_settings().data / "go").touch()
    assert job.wait(LONG).state == "stopped"


def test_a_finished_run_without_its_status_is_still_done(start):
    job = start("train(2)")
    job.wait(LONG)
    job.run.status_file.unlink()
    os.utime(job.run.path, (0, 0))
    result = woodshed.attach(job.run).wait(LONG)
    assert (result.state, result.global_step, result.adapter) == ("done", 2, job.run.adapter)


def test_an_attached_job_whose_folder_stays_away_ends_with_its_processes(start):
    job = start("emit('note'); hang()")
    first(job, "note")
    processes = everyone(job)
    attached = woodshed.attach(job.run)
    shutil.rmtree(job.run.path)
    assert attached.wait(LONG).state == "interrupted"
    assert not survivors(processes)
