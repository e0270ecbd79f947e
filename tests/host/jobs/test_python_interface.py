"""What Python can do beside starting a job: save, follow, look back, cancel, and be refused."""

import dataclasses
import inspect
import json
import subprocess
import sys
import threading
import typing
import venv

import pytest

import woodshed
from tests.host.scripted import LONG, WINDOWS, first, interpreter, posix
from woodshed import signatures
from woodshed.jobs.options import HostOptions, JobKeywords
from woodshed.tools import Toolbox
from woodshed_schemas.protocol.blend import BlendRequest
from woodshed_schemas.protocol.requests import CacheRequest, ExportRequest
from woodshed_schemas.runs.folder import Status

ANSWERS_SAVES = """
step = 0
while True:
    time.sleep(0.01)
    step += 1
    emit("step", global_step=step, total_steps=10**6)
    for request in RUN.glob(".save-*"):
        save(step)
        request.unlink()
"""


def test_the_keyword_types_are_those_of_todays_settings():
    assert signatures.FILE.read_text(encoding="utf-8") == signatures.source(), "run `python -m woodshed.signatures`"
    assert {option.name for option in dataclasses.fields(HostOptions)} <= typing.get_type_hints(JobKeywords).keys()


@pytest.mark.parametrize(
    ("name", "asked"), [("export", ExportRequest), ("blend", BlendRequest), ("cache", CacheRequest)]
)
def test_a_call_that_names_its_parameters_has_all_of_its_requests(name, asked):
    parameters = inspect.signature(getattr(woodshed, name)).parameters.keys() - {"python", "on_event", "cancel"}
    assert parameters == asked.model_fields.keys() - {"family"}


def test_every_public_name_loads_and_no_call_takes_untyped_keywords():
    assert {name for names in woodshed._MODULES.values() for name in names} < set(woodshed.__all__)
    public = [getattr(woodshed, name) for name in woodshed.__all__]
    methods = [method for one in public if isinstance(one, type) for method in vars(one).values()]
    calls = [one for one in (*public, *methods) if getattr(one, "__module__", "").startswith("woodshed.jobs")]
    named = [one for one in calls if hasattr(one, "__code__") and not one.__name__.startswith("_")]
    assert woodshed.start in named and woodshed.Job.adjust in named
    assert [one.__qualname__ for one in named if typing.Any in one.__annotations__.values()] == []


def test_a_save_returns_its_checkpoint_and_leaves_the_job_as_it_was(start):
    job = start(ANSWERS_SAVES)
    step = first(job, "step").global_step
    saved = job.save(LONG)
    assert int((saved / "state").read_text()) >= step and job.state == "running"
    job.pause()
    later = job.save(LONG)
    assert later != saved and job.state == "paused"
    job.stop(force=True)
    job.wait(LONG)
    assert job.save() == later and not job.run.save_requests()


def test_a_save_that_gets_no_answer_times_out_and_is_taken_back(running):
    with pytest.raises(TimeoutError):
        running.save(0.05)
    assert not running.run.save_requests()


def test_progress_covers_the_preparation_never_falls_and_is_whole_only_when_done(start):
    job = start("""
        said = [
            dict(event="phase", phase="encode", done=1, total=2),
            dict(event="phase", phase="scan", done=1, total=2),
            dict(event="step", global_step=5, total_steps=10),
            dict(event="step", global_step=6, total_steps=20),
            dict(event="step", global_step=20, total_steps=20),
        ]
        for number, event in enumerate(said):
            emit(**event)
            wait_for(DATA / str(number))
        deliver(20)
    """)
    seen = []
    for number, _ in enumerate(job.events()):
        seen.append(woodshed.status(job.run.path).progress)
        (job.run.read_settings().data / str(number)).touch()
    assert seen == [0.08, 0.08, 0.545, 0.545, 0.99, 1] and job.progress == 1
    assert Status(state="stopped", global_step=5, total_steps=10).progress == 0.545  # as an older run has it


def test_a_restarted_app_finds_its_runs_with_their_verdicts_and_curves(start, tmp_path):
    job = start("emit('warning', message='Mind this.'); wait_for(DATA / 'go'); deliver(2)")
    run = job.run
    assert woodshed.report(run.path).training_loss == []
    (run.read_settings().data / "go").touch()
    job.wait(LONG)
    with pytest.raises(woodshed.WoodshedError, match="missing or damaged"):
        woodshed.report(run.path)
    curves = {"training_loss": [[1, 0.9], [2, 0.7]], "held_out_loss": [[0, 1.0], [2, None]]}
    run.report_json.write_text(json.dumps({"verdict": "learned", "step": 2, **curves}))
    report = woodshed.report(run.path)
    assert (report.training_loss, report.held_out_loss) == ([(1, 0.9), (2, 0.7)], [(0, 1.0), (2, None)])
    run.kept(2).mkdir(parents=True)
    (run.kept(2) / "adapter_model.safetensors").write_text("weights")
    status = woodshed.status(run.path)
    assert (status.verdict, status.kept_steps, status.warnings) == ("learned", [2], ["Mind this."])
    (listed,) = woodshed.runs(tmp_path)
    assert (listed.path, listed.state, listed.verdict) == (run.path, "done", "learned")
    with pytest.raises(woodshed.SettingsError, match="not a folder"):
        woodshed.runs(tmp_path / "absent")


