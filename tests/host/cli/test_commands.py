import json
import runpy
import sys

import psutil
import pytest

import woodshed
from tests.host.cli.scripted import STUBBORN
from tests.host.cli.support import call
from tests.host.scripted import posix
from tests.support import ROOT


def test_a_mistake_is_refused_before_any_trainer_starts(songs):
    with pytest.raises(woodshed.SettingsError) as refusal:
        woodshed.plan(songs, steps=0, python="no-such-interpreter")
    assert refusal.value.argument == "steps"


def test_a_callback_that_raises_leaves_no_child_even_if_it_ignores_the_stop(songs, scripted):
    def fail(event):
        raise ZeroDivisionError(event.detail)

    with pytest.raises(ZeroDivisionError) as raised:
        woodshed.plan(songs, seed=STUBBORN, python=scripted, on_event=fail)
    assert not psutil.pid_exists(int(str(raised.value)))


@posix
def test_doctor_reports_versions_and_the_cause_when_the_trainer_cannot_import(scripted, capsys):
    scripted.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')  # a Python with no libraries
    result = call(capsys, "doctor", "--python", scripted, "--json")
    answer = json.loads(result.out)
    findings = {finding["topic"]: finding for finding in answer["findings"]}
    assert (result.code, answer["ok"]) == (1, False)
    assert "torch 2." in findings["Versions"]["text"]
    assert "No module named" in findings["Trainer"]["text"] and findings["Trainer"]["remedy"]


@pytest.mark.parametrize("example", ["blocking", "with_asyncio", "tool_loop"])
def test_the_examples_run_a_job_to_its_end(example, songs, scripted, tmp_path, monkeypatch, capsys):
    (songs / "finish").touch()
    for module in ("woodshed.jobs.starting", "woodshed.jobs.commands"):
        monkeypatch.setattr(f"{module}.trainer_argv", lambda python: [str(scripted)])
    monkeypatch.setattr(sys, "argv", [example, str(songs), "acestep", str(tmp_path / "runs" / "mine"), "3"])
    try:
        runpy.run_path(str(ROOT / "examples" / f"{example}.py"), run_name="__main__")
    except SystemExit as ended:
        assert ended.code == 0
    assert "done" in capsys.readouterr().out
    assert woodshed.status(tmp_path / "runs" / "mine").global_step == 3
