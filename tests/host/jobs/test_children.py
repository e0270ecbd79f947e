"""A short command's trainer ends with its host, and leaves no scratch file however it ends."""

import json
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest

from tests.host.scripted import eventually, kill, posix, survivors
from woodshed.jobs.commands import CommandStopped, ask
from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.protocol.requests import Written

pytestmark = posix

# It is deaf to SIGTERM, has a worker in another session and scratch files in three places, and never runs Python again.
TRAINER = """#!{python}
import ctypes, json, os, pathlib, signal, subprocess, sys, tempfile
sys.path[:] = {modules}
from woodshed_schemas.files import new_file, new_output
signal.signal(signal.SIGTERM, signal.SIG_IGN)
asked = json.load(sys.stdin)
if not asked:
    sys.exit(print('PROGRESS_JSON:{{"event": "done", "answer": {{"path": ""}}}}'))
out = pathlib.Path(asked["out"])
worker = subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=subprocess.DEVNULL)
tempfile.mkdtemp()
with new_output(out) as scratch, new_file(out.parent / "entry") as entry:
    scratch.write_text("half")
    entry.write_text("half")
    print("PROGRESS_JSON:" + json.dumps(dict(event="note", message=f"{{os.getpid()}} {{worker.pid}}")), flush=True)
    ctypes.PyDLL(None).sleep(600)
"""
HOST = """
import os, sys
from woodshed.jobs.commands import ask
from woodshed_schemas.protocol.requests import Written
def on_event(event):
    if sys.argv[3] == "forks" and not os.fork():
        os.read(0, 1)
        os._exit(0)
    print(event.message, flush=True)
ask("export", {"out": sys.argv[1]}, Written, python=sys.argv[2], on_event=on_event)
"""


@pytest.fixture
def trainer(tmp_path, monkeypatch):
    for name in ("temporary", "outputs"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    monkeypatch.setattr("woodshed.jobs.commands._GRACE_SECONDS", 0.1)
    path = tmp_path / "trainer"
    path.write_text(TRAINER.format(python=sys.executable, modules=json.dumps(sys.path)))
    path.chmod(0o755)
    return path


def leftovers(tmp_path):
    return os.listdir(tmp_path / "temporary") + os.listdir(tmp_path / "outputs")


@pytest.fixture
def start_host(trainer, tmp_path):
    """Gives a host whose trainer is at work, and all that it started."""
    started = []

    def start(manner="plain"):
        argv = [sys.executable, "-c", HOST, tmp_path / "outputs" / "a.safetensors", trainer, manner]
        host = psutil.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        assert host.stdout.readline()
        descendants = host.children(recursive=True)
        started.append((host, descendants))
        assert len(leftovers(tmp_path)) == 3
        return host, [process for process in descendants if process.cmdline() != host.cmdline()]

    yield start
    for host, descendants in started:
        kill(host, *descendants)
        host.communicate()


@pytest.mark.parametrize(("name", "manner"), [("SIGTERM", "plain"), ("SIGKILL", "plain"), ("SIGKILL", "forks")])
def test_a_busy_trainer_and_its_worker_end_with_the_host(start_host, tmp_path, name, manner):
    host, others = start_host(manner)
    host.send_signal(getattr(signal, name))
    eventually(lambda: not survivors(others))
    assert not leftovers(tmp_path)


def test_nothing_is_left_when_the_hosts_whole_group_is_killed(start_host, tmp_path):
    host, _ = start_host()
    os.killpg(host.pid, signal.SIGKILL)
    eventually(lambda: not leftovers(tmp_path))


def test_the_next_command_clears_what_is_left_when_all_are_killed_and_spares_what_is_in_use(
    start_host, trainer, tmp_path
):
    host, others = start_host()
    ask("plan", {}, Written, python=trainer)
    assert len(leftovers(tmp_path)) == 3
    for process in (host, *others):
        process.suspend()
    kill(*others, host)
    eventually(lambda: not survivors([host, *others]))
    assert len(leftovers(tmp_path)) == 3
    ask("plan", {}, Written, python=trainer)
    assert not leftovers(tmp_path)


def test_a_cancel_leaves_nothing(trainer, tmp_path):
    cancel = threading.Event()
    processes = []

    def on_event(event):
        processes.extend(psutil.Process(int(pid)) for pid in event.message.split())
        cancel.set()

    with pytest.raises(CommandStopped):
        ask("export", {"out": tmp_path / "outputs" / "a"}, Written, python=trainer, on_event=on_event, cancel=cancel)
    assert processes and not survivors(processes)
    assert not leftovers(tmp_path)


def test_the_host_clears_what_a_killed_trainer_left(trainer, tmp_path):
    def on_event(event):
        kill(*(psutil.Process(int(pid)) for pid in event.message.split()))

    with pytest.raises(WoodshedError, match="code -9"):
        ask("export", {"out": tmp_path / "outputs" / "a"}, Written, python=trainer, on_event=on_event)
    assert not leftovers(tmp_path)
