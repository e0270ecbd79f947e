"""The tools that take a job from its labels to its file keep to the same folders, models and turns as the others."""

import json
import shutil
import threading

import pytest

from tests.host.cli.support import reaches, until
from tests.host.scripted import posix
from tests.host.tools.support import start, state
from woodshed.jobs.edits import LabelEdits
from woodshed.jobs.workbench import Workbench
from woodshed_schemas.protocol.requests import Written
from woodshed_schemas.runs.folder import STEP_FILE, RunFolder, Status
from woodshed_schemas.runs.resolve import resolve_settings

CALLS = {"make_sample": {"prompt": "a tune"}, "export_adapter": {"target": "comfyui"}, "extend_job": {"more_steps": 2}}
each_tool = pytest.mark.parametrize("tool", CALLS)


def finished(folder, songs, **settings):
    run = RunFolder(folder)
    run.claim(resolve_settings({"data": songs, "out": folder, **settings}, None))
    run.events_file.write_text('{"event": "done", "global_step": 5}\n')
    run.status_file.write_text(Status(state="done", global_step=5, total_steps=5).model_dump_json())
    run.saved_mark.touch()
    run.adapter.mkdir()
    (run.adapter / STEP_FILE).write_text("5")
    return run


@pytest.fixture
def done(root, songs):
    return finished(root / "done", songs)


@pytest.fixture
def asked(monkeypatch):
    """What the trainer was asked for. test_mcp.py has the real one."""
    requests = []

    def ask(bench, task, command, values, answer):
        requests.append(values)
        values["out"].parent.mkdir(exist_ok=True)
        values["out"].write_text(command)
        return Written(path=str(values["out"]), step=5, instructions=["Put it there."])

    monkeypatch.setattr(Workbench, "ask", ask)
    monkeypatch.setattr("woodshed.jobs.tasks._LOOK_SECONDS", 0.02)
    return requests


def use(box, tool, job_id="done", **more):
    return box.call(tool, {"job_id": job_id, **CALLS[tool], **more})


def everything_in(folder):
    return sorted(folder.rglob("[!.]*"))


@posix
@each_tool
def test_a_job_outside_the_root_is_out_of_reach(tool, open_box, root, songs, tmp_path, asked):
    box = open_box()
    theirs = finished(tmp_path / "theirs", songs)
    (root / "link").symlink_to(theirs.path)
    before = everything_in(tmp_path)
    for job_id in ("../theirs", str(theirs.path), "link", "unknown"):
        assert use(box, tool, job_id)["argument"] == "job_id"
    assert (everything_in(tmp_path), asked) == (before, [])


@each_tool
def test_a_run_of_a_model_that_the_host_does_not_list_is_refused(tool, open_box, done, asked):
    refusal = use(open_box(models=["stable-audio"]), tool)
    assert (refusal["argument"], asked) == ("job_id", []) and "must be one of: stable-audio" in refusal["error"]


@posix
@each_tool
@pytest.mark.parametrize("name", ["samples", "exports"])
def test_nothing_is_written_through_a_link_in_the_run(tool, name, open_box, done, songs, asked):
    (done.path / name).symlink_to(songs)
    assert f"{name} is a link" in use(open_box(), tool)["error"]
    assert (everything_in(songs), asked) == ([songs / "one.wav"], [])


@pytest.mark.parametrize(
    ("tool", "name"),
    [("make_sample", name) for name in ("out", "model", "adapter", "lyrics_file", "noise", "planner", "audio")]
    + [("export_adapter", "out"), ("extend_job", "out"), ("extend_job", "data")],
)
def test_no_argument_leads_outside(tool, name, open_box, done, tmp_path, asked):
    assert use(open_box(), tool, **{name: str(tmp_path / "elsewhere")})["argument"] == name
    assert not asked and not (tmp_path / "elsewhere").exists()


def test_a_fast_sample_downloads_no_model_that_the_host_does_not_list(open_box, done, asked):
    assert (use(open_box(models=["acestep"]), "make_sample", fast=True)["argument"], asked) == ("fast", [])
    for models in (None, ["acestep", "acestep-turbo"]):
        assert "path" in use(open_box(models=models), "make_sample", fast=True)
        assert asked.pop()["model"] == "acestep-turbo"


def test_stable_audios_distilled_model_passes_where_its_base_does_by_default(open_box, root, songs, asked):
    finished(root / "done", songs, model="stable-audio")
    assert use(open_box(models=["stable-audio"]), "make_sample", fast=True)["argument"] == "fast"
    assert "path" in use(open_box(), "make_sample", fast=True)
    assert asked.pop()["model"] == "stabilityai/stable-audio-3-small-music"


def test_a_run_on_songs_that_may_no_longer_be_read_is_not_extended(open_box, done, root):
    assert "data must lie inside" in use(open_box(allow=[]), "extend_job")["error"]
    assert not (root / "done-2").exists()