def test_a_live_runs_curves_go_on_past_its_report(start):
    job = start("""
        (RUN / "report.json").write_text(json.dumps({"training_loss": [[1, 0.9], [2, 0.8]]}))
        emit("step", global_step=2, loss=0.8)
        emit("step", global_step=3, loss=0.7)
        emit("validation", global_step=3, loss=0.75)
        hang()
    """)
    first(job, "validation")
    report = woodshed.report(job.run.path)
    assert (report.training_loss, report.held_out_loss) == ([(1, 0.9), (2, 0.8), (3, 0.7)], [(3, 0.75)])
    assert report.state == "running"


def test_cancel_stops_a_blocking_run_with_its_work_saved(play):
    cancel = threading.Event()
    result = woodshed.train(**play("train()"), cancel=cancel, on_event=lambda event: cancel.set())
    assert result.state == "stopped" and result.checkpoint.is_dir()


@posix
@pytest.mark.parametrize("name", ["inspect", "label", "plan", "prepare", "doctor", "cache", "start"])
def test_every_slow_call_can_be_cancelled(name, play, tmp_path):
    (tmp_path / "hangs.py").write_text("import time; time.sleep(600)")
    given = play("", python=interpreter(tmp_path, tmp_path / "hangs.py"))
    keywords = {"python": given["python"]} if name in ("doctor", "cache") else given
    if name == "start":  # which waits only where the hub must say what a model is
        keywords["model"] = "someone/theirs"
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(woodshed.CommandStopped):
        getattr(woodshed, name)(**keywords, cancel=cancel)


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A real interpreter with no libraries."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=not WINDOWS)
    return folder / ("Scripts/python.exe" if WINDOWS else "bin/python")


def test_an_interpreter_without_the_libraries_is_refused_and_changes_nothing(running, bare, play):
    with pytest.raises(woodshed.SettingsError, match="lacks torch"):
        running.adjust(running.run.path.with_name("next"), python=bare)
    assert running.state == "running"
    running.close()
    before = {file: file.read_bytes() for file in running.run.path.rglob("*") if file.is_file()}
    with pytest.raises(woodshed.SettingsError, match=r"lacks torch.*woodshed\.install_trainer\(folder\)") as refusal:
        woodshed.resume(running.run.path, python=bare)
    assert refusal.value.argument == "python"
    assert {file: file.read_bytes() for file in running.run.path.rglob("*") if file.is_file()} == before
    new = play("", python=bare)
    for call in (woodshed.start, woodshed.plan):
        with pytest.raises(woodshed.SettingsError, match="install_trainer"):
            call(**new)
    assert not new["out"].exists()


def test_the_tools_ask_the_hub_through_the_trainers_interpreter(bare, play, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    songs = play("")["data"]
    with Toolbox(tmp_path / "runs", allow=[songs], models=["someone/theirs"], python=bare) as toolbox:
        answer = toolbox.call("plan_training", {"data": str(songs)})
    assert f"can't run on {bare}" in answer["error"]


@posix
def test_such_an_interpreter_behind_a_script_is_refused_by_the_trainer(running, bare, tmp_path):
    running.close()
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(f'#!/bin/sh\nexec "{bare}" "$@"\n')
    wrapper.chmod(0o755)
    result = woodshed.resume(running.run.path, python=wrapper).wait(LONG)
    assert (result.refused, result.argument) == (True, "python") and "install_trainer" in result.error
    assert woodshed.status(running.run.path).state == "stopped"


def test_the_interface_and_the_command_work_with_only_the_thin_hosts_libraries(running):
    program = """
import sys
sys.modules |= dict.fromkeys(["rich", "jinja2", "starlette", "uvicorn", "mcp", "anyio", "numpy", "torch"])
from woodshed import *
import woodshed.cli, woodshed.tools
sys.exit(woodshed.cli.main(["list", "."]))
"""
    listed = subprocess.run([sys.executable, "-c", program], cwd=running.run.path.parent, capture_output=True)
    assert listed.returncode == 0, listed.stderr
    header, row = listed.stdout.decode().splitlines()[:2]
    assert header.startswith("Run  State") and row.startswith("run  running")
