"""The same promises against the real trainer. Each launch costs seconds, so one run suffers many things in turn."""

import subprocess
import sys
import time

import psutil
import pytest

import woodshed
from tests.host.scripted import LONG, eventually, everyone, first, host_elsewhere, kill, steps, survivors
from tests.support import SCRIPT, train_here
from tests.trainer.conftest import flags, largest_difference, write_tune


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """Rests between steps leave time to act, and don't change the weights."""
    from woodshed_trainer.families.acestep.miniature import write_miniature

    (songs := tmp_path_factory.mktemp("real") / "Lieder für 歌").mkdir()
    for number in range(5):
        write_tune(songs / f"{number}.wav", number)
    sizes = {"steps": 30, "accumulate": 3, "rank": 4, "clip_seconds": 1, "holdout": 0, "preview_every": 0}
    model = write_miniature(songs.with_name("model"))
    return {"data": songs, "model": model, **sizes, "estimate": False, "device": "cpu", "training_intensity": 50}


@pytest.fixture(scope="module")
def unbroken(settings):
    train_here(**settings | {"training_intensity": 100}, out=(out := settings["data"].with_name("unbroken")))
    return out


def next_step(job):
    step = job.status.global_step
    return first(job, "step", lambda event: event.global_step > step).global_step


@pytest.mark.slow
def test_a_run_that_is_stopped_paused_orphaned_and_killed_ends_with_the_unbroken_weights(settings, unbroken, tmp_path):
    job = woodshed.start(**settings, out=tmp_path / "run", cache=(cache := tmp_path / "cache"))
    first(job, "phase", lambda event: event.phase == "encode" and event.done)
    job.pause(), job.stop(), job.stop()
    assert job.wait(LONG).state == "stopped"
    assert list(cache.rglob("*.safetensors")), "what was encoded stays cached"

    host, job = host_elsewhere(run=job.run.path)
    first(job, "step")
    job.pause()
    used = (trainer := psutil.Process(job.pid)).cpu_times()
    time.sleep(0.3)
    assert trainer.cpu_times() == used
    job.pause(release=True)
    assert (job.state, survivors([trainer])) == ("paused", [])
    job.resume()
    next_step(job)
    job.pause()
    processes = everyone(job)
    host.kill()
    result = job.wait(LONG)
    assert (result.state, result.checkpoint) == ("stopped", job.run.checkpoint(result.global_step))
    assert steps(job) == list(range(steps(job)[0], result.global_step + 1))
    assert not survivors(processes)

    host, job = host_elsewhere(run=(moved := job.run.path.rename(tmp_path / "moved")))
    first(job, "step")
    kill(psutil.Process(job.pid), host)
    assert job.wait(LONG).state == woodshed.status(moved).state == "interrupted"

    result = woodshed.resume(moved).wait(LONG)
    assert (result.state, result.adapter) == ("done", moved / "adapter")
    assert largest_difference(moved, unbroken) == 0


@pytest.mark.slow
def test_the_script_alone_is_seen_paused_and_adjusted_and_a_failed_save_loses_nothing(settings, tmp_path):
    run, endless = tmp_path / "run", settings | {"steps": 10_000}
    with psutil.Popen([sys.executable, SCRIPT, *flags(endless), "--out", run], stdout=subprocess.DEVNULL) as script:
        try:
            eventually((run / "status.json").exists)
            first(job := woodshed.attach(run), "step")
            job.pause()
            assert (woodshed.status(run).state, job.pid, job.status.guard_pid) == ("paused", script.pid, None)
            assert woodshed.resume(run).state == "running"
            adjusted = job.adjust(tmp_path / "new", lr=1e-5)
        finally:
            kill(script)
    try:
        before = job.wait(0)
        assert (before.state, before.global_step) == ("stopped", 2 * before.completed_epochs)
        step = first(adjusted, "step")
        assert step.global_step == before.global_step + 1
        assert step.lr <= 1e-5
        if sys.platform == "linux":
            psutil.Process(adjusted.pid).rlimit(psutil.RLIMIT_FSIZE, (20_000, 20_000))
            adjusted.stop()
            result = adjusted.wait(LONG)
            assert (result.state, result.checkpoint) == ("failed", adjusted.run.checkpoint(before.global_step))
            assert "could not be written" in result.error
    finally:
        adjusted.close()