def test_a_sample_waits_behind_a_run_and_is_collected_by_the_same_call(open_box, done, root, songs, asked):
    box = open_box()
    start(box, songs, "busy")
    reaches(root / "busy", 4)
    assert use(box, "make_sample", step=3)["argument"] == "step", "a mistake does not wait"
    waiting = use(box, "make_sample")
    assert (waiting["still_working"], waiting["waiting_for"], asked) == (True, "busy", [])
    box.call("pause_job", {"job_id": "busy", "release": True})
    until(lambda: asked)
    paths = [use(box, "make_sample")["path"] for _ in range(2)]
    assert paths == [str(done.path / "samples" / f"sample-{number}.wav") for number in (1, 2)]
    assert [request["adapter"] for request in asked] == [done.path] * 2


def test_a_run_waits_behind_a_sample(open_box, done, songs, asked, monkeypatch):
    began = threading.Event()
    may_end = threading.Event()
    monkeypatch.setattr(Workbench, "ask", lambda *_: began.set() or (may_end.wait() and Written(path="")))
    box = open_box()
    sampling = threading.Thread(target=use, args=(box, "make_sample"))
    sampling.start()
    began.wait()
    try:
        assert use(box, "extend_job")["state"] == "queued"
    finally:
        may_end.set()
    sampling.join()
    until(lambda: state(box, "done-2") != "queued")


def test_an_export_is_made_once_and_says_where_to_put_it(open_box, done, asked):
    first, second = (use(open_box(), "export_adapter") for _ in range(2))
    assert first == second and len(asked) == 1
    assert first["path"] == str(done.path / "exports" / "done-step-5-comfyui.safetensors")
    assert first["instructions"] == ["Put it there."]


def test_an_extension_is_a_new_job_that_counts_from_the_steps_done_and_waits_its_turn(open_box, done, root, songs):
    box = open_box()
    before = done.settings_file.read_bytes()
    assert use(box, "extend_job", more_steps=None)["argument"] == "more_steps"
    assert use(box, "extend_job", out="done")["argument"] == "out"
    assert use(box, "extend_job")["job_id"] == "done-2"
    longer = RunFolder(root / "done-2").read_settings()
    assert (longer.steps, longer.resume_from, done.settings_file.read_bytes()) == (7, done.path, before)
    assert "stop it" in use(box, "extend_job", "done-2")["error"]
    queued = use(box, "extend_job", more_steps=None, more_hours=2)
    assert (queued["job_id"], queued["state"]) == ("done-3", "queued")
    assert "has not trained yet" in use(box, "make_sample", "done-3")["error"]
    (songs / "finish").touch()
    until(lambda: state(box, "done-3") == "done")
    longer = RunFolder(root / "done-3").read_settings()
    assert (longer.steps, longer.hours) == (None, 2)


def label(box, data, **record):
    return box.call("set_labels", {"data": str(data), "labels": [{"file": "one.wav", "caption": "surf", **record}]})


def test_labels_go_to_the_studios_edits_and_later_runs_take_them(open_box, done, root, songs):
    assert label(open_box(), songs, file=str(songs / "one.wav"), bpm=120) == {"labelled": 1}
    box = open_box(max_jobs=2)
    label(box, songs, caption="surf rock", bpm=None)
    edits = LabelEdits(root).of(songs, ["one.wav"])["one.wav"]
    assert {name: edit.text for name, edit in edits.items()} == {"caption": "surf rock", "bpm": "120"}
    assert everything_in(songs) == [songs / "one.wav"]
    start(box, songs, "new")
    use(box, "extend_job")
    for name in ("new", "done-2"):
        assert "surf rock" in (RunFolder(root / name).read_settings().labels / "labels.csv").read_text("utf-8")


@posix
def test_labels_keep_to_the_songs_of_a_readable_folder(open_box, root, songs, tmp_path):
    outside = shutil.copytree(songs, tmp_path / "outside")
    (songs / "notes.txt").touch()
    box = open_box()
    assert label(box, outside)["argument"] == "data"
    for file in ("../outside/one.wav", str(outside / "one.wav"), "absent.wav", "notes.txt", "a\0.wav", None, 5):
        assert label(box, songs, file=file)["argument"] == "labels"
    assert label(box, songs, bpm="fast")["argument"] == "labels"
    assert "did you mean genre?" in label(box, songs, gnere="surf")["error"]
    assert label(open_box(allow=[tmp_path]), tmp_path, file="songs/one.wav")["argument"] == "data"
    assert not list(tmp_path.rglob("*.csv"))
    (root / "labels").symlink_to(songs)
    assert "by a link" in label(box, songs)["error"]
    assert everything_in(songs) == [songs / "notes.txt", songs / "one.wav"]


@posix
def test_a_status_names_the_latest_previews_of_a_moved_run_and_none_behind_a_link(open_box, done, songs):
    done.previews.mkdir()
    for name in ("a_0.wav", "a_2.wav", "a_5.wav"):
        (done.previews / name).touch()
    (done.previews / "b_5.wav").symlink_to(songs / "one.wav")
    events = [
        {"event": "preview", "global_step": step, "path": f"/old/previews/{name}", "base_path": "/old/previews/a_0.wav"}
        for step, name in ((2, "a_2.wav"), (5, "a_5.wav"), (5, "b_5.wav"))
    ]
    done.events_file.write_text("".join(json.dumps(event) + "\n" for event in events))
    assert open_box().call("job_status", {"job_id": "done"})["previews"] == [
        {"step": 5, "path": str(done.previews / "a_5.wav")},
        {"step": 0, "path": str(done.previews / "a_0.wav")},
    ]
