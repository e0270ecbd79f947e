import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

import woodshed
from tests.host.cli.scripted import REFUSING
from tests.host.cli.support import call, reaches, until
from tests.host.scripted import posix
from tests.host.tools.support import start, state
from woodshed.tools.definitions import TOOLS
from woodshed.tools.statuses import brief, whole
from woodshed_schemas.runs.folder import Refusal, RunFolder, Status
from woodshed_schemas.settings.paths import path_settings


def test_the_schemas_are_short_and_carry_the_settings_own_bounds_and_nothing_dangerous(open_box):
    offered = open_box().schemas()
    schemas = {schema["name"]: schema["parameters"] for schema in offered}
    names = "inspect_data set_labels plan_training start_training job_status pause_job resume_job stop_job"
    assert list(schemas) == [*names.split(), "extend_job", "make_sample", "export_adapter", "list_jobs"]
    assert len(json.dumps(offered)) < 7500
    for name, schema in schemas.items():
        jsonschema.Draft202012Validator.check_schema(schema)
        assert all(field["description"] for field in schema["properties"].values())
        assert set(schema.get("required", ())) <= schema["properties"].keys()
        accepted = TOOLS[name].arguments
        assert not path_settings(accepted) and not {"python", "optimizer", "config"} & accepted.model_fields.keys()
        lists_all = accepted.model_fields.keys() == schema["properties"].keys()
        assert schema.get("additionalProperties", True) is not lists_all
    assert schemas["start_training"]["required"] == ["data", "out"]
    assert schemas["start_training"]["properties"]["rank"]["maximum"] == 4096


def test_a_setting_that_is_not_listed_is_still_taken(open_box, root, songs):
    start(open_box(), songs, "a", accumulate=3, seed=7)
    stored = RunFolder(root / "a").read_settings()
    assert (stored.accumulate, stored.seed) == (3, 7)


def test_folders_are_listed_with_no_trainer(open_box, songs, tmp_path):
    for folder in ("Live/1999", "demos", ".hidden"):
        (songs / folder).mkdir(parents=True)
    if os.name == "posix":
        (songs / "way-out").symlink_to(tmp_path)
    box = open_box(python=tmp_path / "no such interpreter")
    assert box.call("inspect_data")["folders"] == [str(songs), str(songs / "demos"), str(songs / "Live")]
    assert box.call("inspect_data", {"data": "Live", "folders": True})["folders"] == [str(songs / "Live" / "1999")]
    assert box.call("inspect_data", {"data": str(tmp_path), "folders": True})["argument"] == "data"


@posix
@pytest.mark.parametrize(
    "arguments",
    [
        {"out": "../elsewhere"},
        {"out": "{outside}/run"},
        {"out": "way-out/run"},
        {"out": "."},
        {"out": ".woodshed-queue.json"},
        {"out": "aux"},
        {"out": "a\0b"},
        {"out": "x" * 300},
        {"data": "{outside}"},
        {"data": "../outside"},
        {"data": "way-out"},
        {"data": "linked"},
        {"data": "absent"},
        {"model": "{outside}"},
        {"model": "someone/ace-step-fork"},
        {"python": "{outside}/python"},
        {"optimizer": "my.own.Optimizer"},
        {"cache": "{outside}"},
        {"init_adapter": "{outside}"},
        {"epochs": 0.9},
        {"steps": True},
        {"resolution": 64},
    ],
    ids=lambda arguments: str(arguments)[:40],
)
def test_an_argument_past_the_limits_is_named_and_nothing_is_made(arguments, open_box, root, songs, tmp_path):
    box, outside = open_box(), tmp_path / "outside"
    shutil.copytree(songs, outside)
    (root / "way-out").symlink_to(outside)
    (root / "linked").mkdir()
    (root / "linked" / "song.wav").symlink_to(outside / "one.wav")
    [(name, value)] = arguments.items()
    value = value.format(outside=outside) if isinstance(value, str) else value
    before = sorted(tmp_path.rglob("[!.]*"))
    result = box.call("start_training", {"data": str(songs), "out": "run", name: value})
    assert (result["is_error"], result["argument"]) == (True, name)
    assert sorted(tmp_path.rglob("[!.]*")) == before


