import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import woodshed
from tests.host.scripted import LONG, first, names, posix
from tests.support import contents
from woodshed.jobs.launch import guard_argv

REFUSE = "emit('warning', message='Skipped.'); emit('error', message='No song.', refused=True, argument='data')"


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        *[("epochs", 0.9), ("epochs", False), ("epoks", 3), ("python", "no-such-python"), ("grace", 0)],
        *[("silence_limit", True), ("on_event", 5), ("config", "absent.toml")],
        *[("out", name) for name in ("new/NUL", "new/com1.txt", "../outside", "new/../../outside", "", None)],
    ],
)
def test_a_mistake_is_refused_before_anything_is_created(play, tmp_path, argument, value):
    keywords = play("deliver()", output_root=tmp_path / "root", out="new/run") | {argument: value}
    before = set(tmp_path.rglob("*"))
    with pytest.raises(woodshed.SettingsError) as refusal:
        woodshed.start(**keywords)
    assert refusal.value.argument == argument
    assert set(tmp_path.rglob("*")) == before


@posix
def test_an_output_may_not_leave_its_root_by_a_link(play, tmp_path):
    (root := tmp_path / "root").mkdir()
    (root / "link").symlink_to(tmp_path)
    with pytest.raises(woodshed.SettingsError, match="outside the output root"):
        woodshed.start(**play("deliver()", output_root=root, out="link/run"))
    assert woodshed.train(**play("deliver()", output_root=root, out="run")).run == root / "run"


def test_an_interpreter_that_cannot_run_leaves_no_folder(play, tmp_path):
    (broken := tmp_path / "python.exe").write_bytes(b"\0\1\2")
    broken.chmod(0o755)
    with pytest.raises(woodshed.SettingsError) as refusal:
        woodshed.start(**play("", python=broken, out=tmp_path / "new" / "run"))
    assert (refusal.value.argument, (tmp_path / "new").exists()) == ("python", False)


def test_a_late_refusal_takes_away_the_folders_that_the_start_made(start, tmp_path):
    job = start(REFUSE, out=tmp_path / "new" / "deeper" / "run")
    result = job.wait(LONG)
    assert (result.state, result.error, result.refused, result.argument) == ("failed", "No song.", True, "data")
    assert (result.exit_code, names(job), (tmp_path / "new").exists()) == (2, ["warning", "error"], False)


def test_a_reader_that_follows_a_late_refusal_hears_each_event_once(start):
    job = start(f"emit('note'); wait_for(RUN / 'heard'); {REFUSE}")
    events = job.events()
    assert next(events).event == "note"
    (job.run.path / "heard").touch()
    assert [event.event for event in events] == ["warning", "error"]


def test_a_late_refusal_never_takes_away_a_checkpoint(start):
    job = start(f"save(3); {REFUSE}")
    assert job.wait(LONG).checkpoint == job.run.checkpoint(3)


def test_a_late_refusal_keeps_a_resumed_run_and_a_detached_one(start, stand_in):
    job = start(f"save(3); {REFUSE}", detach=True)
    job.wait(LONG)
    assert woodshed.status(job.run.path).error == "No song."
    assert woodshed.resume(job.run.path, python=stand_in).wait(LONG).refused
    assert job.run.checkpoint(3).is_dir()


def winners(attempt):
    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(attempt) for _ in range(4)]
    assert all(isinstance(one.exception(), woodshed.SettingsError | None) for one in attempts)
    return [one.result() for one in attempts if not one.exception()]


def test_of_starts_that_race_for_a_folder_exactly_one_wins(play):
    keywords = play("train(3)")
    (job,) = winners(lambda: woodshed.start(**keywords))
    assert job.wait(LONG).state == "done"


@pytest.mark.slow
def test_of_resumes_that_race_for_a_folder_exactly_one_wins(running, stand_in):
    job = running
    for _ in range(3):
        job.stop()
        step = job.wait(LONG).global_step
        (job,) = winners(lambda: woodshed.resume(running.run.path, python=stand_in))
        assert first(job, "step").global_step == step + 1


@pytest.mark.slow
def test_a_finished_run_continues_only_in_a_new_folder(start, stand_in):
    run = start("train(SETTINGS['steps'])", steps=2).wait(LONG).run
    before = contents(run)
    for changes in ({}, {"steps": 4}):
        with pytest.raises(woodshed.SettingsError, match="folder with out"):
            woodshed.resume(run, **changes)
    longer = woodshed.resume(run, out=run.with_name("longer"), steps=4, python=stand_in)
    assert (first(longer, "step").global_step, longer.wait(LONG).global_step) == (3, 4)
    assert contents(run) == before


@pytest.mark.slow
def test_a_moved_run_resumes_and_reports_where_it_now_lies(running, stand_in):
    running.stop(), running.wait(LONG)
    (running.run.read_settings().data / "finish").touch()
    moved = running.run.path.rename(running.run.path.with_name("moved"))
    assert woodshed.resume(moved, python=stand_in).wait(LONG).adapter == moved / "adapter"
    again = moved.rename(moved.with_name("again"))
    assert woodshed.attach(again).wait().adapter == again / "adapter"


@pytest.mark.slow
@pytest.mark.parametrize("ask", ["status", "attach", "resume"])
def test_a_folder_that_is_no_run_is_named(tmp_path, ask):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(woodshed.SettingsError, match="not a run folder"):
            getattr(woodshed, ask)(path)
    assert not list(tmp_path.iterdir())


def test_settings_come_from_a_file_under_the_keywords(start, tmp_path):
    (tmp_path / "job.toml").write_text("lr = 0.25\nepochs = 3\nseed = 1")
    settings = start("deliver()", config=tmp_path / "job.toml", steps=2, seed=5).run.read_settings()
    assert (settings.lr, settings.epochs, settings.steps, settings.seed) == (0.25, None, 2, 5)


def test_neither_the_working_directory_nor_the_environment_shadows_an_import(play, tmp_path, monkeypatch):
    keywords = play("subprocess.run([sys.executable, '-c', 'import json'], check=True); deliver()")
    for name in ("json", "psutil", "woodshed"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["", ".", str(tmp_path)]))
    assert woodshed.train(**keywords).state == "done"


def test_the_host_loads_no_tensor_library_and_the_guard_no_pydantic():
    def loaded(*argv):
        return set(subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split())

    host = loaded(sys.executable, "-c", "import sys; from woodshed import *; print(*sys.modules)")
    guard = loaded(*(word.replace("main()", "print(*sys.modules)") for word in guard_argv()))
    assert "woodshed.jobs.job" in host and not host & {"torch", "numpy", "huggingface_hub"}
    assert "woodshed.guard.main" in guard and "pydantic" not in guard
