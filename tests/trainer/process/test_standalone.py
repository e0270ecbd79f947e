"""The records of a run that the script keeps by itself. Only the training is scripted, which spares its imports."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

import woodshed
from tests.host.scripted import LONG, eventually, first, posix, survivors

pytestmark = posix

SCRIPT = """
import os, sys, time
from woodshed_schemas.events import Phase, Step, Stopped
from woodshed_trainer.process import script

def train(settings, watch):
    print("to stdout", flush=True)
    os.write(2, b"to stderr\\n")
    for step in (1, 2, 3):
        watch.emit(Step(global_step=step, total_steps=9, loss=step, seconds_left=60))
    watch.emit(Phase(phase="validate"))
    if input() == "crash":
        os.write(2, b"last words\\n")
        os.kill(os.getpid(), 9)
    watch.emit(Step(global_step=4, total_steps=9))
    return Stopped(global_step=4)

script._train = train
script.main(sys.argv[1:])
"""


@pytest.fixture
def alone(tmp_path):
    """The script and a Job attached to it, in a long silence after three quick steps. A line of input ends it."""
    (tmp_path / "songs").mkdir()
    (tmp_path / "songs" / "song.wav").touch()
    argv = [sys.executable, "-c", SCRIPT, tmp_path / "songs", "--out", tmp_path / "run", "--resume", "auto"]
    with psutil.Popen(argv, stdin=-1, stdout=-1, stderr=-1, text=True) as script:
        next(line for line in script.stdout if "validate" in line)
        yield script, woodshed.attach(tmp_path / "run")
        if script.poll() is None:
            script.kill()


def test_the_status_file_keeps_up_with_the_events_and_with_a_stop(alone):
    script, job = alone

    def recorded(*names):
        status = json.loads(job.run.status_file.read_text())
        return tuple(status[name] for name in names)

    assert recorded("state", "global_step", "loss", "phase") == ("running", 3, 3, "validate")
    script.send_signal(signal.SIGTERM)
    eventually(lambda: recorded("state") == ("stopping",))
    script.communicate("\n", LONG)
    assert recorded("state", "global_step", "seconds_left", "rung") == ("stopped", 4, None, "request")


def test_the_log_holds_all_that_was_printed_even_at_a_crash(alone):
    script, job = alone
    children = script.children()
    _, printed = script.communicate("crash\n", LONG)
    assert job.run.log_file.read_text() == printed == "to stdout\nto stderr\nlast words\n"
    eventually(lambda: not survivors(children))


@pytest.mark.slow
def test_a_paused_script_that_has_lost_its_records_is_still_found_and_puts_them_back(alone):
    script, job = alone
    job.pause()
    lock = job.run.lock_file.rename(job.run.path / "lock-aside")
    assert woodshed.status(job.run).state == "paused"
    second = subprocess.run(script.args, capture_output=True, text=True, input="\n")
    assert (second.returncode, "already being trained" in second.stderr) == (2, True)
    lock.rename(job.run.lock_file)

    job.run.status_file.unlink()
    job.run.events_file.unlink()
    assert job.state == woodshed.status(job.run).state == "paused"
    woodshed.resume(job.run)
    assert first(job, "phase").phase == "validate"
    eventually(job.run.status_file.exists)
    script.communicate("\n", LONG)
    assert job.wait(LONG).state == "stopped"


def test_a_finished_run_that_was_moved_names_its_files_where_they_lie_now(alone, tmp_path):
    script, job = alone
    script.communicate("\n", LONG)
    with job.run.events_file.open("a") as events:
        events.write(json.dumps({"event": "done", "adapter": str(job.run.adapter)}) + "\n")
    moved = job.run.path.rename(tmp_path / "moved")
    again = subprocess.run([*script.args[:3], "--spec", moved / "settings.json"], capture_output=True, text=True)
    assert json.loads(again.stdout.partition(":")[2])["adapter"] == str(moved / "adapter")


def test_a_step_of_the_clock_leaves_the_script_within_reach(alone, monkeypatch):
    script, job = alone
    real = psutil.Process.create_time
    monkeypatch.setattr(psutil.Process, "create_time", lambda process: real(process) + 3600)
    job.pause()
    eventually(lambda: script.status() == psutil.STATUS_STOPPED)
    assert woodshed.status(job.run).state == "paused"
    job.stop()
    eventually(lambda: script.status() != psutil.STATUS_STOPPED)
    assert job.run.stop_file.exists()
