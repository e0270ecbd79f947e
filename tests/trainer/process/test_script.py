import json
import signal
import subprocess
import sys

import pytest

from tests.support import SCRIPT
from tests.trainer.conftest import flags, largest_difference
from woodshed_schemas.display.wordings import in_terminal
from woodshed_schemas.events import PREFIX
from woodshed_schemas.messages import unpacked, worded
from woodshed_schemas.runs.folder import RunFolder


def run_script(*words, cwd):
    ran = subprocess.run([sys.executable, SCRIPT, *words], capture_output=True, text=True, cwd=cwd)
    assert all(line.startswith(PREFIX) for line in ran.stdout.splitlines())
    return ran, [json.loads(line.removeprefix(PREFIX)) for line in ran.stdout.splitlines()]


@pytest.mark.slow
def test_under_a_batch_scheduler_sigterm_is_a_clean_stop_and_the_same_command_resumes(job, unbroken, tmp_path):
    words = [*flags(job), "--out", "run", "--resume", "auto", "--training-intensity", "10"]
    with subprocess.Popen([sys.executable, SCRIPT, *words], stdout=subprocess.PIPE, text=True, cwd=tmp_path) as first:
        next(line for line in first.stdout if '"event": "step"' in line)
        first.send_signal(signal.SIGTERM)
        assert '"event": "stopped"' in first.stdout.readlines()[-1]
    assert first.returncode == 3
    assert json.loads((tmp_path / "run" / "status.json").read_text())["state"] == "stopped"

    saved = RunFolder(tmp_path / "run").checkpoints()[-1]
    with subprocess.Popen([sys.executable, SCRIPT, *words], stdout=subprocess.PIPE, text=True, cwd=tmp_path) as hurried:
        next(line for line in hurried.stdout if '"libraries"' in line)
        hurried.send_signal(signal.SIGHUP), hurried.send_signal(signal.SIGINT)  # a stop, then a forced one
        forced = json.loads(hurried.stdout.readlines()[-1].removeprefix(PREFIX))
    assert (f"checkpoint-{forced['global_step']}", forced["checkpoint"]) == (saved.name, str(saved))

    changed, events = run_script(*words, "--seed", "1", cwd=tmp_path)
    assert (changed.returncode, events[-1]["argument"]) == (2, "seed")
    second, events = run_script(*words, cwd=tmp_path)
    assert (second.returncode, events[-1]["event"]) == (0, "done")
    assert largest_difference(tmp_path / "run", unbroken[0]) == 0
    status = json.loads((tmp_path / "run" / "status.json").read_text())
    assert (status["state"], status["global_step"]) == ("done", 6)
    recorded = [json.loads(line) for line in (tmp_path / "run" / "events.jsonl").read_text().splitlines()]
    assert [worded(unpacked(event), in_terminal) for event in recorded[-len(events) :]] == events
    third, again = run_script(*words, cwd=tmp_path)
    assert (third.returncode, again) == (0, events[-1:]), "a finished run is left as it is"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"data": "nowhere"}, "does not exist"),
        ({"data": "empty"}, "holds no audio"),
        ({"data": "broken"}, "song.wav"),
        ({"model": "empty"}, "holds no ACE-Step"),
        ({"rank": 0}, "rank can't be"),
        ({"out": "empty"}, "already exists"),
        ({"out": "runs/aux"}, "reserved"),
        ({"stpes": 1}, "--stpes"),
    ],
)
def test_a_mistake_gets_one_sentence_and_leaves_no_folder(job, tmp_path, changes, words):
    (tmp_path / "empty").mkdir()
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "song.wav").write_text("not audio")
    ran, events = run_script(*flags(job | {"out": "runs/mine"} | changes), cwd=tmp_path)
    assert (ran.returncode, events[-1]["refused"]) == (2, True)
    assert len(ran.stderr.splitlines()) == 1
    assert words in ran.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["broken", "empty"]
