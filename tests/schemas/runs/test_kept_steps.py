"""What a run's folder and a step's number mean, and what is refused before any model is loaded."""

import json
import shutil

import pytest

import woodshed
from tests.support import REFERENCE, no_hub
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import STEP_FILE, RunFolder
from woodshed_schemas.runs.kept_steps import choose
from woodshed_schemas.runs.listening import resolve_compare, resolve_export
from woodshed_schemas.runs.resolve import resolve_sample
from woodshed_schemas.settings import AceStepSettings

MODEL = REFERENCE / "acestep" / "checkpoints" / "acestep-v15-base"


def report(run, **fields):
    overfit = {"state": "done", "step": 40, "keep": "best", "best_folder_step": 15, "headline": "It overfit."}
    run.report_json.write_text(json.dumps(overfit | fields))


@pytest.fixture
def run(tmp_path):
    """It was best at step 15, previewed at 20 and 40, saved at 30 and 40, and ended at 40."""
    run = RunFolder(tmp_path / "mine")
    run.claim(AceStepSettings(family="acestep", model=MODEL, data=tmp_path, out=run.path))
    for folder, step in {run.best: 15, run.adapter: 40, run.kept(20): 20, run.kept(40): 40}.items():
        folder.mkdir(parents=True)
        (folder / STEP_FILE).write_text(f"{step}\n")
    for step in (30, 40):
        run.checkpoint(step).mkdir()
        (run.checkpoint(step) / "state.json").touch()
    report(run)
    return run


def test_each_step_is_listed_once_from_the_folder_that_needs_least_work(run):
    found = [(kept.step, kept.kind, kept.default) for kept in woodshed.kept_steps(run.path)]
    assert found == [(15, "best", True), (20, "kept", False), (30, "checkpoint", False), (40, "adapter", False)]


def test_a_bare_run_means_the_verdicts_step_and_any_other_choice_recalls_the_verdict(run):
    bare = choose(run.path, None, "run")
    assert (bare.path, bare.words) == (run.best, "Using step 15 (best/), which the verdict says to keep.")
    for last in (choose(run.path, 40, "run"), choose(run.adapter, None, "run")):
        assert (last.path, last.words) == (run.adapter, "Using step 40 (adapter/). The verdict says to keep step 15.")
    assert choose(run.checkpoint(30) / "state.json", None, "run").path == run.checkpoint(30)


def test_a_verdict_that_keeps_nothing_is_quoted(run):
    report(run, keep=None, headline="It copies a training song.", advice="Expect copies.")
    bare = choose(run.path, None, "run")
    assert bare.path == run.best and "says to keep" not in bare.words
    assert bare.doubt.endswith("It copies a training song. Expect copies.")


def test_a_folder_knows_its_step_better_than_a_report_that_lags(run):
    report(run, state="running", best_folder_step=10)
    assert choose(run.path, None, "run").words == "Using step 15 (best/), which the verdict so far says to keep."
    (run.best / STEP_FILE).unlink()
    assert choose(run.path, None, "run").step == 10


def test_without_best_a_run_means_the_same_step_elsewhere_or_says_that_it_is_gone(run):
    shutil.rmtree(run.best)
    bare = choose(run.path, None, "run")
    assert bare.path == run.adapter and "that folder is gone" in bare.doubt
    report(run, best_folder_step=20)
    assert choose(run.path, None, "run").path == run.kept(20)


@pytest.mark.parametrize("text", ["", "[]", '{"keep": 3}', "{"])
def test_a_damaged_report_leaves_the_best_step(run, text):
    run.report_json.write_text(text)
    assert choose(run.path, None, "run").words == "Using step 15 (best/), which has the lowest held-out loss."


def test_a_step_that_cannot_be_had_is_refused_with_those_that_can(run, tmp_path):
    def export(path, step=None):
        resolve_export({"run": path, "step": step, "target": "comfyui", "out": tmp_path / "new"}, list)

    for path, step, words in [
        (run.path, 25, "choose from 15, 20, 30, 40"),
        (run.best, 20, "is not step 20"),
        (run.kept_folder, None, "There is no adapter at"),
        (tmp_path, None, "There is no adapter at"),
    ]:
        with pytest.raises(SettingsError, match=words):
            export(path, step)
    for folder in (run.best, run.adapter, run.kept_folder, *run.checkpoints()):
        shutil.rmtree(folder)
    with pytest.raises(SettingsError, match="has saved no trained step yet"):
        export(run.path)


def test_a_samples_labels_are_read_as_a_songs_are(run, tmp_path):
    typed = {"keyscale": "Am", "timesignature": "6/8", "language": "French", "bpm": "92,5 BPM"}
    request = resolve_sample({"model": run.path, "out": tmp_path / "a.wav", **typed}, no_hub)
    assert [getattr(request, name) for name in typed] == ["A minor", "6", "fr", 92.5]
    assert (request.model, request.adapter) == (str(MODEL), run.path)


@pytest.mark.parametrize(
    ("given", "argument", "words"),
    [
        ({"keyscale": "banana"}, "keyscale", "such as F# minor"),
        ({"timesignature": "waltz"}, "timesignature", "beats in a bar"),
        ({"language": "Elvish"}, "language", "language code"),
        ({"lyrics": "l.txt"}, "lyrics", "give it with lyrics_file"),
        ({"lyrics": "/no such/words"}, "lyrics", "give it with lyrics_file"),
        ({"lyrics": "la la", "lyrics_file": __file__}, "lyrics_file", "not both"),
        ({"lyrics_file": "absent.txt"}, "lyrics_file", "does not exist"),
        ({"step": 3}, "step", "name the run"),
        ({"takes": 2, "noise": __file__}, "takes", "one or the other"),
        ({"takes": 3}, "out", "a-3.wav already exists"),
    ],
)
def test_a_sample_that_would_not_be_what_was_meant_is_refused(tmp_path, given, argument, words):
    (tmp_path / "a-3.wav").touch()
    with pytest.raises(SettingsError, match=words) as refusal:
        resolve_sample({"model": MODEL, "out": tmp_path / "a.wav", **given}, no_hub)
    assert refusal.value.argument == argument


def test_a_comparison_takes_six_steps_with_the_verdicts_unless_told_which(run, tmp_path):
    def steps(**given):
        return [kept.step for kept in resolve_compare({"run": run.path, "out": tmp_path / "c", **given}, no_hub).steps]

    for step in range(1, 40):
        run.kept(step).mkdir(exist_ok=True)
    assert steps() == [1, 9, 15, 24, 32, 40]
    assert steps(steps_kept="40, 0,20,20") == [20, 40]
    for given, words in [
        ({"steps_kept": [41]}, r"choose from 1, 2, .*10, \.\.\., 31, .*40"),
        ({"strengths": "1,2,3", "takes": 11}, "209 clips"),
        ({"strength": 2}, "give steps_kept and strengths"),
        ({"keyscale": "banana"}, "can't be read"),
        ({"out": run.path}, "never overwrites"),
    ]:
        with pytest.raises(SettingsError, match=words):
            steps(**given)