@pytest.mark.slow
def test_the_trainer_keeps_to_the_readable_folders_when_a_dataset_json_names_others(open_box, songs, tmp_path):
    from woodshed_trainer.process.demo import write_tunes

    write_tunes(tmp_path / "private")
    shutil.copy(tmp_path / "private" / "tune in C.wav", songs / "mine.wav")
    paths = [songs / "mine.wav", tmp_path / "private" / "tune in D.wav", "../private/tune in E.wav"]
    samples = [{"audio_path": str(path), "caption": "long " * 100} for path in paths]
    (songs / "dataset.json").write_text(json.dumps({"samples": samples}))
    found = open_box(python=None).call("inspect_data", {"data": "dataset.json", "estimate": False})
    assert [item["path"] for item in found["items"]] == [str(songs / "mine.wav")]
    assert found["skipped_count"] == 2 and len(found["items"][0]["caption"]) <= 160


def test_a_job_is_told_the_readable_folders_too(open_box, root, songs):
    start(open_box(), songs, "a")
    reaches(root / "a", 1)
    assert f"Readable: {songs}:{root}" in (root / "a" / "events.jsonl").read_text()


def test_only_the_listed_models_pass_and_the_first_is_the_default(open_box, songs):
    box = open_box(models=["stable-audio"])
    assert start(box, songs, "a", model="acestep")["argument"] == "model"
    assert start(box, songs, "a")["job_id"] == "a"
    choices = [schema["parameters"]["properties"].get("model") for schema in box.schemas()]
    assert [choice["enum"] for choice in choices if choice] == [["stable-audio"]] * 2
    assert "acestep" not in json.dumps(choices)


@pytest.mark.slow
def test_a_listed_folder_may_hold_its_model_further_down(open_box, root, songs, tmp_path):
    from woodshed_trainer.families.acestep.miniature import write_miniature

    variant = write_miniature(tmp_path / "models")
    assert start(open_box(models=[tmp_path / "models"]), songs, "a")["job_id"] == "a"
    assert RunFolder(root / "a").read_settings().model == str(variant) != str(tmp_path / "models")


@posix
@pytest.mark.parametrize("tool", ["job_status", "pause_job", "resume_job", "stop_job"])
def test_a_job_outside_the_root_is_out_of_reach(tool, open_box, root, songs, scripted, tmp_path):
    box = open_box()
    with woodshed.start(data=songs, out=tmp_path / "theirs", python=scripted) as job:
        (root / "link").symlink_to(job.run.path)
        for job_id in ("../theirs", str(job.run.path), "link", "unknown"):
            assert box.call(tool, {"job_id": job_id})["argument"] == "job_id"
        assert job.state in ("starting", "running")


def test_stored_settings_that_name_a_class_are_not_resumed(open_box, root, songs, scripted):
    woodshed.start(data=songs, out=root / "a", optimizer="my.own.Optimizer", python=scripted).close()
    assert "class to import" in open_box().call("resume_job", {"job_id": "a"})["error"]


def test_arguments_may_be_json_text_with_nulls(open_box, songs):
    box = open_box()
    assert box.call("plan_training", json.dumps({"data": str(songs), "model": None, "steps": None}))["seconds"] == 120
    assert box.call("list_jobs", "") == {"job_count": 0, "jobs": []}
    assert box.call("list_jobs", "[1")["is_error"] and box.call("close")["is_error"]


def test_job_status_details_are_as_the_command_line_gives_and_it_keeps_a_late_refusal(open_box, root, songs, capsys):
    box = open_box()
    start(box, songs, "a", seed=REFUSING)
    until(lambda: state(box, "a") == "failed")
    answer = box.call("job_status", {"job_id": "a", "details": True})
    assert answer.items() >= json.loads(call(capsys, "status", root / "a", "--json").out).items()
    short = box.call("job_status", {"job_id": "a"})
    assert short["error"] == "It went wrong; mend it." and not {"guard_pid", "folder_inode"} & short.keys()


def test_a_status_gives_the_refusal_of_a_resume_unasked():
    refusal = Refusal(message="Too little memory.", argument="memory", run="a")
    status = Status(state="stopped", refusal=refusal).model_dump(mode="json")
    assert brief("a", status)["refusal"] == status["refusal"]


