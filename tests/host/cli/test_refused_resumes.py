"""Each refusal of a resume ends with a command, and each test runs the one that it was given."""

import json
import pickle
import shlex
import shutil

import pytest

import woodshed
from tests.host.cli.scripted import REFUSING
from tests.host.cli.support import call, reaches
from tests.host.scripted import posix
from woodshed_schemas.display.flags import as_typed
from woodshed_schemas.display.wordings import in_terminal
from woodshed_schemas.messages import given, setting, worded
from woodshed_schemas.runs.remedies import Remedy, in_python


@pytest.fixture
def stopped(songs, scripted, tmp_path, monkeypatch):
    """At step 1 of 5, where it stops again unless `max_hours` is taken out."""
    monkeypatch.chdir(tmp_path)
    run = woodshed.train(data=songs, out="my run", steps=5, max_hours=1, python=scripted).run
    stored = json.loads((run / "settings.json").read_text())
    stored["settings"]["max_hours"] = None
    (run / "settings.json").write_text(json.dumps(stored))
    (songs / "finish").touch()
    return run


def advised(text):
    """The words after the program's name."""
    words = shlex.split(text.rpartition(", run: ")[2])
    return words[1 + next(index for index, word in enumerate(words) if word.endswith("woodshed")) :]


def called(text, **more):
    arguments = text.rpartition(", run: woodshed.resume")[2].removesuffix(")")
    return eval(f"woodshed.resume{arguments}, **more)", {"woodshed": woodshed, "more": more}).wait()


@pytest.mark.slow
@posix
@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        ("--lr 0.5 --no-estimate", "--lr 0.5 --no-estimate --out 'my run-2'"),
        ("--lr 0.5 --out songs", "--lr 0.5 --out 'my run-2'"),
        ("--rank 8 --dropout banana --threads 1", "--threads 1"),
        ("--data nowhere", ""),
        ("--steps 1", "--out 'my run-2' --steps 5"),
    ],
)
def test_a_mistake_is_answered_with_the_nearest_command_that_works(stopped, scripted, capsys, words, wanted):
    refused = call(capsys, "resume", "my run", *words.split(), "--python", scripted)
    assert (refused.code, refused.out) == (2, "")
    assert advised(refused.err) == ["resume", "my run", *shlex.split(wanted), "--python", str(scripted)]
    assert call(capsys, *advised(refused.err)).code == 0


@pytest.mark.slow
@posix
def test_a_finished_run_is_offered_more_steps_in_a_new_folder(stopped, scripted, capsys):
    call(capsys, "resume", stopped, "--python", scripted)
    (stopped.parent / "my run-2").mkdir()
    refused = call(capsys, "resume", stopped, "--python", scripted)
    assert "folder with --out" in refused.err
    assert call(capsys, *advised(refused.err)).code == 0
    assert woodshed.status("my run-3").global_step == 10
    with pytest.raises(woodshed.SettingsError, match="folder with out") as refusal:
        woodshed.resume(stopped, lr=0.5)
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)
    result = called(str(refusal.value), python=scripted)
    assert (result.global_step, woodshed.attach(result.run).run.read_settings().lr) == (10, 0.5)


@posix
def test_a_live_run_is_offered_its_status_and_a_paused_one_a_plain_waking(songs, scripted, tmp_path, capsys):
    job = woodshed.start(data=songs, out=tmp_path / "run", steps=5, python=scripted)
    reaches(job.run.path, 4)
    assert "running" in call(capsys, *advised(call(capsys, "resume", job.run.path).err)).out
    job.pause()
    assert call(capsys, *advised(call(capsys, "resume", job.run.path, "--memory", 3).err)).code == 0
    assert job.state == "running"


@posix
def test_what_only_the_user_can_mend_is_said_to_come_first(stopped, songs, scripted, capsys):
    songs.rename("elsewhere")
    refused = call(capsys, "resume", stopped, "--python", scripted)
    assert "its new place with --data. Once that is mended" in refused.err
    shutil.move("elsewhere", songs)
    assert call(capsys, *advised(refused.err)).code == 0
    assert "my run" in call(capsys, *advised(call(capsys, "resume", "mistyped").err)).out


@posix
def test_resume_auto_with_other_settings_offers_the_run_as_it_is(stopped, songs, scripted, capsys):
    refused = call(capsys, "train", songs, "--out", stopped, "--resume", "auto", "--rank", 8, "--python", scripted)
    assert call(capsys, *advised(refused.err)).code == 0
    assert woodshed.status(stopped).state == "done"


@pytest.mark.slow
@posix
def test_the_trainers_refusal_leaves_the_run_stopped_and_names_the_way_on(stopped, songs, scripted, capsys):
    (songs / "edited").touch()
    refused = call(capsys, "resume", stopped, "--python", scripted)
    assert (refused.code, "accept_changed_data" in refused.err, "Carry on with" in refused.out) == (2, False, False)
    assert advised(refused.err)[:5] == ["resume", "my run", "--accept-changed-data", "--out", "my run-2"]
    standing = woodshed.status(stopped)
    assert (standing.state, standing.global_step, standing.error) == ("stopped", 1, None)
    assert advised(call(capsys, "status", stopped).out) == advised(refused.err)[:5]
    assert woodshed.attach(stopped).wait().refused
    assert call(capsys, *advised(refused.err)).code == 0

    result = woodshed.resume(stopped, out="gentler", lr=1e-5, python=scripted).wait()
    assert (result.state, result.refused, "--" in result.error) == ("failed", True, False)
    assert called(result.error, python=scripted).run.name == "gentler"

    (songs / "edited").unlink()
    assert woodshed.resume(stopped, python=scripted).wait().state == "done"
    assert woodshed.status(stopped).refusal is None


@posix
def test_a_change_that_the_trainer_refuses_is_left_out(stopped, scripted, capsys):
    refused = call(capsys, "resume", stopped, "--out", "next", "--seed", REFUSING, "--python", scripted, "--json")
    assert json.loads(refused.out.splitlines()[-1])["message"] == refused.err.strip()
    assert "Once that is mended" not in refused.err
    assert call(capsys, *advised(refused.err)).code == 0


def test_settings_are_named_in_the_callers_words_and_file_names_are_left_alone(tmp_path):
    names = "/a/clip_seconds and keep_checkpoints.wav; "
    reason = names + "lower " + setting("keep_checkpoints") + ", or use " + given({"rank": 8, "device": "cpu"}) + "."
    assert worded(reason, in_terminal) == names + "lower --keep-checkpoints, or use --rank 8 and --device cpu."
    assert "or use rank=8 and device='cpu'." in in_python(reason, Remedy("Run:", tmp_path))
    typed = as_typed({"skip": ["a,b", "c"], "betas": [0.9, 0.99], "optimizer_args": {"eps": 1}, "trigger": "-x"})
    assert shlex.join(typed) == """--skip a,b --skip c --betas 0.9,0.99 --optimizer-args '{"eps": 1}' --trigger=-x"""
