import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import woodshed
from tests.host.scripted import LONG, WINDOWS, eventually, everyone, first, names, noted, posix, steps, survivors
from woodshed.guard.tree import frozen


def test_a_pause_freezes_every_descendant_and_a_resume_wakes_them(start):
    job = start("""
        beat = f"import time\\nwhile True: open({ascii(str(DATA / 'beats'))}, 'a').write('.'); time.sleep(0.002)"
        spawn(beat, **({} if os.name == 'nt' else {'start_new_session': True}))
        wait_for(DATA / 'beats')
        train()
    """)
    first(job, "step")
    beats = job.run.read_settings().data / "beats"
    tree = [] if WINDOWS else everyone(job)[1:]  # Wine gives the asker's CPU time for any process
    job.pause(), job.pause()
    assert job.state == woodshed.status(job.run.path).state == "paused"
    before = beats.stat().st_size, [process.cpu_times() for process in tree]
    time.sleep(0.3)
    assert (beats.stat().st_size, [process.cpu_times() for process in tree]) == before
    step = job.status.global_step
    job.resume()
    assert job.state == "running"
    first(job, "step", lambda event: event.global_step > step + 5)
    eventually(lambda: beats.stat().st_size > before[0])


@pytest.mark.slow
@posix
def test_a_child_forked_at_the_instant_of_a_pause_freezes_too(start):
    job = start("""
        spawn('''
        import os, signal, time
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while True:
            if not os.fork():
                os.setsid(); time.sleep(0.03); os._exit(0)
            time.sleep(0.002)
        ''', start_new_session=True)
        hang()
    """)
    forker, most = noted(job), 0
    eventually(forker.children)
    for _ in range(25):
        job.pause()
        tree = survivors(everyone(job)[1:])
        assert all(map(frozen, tree))
        most = max(most, len(tree))
        job.resume()
    assert most > 2
    job.stop(force=True)


def test_a_stop_wakes_a_paused_job_and_it_stays_awake(start):
    job = start("emit('note'); wait_for(DATA / 'go'); train()")
    first(job, "note")
    job.pause(), job.stop(), job.pause(), job.pause(release=True)
    assert job.state == "stopping"
    (job.run.read_settings().data / "go").touch()
    result = job.wait(LONG)
    assert (result.state, result.rung, result.checkpoint) == ("stopped", "request", job.run.checkpoint(1))


@pytest.mark.slow
def test_paused_time_counts_toward_no_deadline(start):
    job = start("train(until='finish')", silence_warning=5, silence_limit=5)
    first(job, "step")
    job.pause()
    time.sleep(5.5)
    (job.run.read_settings().data / "finish").touch()
    job.resume()
    assert job.wait(LONG).state == "done"
    assert "warning" not in names(job)


def test_a_release_gives_the_memory_back_and_carries_on_as_the_same_job(running):
    trainer = psutil.Process(running.pid)
    running.pause(), running.pause(release=True)
    status = woodshed.status(running.run.path)
    assert (status.state, status.released, survivors([trainer])) == ("paused", True, [])
    assert running.run.checkpoint(status.global_step).is_dir()
    with pytest.raises(TimeoutError):
        running.wait(0.1)
    running.resume()
    assert running.pid != trainer.pid
    first(running, "step", lambda event: event.global_step > status.global_step)
    (running.run.read_settings().data / "finish").touch()
    result = running.wait(LONG)
    assert result.state == "done"
    assert steps(running) == list(range(1, result.global_step + 1))
    assert "stopped" not in names(running)


def test_a_stop_ends_a_released_job_as_stopped(running):
    running.pause(release=True)
    running.stop()
    result = running.wait(LONG)
    assert (result.state, result.checkpoint) == ("stopped", running.run.checkpoint(result.global_step))
    assert names(running).count("stopped") == 1


def test_a_refusal_after_a_release_fails_the_job_and_leaves_the_run_stopped(start):
    job = start("emit('error', message='A song has changed.', refused=True) if (RUN / 'again').exists() else train()")
    first(job, "step")
    job.pause(release=True)
    (job.run.path / "again").touch()
    job.resume()
    result = job.wait(LONG)
    assert (result.state, result.refused, job.state) == ("failed", False, "stopped")
    assert result.error.startswith("A song has changed. Once that is mended, run: woodshed.resume(")
    assert result.checkpoint.is_dir()


def test_a_trainer_that_follows_a_release_is_told_how_long_the_job_has_run(start):
    job = start("emit('note', message=os.environ['WOODSHED_JOB_SECONDS']); train()")
    first(job, "step", lambda event: event.global_step == 20)
    job.pause(release=True)
    job.resume()
    assert first(job, "note").message == "0.0"
    assert first(job, "note", lambda event: event.message[0].isdecimal() and float(event.message) > 0.1)


@pytest.mark.slow
def test_a_release_spares_a_save_that_outlasts_the_grace(start):
    script = """
    emit('note'); wait_for(RUN / 'stop')
    emit('phase', phase='save'); time.sleep(4.5)
    emit('stopped', global_step=7, checkpoint=save(7))
    """
    job = start(script, grace=4)
    first(job, "note")
    job.pause(release=True)
    assert job.run.checkpoint(7).is_dir()


def test_a_release_that_is_ignored_still_gives_the_memory_back(start):
    job = start("emit('note'); hang()", grace=0.2)
    first(job, "note")
    trainer = psutil.Process(job.pid)
    job.pause(release=True)
    assert (job.state, survivors([trainer])) == ("paused", [])
    assert "did not save in time" in first(job, "warning").message


def test_adjust_finishes_the_epoch_and_continues_in_a_new_folder(running):
    adjusted = running.adjust(running.run.path.with_name("slower"), lr=0.125)
    before = running.wait(0)
    assert (before.state, before.global_step % 5) == ("stopped", 0)
    step = first(adjusted, "step")
    assert (step.global_step, step.loss) == (before.global_step + 1, 0.125)
    assert adjusted.run.read_settings().resume_from == running.run.path
    assert running.run.read_settings().lr != 0.125


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "changes"), [("new", {"lr": -1}), ("new", {"rank": 2}), ("new", {"steps": 1}), ("songs", {}), ("run", {})]
)
def test_a_mistaken_adjustment_leaves_the_job_running(running, name, changes):
    with pytest.raises(woodshed.SettingsError):
        running.adjust(running.run.path.with_name(name), **changes)
    assert running.state == "running"


def test_an_adjustment_to_a_length_that_the_epoch_passed_says_so(start):
    job = start("emit('note'); wait_for(RUN / 'stop'); train()")
    with pytest.raises(woodshed.SettingsError, match="had done 5 steps"):
        job.adjust(new := job.run.path.with_name("new"), steps=3)
    assert (job.wait(0).checkpoint, new.exists()) == (job.run.checkpoint(5), False)


def test_a_stop_calls_off_an_adjustment(start):
    job = start("train(per_epoch=10**6)")
    with ThreadPoolExecutor() as pool:
        adjusting = pool.submit(job.adjust, new := job.run.path.with_name("new"), lr=0.125)
        eventually(lambda: job.state == "stopping")
        job.stop()
        with pytest.raises(woodshed.WoodshedError, match="not changed"):
            adjusting.result(LONG)
    assert not new.exists()