def test_a_status_waits_for_news_and_not_for_a_job_that_has_ended(open_box, root, songs, monkeypatch):
    box = open_box()
    start(box, songs, "a")
    reaches(root / "a", 4)
    waiting = {"job_id": "a", "wait_seconds": 3600}
    assert box.call("job_status", waiting | {"wait_seconds": 0.01})["state"] == "running"
    looks = []

    def look(*arguments):
        looks.append(whole(*arguments))
        if len(looks) == 3:
            (songs / "finish").touch()
        return looks[-1]

    monkeypatch.setattr("woodshed.tools.statuses._LOOK_SECONDS", 0.01)
    monkeypatch.setattr("woodshed.tools.statuses.whole", look)
    assert box.call("job_status", waiting)["state"] == "done" and len(looks) > 3
    looks.clear()
    assert box.call("job_status", waiting)["state"] == "done" and len(looks) == 1


@pytest.mark.slow
def test_the_queue_survives_a_restart_and_moves_with_no_call(open_box, root, songs):
    with open_box() as box:
        answers = [start(box, songs, out) for out in ("a", "deep/b", "c", "d")]
        assert [answer.get("queue_position") for answer in answers] == [None, 1, 2, 3]
        assert start(box, songs, "c")["argument"] == start(box, songs, "a/inner")["argument"] == "out"
        assert (state(box, "c", "stop_job"), state(box, "d", "pause_job")) == ("stopped", "paused")
    (songs / "finish").touch()
    woodshed.attach(root / "a").wait()
    assert not (root / "deep").exists()
    box = open_box()
    reaches(root / "deep" / "b", 5)
    until(lambda: state(box, "deep/b") == "done")
    listed = {job["job_id"]: job["state"] for job in box.call("list_jobs")["jobs"]}
    assert listed == {"a": "done", "deep/b": "done", "c": "stopped", "d": "paused"}
    for job_id in "cd":
        state(box, job_id, "resume_job")
    until(lambda: state(box, "c") == state(box, "d") == "done")


@pytest.mark.slow
def test_a_resume_waits_its_turn_and_a_paused_job_keeps_its_place(open_box, root, songs):
    box = open_box()
    start(box, songs, "a")
    reaches(root / "a", 4)
    start(box, songs, "b")
    state(box, "a", "stop_job")
    reaches(root / "b", 4)
    assert (state(box, "b", "pause_job"), state(box, "a", "resume_job")) == ("paused", "queued")
    assert box.call("job_status", {"job_id": "a"})["global_step"] == 4
    (songs / "finish").touch()
    state(box, "b", "resume_job")
    until(lambda: state(box, "a") == "done")


def test_a_queued_job_that_can_no_longer_start_fails_and_the_next_goes_on(open_box, root, songs):
    box = open_box()
    more = shutil.copytree(songs, songs / ".more")  # hidden, so that it is no part of the other jobs' songs
    for data, out in ((songs, "a"), (more, "b"), (songs, "c")):
        start(box, data, out)
    shutil.rmtree(more)
    (songs / "finish").touch()
    until(lambda: state(box, "c") == "done")
    answer = box.call("job_status", {"job_id": "b"})
    assert answer["state"] == "failed" and "more" in answer["error"]


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_job_whose_song_changed_while_it_waited_starts_only_when_asked_again(open_box, root, songs, is_stopped):
    box = open_box()
    for out in "abc":
        start(box, songs, out)
    if is_stopped:
        state(box, "b", "stop_job")
    (songs / "one.wav").write_text("retagged")
    (songs / "finish").touch()
    until(lambda: state(box, "c") == "failed")
    if is_stopped:
        box.call("resume_job", {"job_id": "b"})
    answer = box.call("job_status", {"job_id": "b"})
    assert answer["state"] == "failed" and "(one.wav)" in answer["error"]
    assert not (root / "b").exists()
    state(box, "b", "resume_job")
    until(lambda: state(box, "b") == "done")


def test_a_damaged_run_holds_up_neither_the_list_nor_the_queue(open_box, root, songs):
    box = open_box()
    (root / "broken").mkdir()
    (root / "broken" / "settings.json").write_text('{"format_version": 1}')
    os.utime(root / "broken", (0, 0))
    assert start(box, songs, "a")["state"] in ("starting", "running")
    assert [job["job_id"] for job in box.call("list_jobs")["jobs"]] == ["a"]


@pytest.mark.slow
def test_two_servers_on_one_root_keep_to_the_limit_together(open_box, songs):
    boxes = [open_box(max_jobs=2), open_box(max_jobs=2)]
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda n: start(boxes[n % 2], songs, f"job{n}"), range(6)))
    assert sorted(answer.get("queue_position", 0) for answer in answers) == [0, 0, 1, 2, 3, 4]
