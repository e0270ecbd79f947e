import os

import psutil
import pytest

import woodshed
from tests.host.scripted import LONG, eventually, first, linux, names, noted, posix, steps, survivors
from woodshed.jobs import guard_connection
from woodshed.jobs.overview import describe


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("raise ValueError('a wröng nöte')", ["exit code 1", "ValueError: a wröng nöte"]),
        ("import torch_that_is_absent", ["could not import", "torch_that_is_absent"]),
        pytest.param("print('last words'); os.kill(os.getpid(), 9)", ["out of memory", "last words"], marks=posix),
        pytest.param("os.kill(os.getpid(), signal.SIGSEGV)", ["crashed (SIGSEGV)"], marks=posix),
        ("emit('step')", ["without saying that it was done"]),
        ("emit('done', adapter=str(RUN / 'adapter'))", ["adapter is missing or empty"]),
        ("(RUN / 'adapter').mkdir(); (RUN / 'adapter' / 'a').touch(); emit('done')", ["missing or empty"]),
        ("emit('done', adapter=save(1), report='report.html')", ["report.html is missing"]),
        ("deliver(); sys.exit(5)", ["exit code 5"]),
        ("deliver(); emit('error', message='Not after all.')", ["Not after all."]),
    ],
)
def test_a_bad_end_fails_the_job_with_its_cause_in_words(start, script, words):
    job = start(script)
    result = job.wait(LONG)
    assert (result.state, result.adapter, result.exit_code) == ("failed", None, 1)
    assert all(word in result.error for word in words), result.error
    assert [name for name in names(job) if name != "step"] == ["error"]
    assert woodshed.status(job.run.path).error == woodshed.attach(job.run.path).wait().error == result.error


def test_a_killed_trainer_is_never_shown_as_running(running):
    (trainer := psutil.Process(running.pid)).kill()
    eventually(lambda: not survivors([trainer]))
    assert running.state in ("failed", "stopping")  # the second only if a crowded machine holds the guard up
    assert running.wait(LONG).state == "failed"


@pytest.mark.slow
def test_an_error_event_is_passed_on_only_when_the_tree_is_reaped(start):
    job = start("spawn(); wait_for(DATA / 'go'); emit('error', message='Bad.'); hang()", grace=10 * LONG)
    processes = [psutil.Process(job.pid), noted(job)]
    (job.run.read_settings().data / "go").touch()
    assert first(job, "error").message == "Bad."
    assert (job.state, survivors(processes)) == ("failed", [])


def test_a_trainer_that_is_done_but_never_exits_is_ended_and_still_done(start):
    assert start("deliver(); hang()", grace=0.2).wait(LONG).state == "done"


def test_a_grandchild_that_holds_the_pipe_neither_delays_wait_nor_survives(start):
    job = start("spawn(); wait_for(DATA / 'go'); deliver()")
    child = noted(job)
    (job.run.read_settings().data / "go").touch()
    assert (job.wait(LONG).state, survivors([child])) == ("done", [])


@linux
def test_a_daemon_that_left_both_group_and_parent_is_paused_and_reaped(start):
    job = start("""
        if not (middle := os.fork()):
            spawn(start_new_session=True); os._exit(0)
        os.waitpid(middle, 0); train()
    """)
    daemon = noted(job)
    first(job, "step")
    job.pause()
    assert daemon.status() == psutil.STATUS_STOPPED
    job.close()
    assert not daemon.is_running()


def test_silence_is_a_warning_and_no_failure(start):
    job = start("wait_for(DATA / 'go'); deliver()", silence_warning=0.2)
    assert "no sign of life" in first(job, "warning").message
    (job.run.read_settings().data / "go").touch()
    assert job.wait(LONG).state == "done"


def test_silence_past_the_callers_limit_is_a_failure(start):
    result = start("hang()", silence_limit=0.3).wait(LONG)
    assert result.state == "failed"
    assert "no sign of life for 0.3 s" in result.error


@linux
def test_the_host_learns_the_cause_even_when_the_guard_can_write_nothing(start):
    job = start("wait_for(DATA / 'go'); emit('step', global_step=1); emit('error', message='The disk is full.')")
    psutil.Process(job.status.guard_pid).rlimit(psutil.RLIMIT_FSIZE, (0, 0))
    (job.run.read_settings().data / "go").touch()
    result = job.wait(LONG)
    assert (result.state, result.error, steps(job)) == ("failed", "The disk is full.", [1])
    assert os.path.getsize(job.run.events_file) == 0
    assert woodshed.status(job.run.path).state == "interrupted"


@pytest.mark.parametrize(
    ("fields", "offered"),
    [
        ("message='In any words.', cause='no_checkpoint'", False),
        ("message='It has no whole checkpoint to resume from.'", False),  # as format 1 says it
        ("message='The song has no whole checkpoint.wav is gone.', cause=None", True),
    ],
)
def test_a_checkpoint_that_the_trainer_found_damaged_is_not_offered(start, fields, offered):
    job = start(f"save(3); emit('error', {fields})")
    assert bool(job.wait(LONG).checkpoint) is bool(describe(job.run.path).checkpoint) is offered


@pytest.mark.slow
def test_a_guard_on_a_slow_disk_still_reads_the_last_events(start, monkeypatch):
    slow = "import os, time; os.replace = lambda *paths, real=os.replace, **at: (time.sleep(1.1), real(*paths, **at)); "
    argv = [slow + word if word.startswith("import sys") else word for word in guard_connection.guard_argv()]
    monkeypatch.setattr(guard_connection, "guard_argv", lambda: argv)
    job = start("train(30)")
    assert (job.wait(LONG).state, steps(job)) == ("done", list(range(1, 31)))
