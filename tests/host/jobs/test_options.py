"""Each of the host's own keywords works, or is refused before anything is created."""

import asyncio
import functools
import runpy
import sys
import threading

import pytest

import woodshed
from tests.host.scripted import LONG, first, posix
from tests.support import ROOT

SAY_COLOUR = "emit('note', message=os.environ.get('COLOUR', '')); train()"


async def awaited(event):
    pass


class Awaited:
    async def __call__(self, event):
        pass


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        *[("env", value) for value in ({"A": 1}, {"A": None}, {"A=B": "c"}, {"A": "b\0"}, {5: "a"}, ["A=b"])],
        *[("on_event", value) for value in (awaited, functools.partial(awaited), Awaited())],
        *[(name, 5) for name in ("python", "output_root", "config")],
        ("detach", "no"),
    ],
)
def test_an_unusable_option_is_refused_before_anything_is_created(play, argument, value):
    keywords = play("deliver()") | {argument: value}
    with pytest.raises(woodshed.SettingsError) as refusal:
        woodshed.start(**keywords)
    assert (refusal.value.argument, keywords["out"].exists()) == (argument, False)


def test_an_async_callback_is_refused_wherever_one_is_taken(running):
    data = running.run.read_settings().data
    for call in (functools.partial(woodshed.attach, running.run), functools.partial(woodshed.inspect, data)):
        with pytest.raises(woodshed.SettingsError, match="never awaited"):
            call(on_event=awaited)
    with pytest.raises(woodshed.WoodshedError, match="never awaited"):
        woodshed.attach(running.run, on_event=lambda event: awaited(event)).wait(LONG)


def test_a_path_may_be_a_value_in_env(start, tmp_path):
    assert first(start(SAY_COLOUR, env={"COLOUR": tmp_path}), "note").message == str(tmp_path)


def test_a_resume_in_place_keeps_to_the_output_root(running, stand_in, tmp_path):
    for halt in (running.pause, running.close):
        halt()
        with pytest.raises(woodshed.SettingsError, match="outside the output root"):
            woodshed.resume(running.run, output_root=tmp_path / "elsewhere", python=stand_in)
    assert first(woodshed.resume(running.run, output_root=tmp_path, python=stand_in), "step")


@pytest.mark.parametrize("option", [{"env": {"A": "b"}}, {"python": sys.executable}, {"detach": True}])
def test_waking_a_paused_job_refuses_an_option_that_it_could_not_apply(running, stand_in, option):
    running.pause()
    with pytest.raises(woodshed.SettingsError, match="only paused") as refusal:
        woodshed.resume(running.run, **option)
    assert ([refusal.value.argument], running.state) == (list(option), "paused")
    assert woodshed.resume(running.run, python=stand_in, detach=False).state == "running"


def test_an_attached_job_is_adjusted_with_its_own_python_and_env_which_stay_off_the_disk(start, stand_in):
    job = start(SAY_COLOUR, env={"COLOUR": "secret teal"})
    first(job, "step")
    job.pause()
    holders = [path for path in job.run.path.glob("[!.]*") if b"secret teal" in path.read_bytes()]
    assert holders == [job.run.events_file]  # where the scripted trainer itself has said it
    adjusted = woodshed.attach(job.run).adjust(job.run.path.with_name("second"), lr=0.5)
    assert first(adjusted, "note").message == "secret teal"
    adjusted.close()

    ended = woodshed.attach(adjusted.run)
    third = job.run.path.with_name("third")
    with pytest.raises(woodshed.SettingsError, match="give env again"):
        ended.adjust(third, lr=0.25, python=stand_in)
    assert first(ended.adjust(third, lr=0.25, python=stand_in, env={"COLOUR": "red"}), "note").message == "red"


def test_closing_a_job_does_not_wait_for_a_blocked_callback(start, monkeypatch):
    monkeypatch.setattr("woodshed.jobs.job._CALLBACK_SECONDS", 0.1)
    released = threading.Event()
    with start("train()", on_event=lambda event: released.wait()) as job:
        first(job, "step")
    assert job.wait(LONG).state == "stopped"
    released.set()


@posix
def test_cancelling_the_asyncio_example_during_start_leaves_no_job(play, monkeypatch):
    keywords = play("train()")
    real_start, real_run = woodshed.start, asyncio.run
    entered, cancelled = threading.Event(), threading.Event()

    def slow_start(**ignored):
        entered.set()
        cancelled.wait()
        return real_start(**keywords)

    async def cancel(main):
        task = asyncio.ensure_future(main)
        await asyncio.to_thread(entered.wait)
        task.cancel()
        cancelled.set()
        await task

    monkeypatch.setattr(woodshed, "start", slow_start)
    monkeypatch.setattr(asyncio, "run", lambda main: real_run(cancel(main)))
    monkeypatch.setattr(sys, "argv", ["example", "songs", "model", "run"])
    with pytest.raises(asyncio.CancelledError):
        runpy.run_path(str(ROOT / "examples" / "with_asyncio.py"))
    assert woodshed.status(keywords["out"]).state == "stopped"
