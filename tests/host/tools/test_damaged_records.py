"""One bad record is named, and everything else works."""

import json

import pytest

from tests.host.cli.support import call, reaches, until
from tests.host.tools.support import start, state


@pytest.fixture
def queue_file(open_box, root, songs):
    """`a` is running, `b` and `c` wait, and no toolbox is open."""
    with open_box() as box:
        for out in "abc":
            start(box, songs, out)
    reaches(root / "a", 4)
    return root / ".woodshed-queue.json"


def listed(box):
    answer = box.call("list_jobs")
    return {job["job_id"]: job["state"] for job in answer["jobs"]}, " ".join(answer.get("warnings", []))


def test_a_cut_queue_keeps_the_jobs_before_the_cut_and_launches_none_with_half_its_settings(queue_file, open_box, root):
    text = queue_file.read_text()
    queue_file.write_text(text[: text.rindex('"model"')])
    box = open_box()
    jobs, warnings = listed(box)
    assert jobs == {"a": "running", "b": "queued", "c": "failed"}
    assert ".woodshed-queue" in warnings
    state(box, "a", "stop_job")
    reaches(root / "b", 1)
    assert ".woodshed-queue.damaged.json" in listed(box)[1]


@pytest.mark.slow
@pytest.mark.parametrize("text", ["\0" * 50, "[1]"])
def test_a_queue_that_is_no_queue_disables_nothing(queue_file, open_box, songs, text):
    queue_file.write_text(text)
    box = open_box()
    assert (state(box, "a"), state(box, "a", "pause_job")) == ("running", "paused")
    assert str(queue_file) in listed(box)[1]
    assert start(box, songs, "d")["queue_position"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("record", "words"),
    [({"settings": {"family": "kazoo"}}, "kazoo"), ({"settings": {"family": []}}, "family"), (5, "damaged")],
)
def test_a_queued_job_with_a_bad_record_fails_and_the_next_gets_its_turn(queue_file, open_box, songs, record, words):
    queue_file.write_text(json.dumps(json.loads(queue_file.read_text()) | {"b": record}))
    box = open_box()
    (songs / "finish").touch()
    until(lambda: state(box, "c") == "done")
    until(lambda: state(box, "b") != "queued")  # the queue is saved once `c` has been launched
    answer = box.call("job_status", {"job_id": "b"})
    assert (answer["state"], words in answer["error"]) == ("failed", True)


@pytest.mark.parametrize("damage", [lambda file: file.write_text('{"forma'), lambda file: file.unlink()])
def test_a_running_job_with_damaged_settings_keeps_its_place_and_can_be_stopped(open_box, root, songs, damage):
    box = open_box()
    start(box, songs, "a")
    reaches(root / "a", 4)
    damage(root / "a" / "settings.json")
    assert start(box, songs, "b")["state"] == "queued"
    jobs, warnings = listed(box)
    assert (jobs["a"], str(root / "a" / "settings.json") in warnings) == ("running", True)
    state(box, "b", "stop_job"), state(box, "a", "stop_job")
    until(lambda: state(box, "a") == "stopped")


def test_a_job_named_like_a_record_is_steered_like_any_other(open_box, root, songs):
    box = open_box()
    assert start(box, songs, "p/settings.json")["job_id"] == "p/settings.json"
    assert start(box, songs, "p/other")["state"] == "queued"
    state(box, "p/other", "stop_job"), state(box, "p/settings.json", "stop_job")
    until(lambda: state(box, "p/settings.json") == "stopped")


def test_a_verdict_that_is_no_text_is_named_and_the_run_still_shows(open_box, root, songs, capsys):
    (songs / "finish").touch()
    box = open_box()
    start(box, songs, "a")
    until(lambda: state(box, "a") == "done")
    (root / "a" / "report.json").write_text('{"verdict": 5, "message": ["no"]}')
    for words in (("list", root), ("status", root / "a")):
        shown = call(capsys, *words)
        assert (shown.code, "done" in shown.out, "report.json is damaged" in shown.out) == (0, True, True)
    assert listed(box)[0] == {"a": "done"}
