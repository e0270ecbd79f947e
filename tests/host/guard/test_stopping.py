import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import woodshed
from tests.host.scripted import LONG, WINDOWS, eventually, everyone, first, names, noted, posix, steps, survivors

DEAF = "ignore_terminate(); spawn(); emit('step', global_step=7); hang()"


def test_a_stop_saves_at_the_step_where_it_arrives(running):
    processes = everyone(running)
    running.stop()
    assert running.state in ("stopping", "stopped")
    result = running.wait(LONG)
    assert (result.state, result.rung, result.exit_code) == ("stopped", "request", 3)
    assert result.checkpoint == running.run.checkpoint(steps(running)[-1])
    assert running.run.stop_file.read_text() == ""
    assert names(running)[-1] == "stopped"
    assert not survivors(processes)


def test_a_stop_after_the_epoch_has_no_deadline(start):
    job = start("wait_for(RUN / 'stop'); time.sleep(0.6); train(per_epoch=9)", grace=0.1)
    job.stop(after_epoch=True)
    assert job.run.stop_file.read_text() == "after_epoch"
    result = job.wait(LONG)
    assert (result.state, result.global_step, result.completed_epochs, result.rung) == ("stopped", 9, 1, "request")


def test_a_plain_stop_overtakes_one_after_the_epoch_and_is_not_undone_by_another(start):
    job = start("wait_for(DATA / 'go'); train(per_epoch=10**6)")
    for after_epoch in (True, False, True):
        job.stop(after_epoch=after_epoch)
    (job.run.read_settings().data / "go").touch()
    assert job.wait(LONG).rung == "request"


def test_a_stop_file_made_by_hand_wakes_and_stops_the_job(running):
    running.pause()
    running.run.stop_file.touch()
    assert running.wait(LONG).state == "stopped"


@posix
def test_a_trainer_that_ignores_the_request_is_terminated_with_its_tree(start):
    job = start("spawn(start_new_session=True); hang()", grace=0.2)
    child = noted(job)
    job.stop()
    result = job.wait(LONG)
    assert (result.state, result.rung) == ("stopped", "terminate")
    assert not survivors([child])


@pytest.mark.slow
def test_a_trainer_that_ignores_terminate_too_is_killed_three_seconds_later(start):
    job = start(DEAF, grace=0.2)
    first(job, "step")
    processes, began = everyone(job), time.monotonic()
    job.stop()
    result = job.wait(LONG)
    assert time.monotonic() - began > 3.1
    assert (result.state, result.rung, result.global_step) == ("stopped", "kill", 7)
    assert not survivors(processes)


@pytest.mark.slow
@pytest.mark.parametrize("stops", [[{}, {}], [{"force": True}]])
def test_a_second_stop_does_not_wait_for_the_grace(start, stops):
    job = start(DEAF, grace=10 * LONG)
    first(job, "step")
    for stop in stops:
        job.stop(**stop)
    assert job.wait(LONG).rung == "kill"


def test_many_stops_from_many_threads_still_end_in_a_checkpoint(running):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: running.stop(), range(16)))
    assert running.wait(LONG).checkpoint == running.run.checkpoint(steps(running)[-1])
    running.stop(), running.pause(), running.resume()
    assert running.state == "stopped"


@pytest.mark.slow
def test_a_second_stop_spares_a_save_in_progress(start):
    job = start("""
        ignore_terminate(); emit('phase', phase='save'); wait_for(RUN / 'stop'); time.sleep(4)
        emit('stopped', checkpoint=save(1))
    """)
    first(job, "phase")
    job.stop(), job.stop()
    result = job.wait(LONG)
    assert (result.rung, result.checkpoint) == ("terminate", job.run.checkpoint(1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "measure", ["emit('pace', clip_seconds=50, save_seconds=5)", "emit('step'); time.sleep(1.5); emit('step')"]
)
def test_the_grace_stretches_to_the_measured_pace(start, measure):
    job = start(f"{measure}; emit('note'); wait_for(RUN / 'stop'); time.sleep(0.6); emit('stopped')", grace=0.1)
    first(job, "note")
    job.stop()
    assert job.wait(LONG).rung == "request"


def test_leaving_a_with_block_leaves_no_process(start):
    with pytest.raises(KeyError), start("train()") as job:
        first(job, "step")
        processes = everyone(job)
        job.stop()
        raise KeyError
    assert (job.state, job.wait().rung) == ("stopped", "request")  # leaving is no second stop
    assert not survivors(processes)


def test_a_callback_that_raises_stops_and_reaps_the_tree_before_it_surfaces(play):
    processes = []

    def on_event(event):
        processes.extend(everyone(woodshed.attach(keywords["out"])))
        raise ZeroDivisionError

    keywords = play("spawn(); train()", on_event=on_event)
    with pytest.raises(ZeroDivisionError):
        woodshed.train(**keywords)
    assert len(processes) >= 3
    assert not survivors(processes)
    assert woodshed.status(keywords["out"]).state == "stopped"


@pytest.mark.slow
@pytest.mark.skipif(WINDOWS, reason="a test can't press Ctrl-C in another console")
@pytest.mark.parametrize(("script", "presses", "rung"), [("train()", 1, "request"), (DEAF, 2, "kill")])
def test_ctrl_c_stops_and_a_second_one_forces(play, script, presses, rung):
    keywords = {name: str(value) for name, value in play(script).items()}
    program = f"""
import signal, woodshed
signal.signal(signal.SIGINT, signal.default_int_handler)
woodshed.train(**{keywords!r}, grace={10 * LONG}, on_event=lambda event: event.event == 'step' and print(flush=True))
"""
    pipe = subprocess.PIPE
    with psutil.Popen([sys.executable, "-c", program], stdout=pipe, stderr=pipe, start_new_session=True) as host:
        host.stdout.readline()
        job = woodshed.attach(keywords["out"])
        processes = everyone(job)
        for _ in range(presses):
            os.killpg(host.pid, signal.SIGINT)  # as a terminal does
            eventually(lambda: job.state != "running")
        assert b"KeyboardInterrupt" in host.communicate(timeout=LONG)[1]
    assert not survivors(processes)
    assert (job.wait().state, job.wait().rung) == ("stopped", rung)
