"""The host, the guard and the trainer, killed in every combination."""

import json
import shutil
import subprocess
import sys

import psutil
import pytest

import woodshed
from tests.host.scripted import (
    LONG,
    WINDOWS,
    eventually,
    everyone,
    first,
    host_elsewhere,
    kill,
    names,
    posix,
    steps,
    survivors,
)


@pytest.fixture
def hosted(play):
    """A job that has made a step under a host in another process."""

    def start(script="spawn(); train(until='finish')", **more):
        host, job = host_elsewhere(**play(script, **more))
        first(job, "step")
        return host, job

    return start


@pytest.mark.slow
@pytest.mark.parametrize("pause", [None, {}, {"release": True}])
def test_when_the_host_is_killed_the_trainer_saves_and_nothing_is_left(hosted, pause):
    host, job = hosted()
    processes = everyone(job)
    if pause is not None:
        job.pause(**pause)
    host.kill()
    result = job.wait(LONG)
    assert (result.state, result.checkpoint) == ("stopped", job.run.checkpoint(steps(job)[-1]))
    assert not survivors(processes)


@pytest.mark.slow
def test_a_detached_job_outlives_its_host_and_is_found_again(hosted):
    host, job = hosted(detach=True)
    job.pause()
    host.kill(), host.wait()
    with woodshed.attach(job.run.path) as found, pytest.raises(TimeoutError):
        found.wait(0.6)
    assert (found.state, found.pid) == ("paused", job.pid)
    (job.run.read_settings().data / "finish").touch()
    result = woodshed.resume(job.run.path).wait(LONG)
    assert (result.state, result.adapter) == ("done", job.run.adapter)
    assert steps(found) == list(range(1, result.global_step + 1))
    assert woodshed.attach(job.run.path).wait(0) == result


@pytest.mark.slow
@pytest.mark.parametrize("order", ["host trainer", "trainer host", "host guard trainer", "trainer guard host"])
def test_when_host_and_trainer_are_both_killed_the_run_is_interrupted_and_resumes(hosted, stand_in, order):
    host, job = hosted("save(4); train(until='finish')")
    status, processes = job.status, everyone(job)
    cast = {"host": host, "guard": psutil.Process(status.guard_pid), "trainer": psutil.Process(status.pid)}
    kill(*(cast[name] for name in order.split()))
    eventually(lambda: not survivors(cast[name] for name in order.split()))
    assert woodshed.status(job.run.path).state == "interrupted"
    result = job.wait(LONG)
    assert (result.state, result.checkpoint, names(job)[-1]) == ("interrupted", job.run.checkpoint(4), "error")
    eventually(lambda: not survivors(processes))
    resumed = woodshed.resume(job.run.path, python=stand_in)
    assert next(resumed.events()).global_step == 5


@pytest.mark.parametrize("paused", [False, True])
def test_when_the_guard_is_killed_the_host_sees_the_tree_out(start, paused):
    job = start("spawn(); train()")
    first(job, "step")
    guard, *tree = everyone(job)
    if paused:
        job.pause()
    guard.kill()
    result = job.wait(LONG)
    assert result.state == woodshed.status(job.run.path).state == "interrupted"
    assert result.checkpoint or WINDOWS  # where the job object dies with the guard
    assert not survivors(tree)


@pytest.mark.slow
@posix
def test_a_host_whose_guard_is_killed_allows_for_the_measured_pace(start):
    script = """
    ignore_terminate(); emit('pace', clip_seconds=100); emit('note')
    wait_for(RUN / 'stop'); time.sleep(4); save(1)
    """
    job = start(script, grace=0.1)
    first(job, "note")
    kill(psutil.Process(job.status.guard_pid))
    assert job.wait(LONG).checkpoint == job.run.checkpoint(1)


@pytest.mark.slow
@pytest.mark.parametrize("paused", [False, True])
def test_a_trainer_that_loses_both_guard_and_host_leaves_by_itself(hosted, paused):
    host, job = hosted("train()", detach=True)
    guard, *tree = everyone(job)
    if paused:
        job.pause()
    kill(host, guard)
    assert job.wait(LONG).state == "interrupted"
    eventually(lambda: not survivors(tree))


@posix
def test_a_run_is_not_resumed_over_a_trainer_that_has_lost_its_guard(hosted):
    host, job = hosted("emit('step'); hang()", detach=True)
    guard, trainer = everyone(job)
    kill(host, guard)
    eventually(lambda: job.state == "stopping")
    with pytest.raises(woodshed.SettingsError, match="already"):
        woodshed.resume(job.run.path)
    job.stop(force=True)
    assert (job.wait(LONG).state, survivors([trainer])) == ("interrupted", [])


@posix
def test_sigterm_to_the_guard_is_a_clean_stop(running):
    psutil.Process(running.status.guard_pid).terminate()
    assert running.wait(LONG).checkpoint == running.run.checkpoint(steps(running)[-1])


@pytest.mark.parametrize("guarded", [True, False])
def test_a_recorded_pid_that_another_process_now_holds_is_never_signalled(running, stand_in, guarded):
    record = running.status.model_dump()
    running.stop(), running.wait(LONG)
    with psutil.Popen([sys.executable, "-S", "-c", "print(input())"], stdin=-1, stdout=subprocess.PIPE) as bystander:
        record |= {"pid": bystander.pid, "guard_pid": bystander.pid if guarded else None}
        running.run.status_file.write_text(json.dumps(record))
        job = woodshed.attach(running.run.path)
        assert job.state == "interrupted"
        job.pause(), job.stop(force=True)
        woodshed.resume(job.run.path, python=stand_in).close()
        assert bystander.communicate(b"untouched\n", LONG)[0].strip() == b"untouched"


@pytest.mark.slow
def test_a_copy_of_a_live_run_is_interrupted_and_orders_to_it_leave_the_original_alone(running):
    running.pause()
    copy = shutil.copytree(running.run.path, running.run.path.with_name("copy"), ignore=shutil.ignore_patterns(".*"))
    assert woodshed.status(copy).state == "interrupted"
    woodshed.attach(copy).stop(force=True)
    assert running.state == "paused"


@pytest.mark.slow
@pytest.mark.parametrize("text", ["", "\0" * 300, '{"state": "runn', "[]"])
def test_a_status_file_spoilt_by_a_power_cut_reads_as_interrupted(running, stand_in, text):
    running.stop()
    step = running.wait(LONG).global_step
    running.run.status_file.write_text(text)
    with running.run.events_file.open("a") as events:
        events.write('{"event": "st')
    status = woodshed.status(running.run.path)
    assert (status.state, status.global_step) == ("interrupted", step)
    assert next(woodshed.resume(running.run.path, python=stand_in).events()).global_step == step + 1
