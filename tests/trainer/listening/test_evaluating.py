"""Two recipes, songs added to one of them, and a stranger's adapter are put to one test."""

import json
import shlex
import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import train_here
from tests.trainer.conftest import continue_into, named, write_tune
from tests.trainer.families.stable_audio.cases import adapter
from tests.trainer.report.accounts import account
from woodshed.cli import main
from woodshed.cli.parser import parse
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import RunFolder
from woodshed_trainer.process import commands
from woodshed_trainer.report.ranking import Contest, Scored, ranked
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.state.history import Measurement

FILE = "adapter_model.safetensors"


def report_of(run):
    return RunFolder(run).read_report()


def evaluate(*adapters, **values):
    return commands.evaluate({"adapters": adapters, **values}, Watch())


@pytest.fixture(scope="module")
def shed(job, tmp_path_factory):
    """Runs with the default split. The stranger's adapter undoes what the bold run learned."""
    root = tmp_path_factory.mktemp("shed")
    songs = shutil.copytree(job["data"], root / "songs")
    recipe = job | {"data": songs, "holdout": None, "accumulate": 1, "steps": 8, "validate_every": 8}
    shed = SimpleNamespace(root=root, songs=songs, **{name: root / name for name in ("bold", "timid", "more", "other")})
    shed.events = train_here(**recipe, out=shed.bold)
    train_here(**recipe | {"lr": 3e-4, "rank": 2}, out=shed.timid)
    for number in range(4):
        write_tune(songs / f"new {number}.wav", 100 + number)
    continue_into(shed.bold, shed.more, accept_changed_data=True)
    shed.other.mkdir()
    shutil.copy(shed.bold / "best" / "adapter_config.json", shed.other)
    tensors = load_file(shed.bold / "best" / FILE)
    save_file({name: -t if "lora_B" in name else t for name, t in tensors.items()}, shed.other / FILE)
    return shed


@pytest.mark.slow
def test_all_are_ranked_on_the_songs_that_none_trained_on(shed):
    answer = evaluate(shed.timid, shed.other, shed.more, shed.bold, data=shed.songs)
    timid, other, more, bold = answer.adapters
    assert [one.rank for one in (more, bold, timid, other)] == [1, 2, 3, 4]
    assert set(answer.measured_on) == report_of(shed.more).held_out_by_item.keys()
    assert (len(bold.trained_on), len(more.trained_on), other.trained_on) == (5, 7, [])
    assert set(answer.left_out) == set(more.trained_on)
    assert bold.gain == pytest.approx(1 - bold.loss / answer.base_loss)
    assert (bold.loss, more.loss) == pytest.approx((report_of(shed.more).base_loss, report_of(shed.more).best_loss))
    assert (more.beats_base, other.beats_base, other.behind_best, other.past_known) == (True, False, True, False)


@pytest.mark.slow
def test_added_songs_are_judged_by_what_the_new_run_adds(shed):
    before = report_of(shed.bold)
    after = report_of(shed.more)
    assert any("With 3 songs held out" in event.message for event in named(shed.events, "note"))
    assert (after.step, after.from_adapter, after.gain_on_old.items, after.gain_on_new.items) == (12, True, 3, 2)
    for name, change in before.held_out_by_item.items():
        assert after.held_out_by_item[name].base_loss == pytest.approx(change.best_loss)


@pytest.mark.slow
def test_with_no_unseen_song_all_are_measured_and_that_is_said(shed, tmp_path):
    name = min({f"{number}.wav" for number in range(8)} - report_of(shed.bold).held_out_by_item.keys())
    shutil.copy(shed.songs / name, tmp_path / "renamed.wav")
    answer = evaluate(shed.bold / "checkpoint-8", shed.bold / "best" / FILE, data=tmp_path)
    checkpoint, file = answer.adapters
    assert answer.measured_on == checkpoint.trained_on == ["renamed.wav"] and "rewards memory" in answer.message
    assert checkpoint.loss == pytest.approx(file.loss) and checkpoint.loss < answer.base_loss
    with pytest.raises(SettingsError, match="does not exist"):
        evaluate(shed.bold, tmp_path / "absent", data=tmp_path)


@pytest.mark.slow
def test_the_list_shows_gains_what_differs_and_which_tests_are_others(shed, capsys):
    main(["list", str(shed.root), "--json"])
    bold, more, timid = json.loads(capsys.readouterr().out)["runs"]
    assert [run["test"] for run in (bold, more, timid)] == [1, 2, 1]
    assert timid["gain"] == report_of(shed.timid).gain.share
    assert timid["differs"] == {"steps": 8, "lr": 3e-4, "rank": 2}
    main(["list", str(shed.root)])
    printed = capsys.readouterr().out
    assert f"{more['gain']:.2%} (test 2)" in printed and "--lr 0.0003" in printed and "can't be compared" in printed
    assert report_of(shed.timid).recipe.items() >= {"lr": 3e-4, "rank": 2, "adapter": "lora"}.items()


@pytest.mark.slow
def test_the_reports_command_finishes_on_every_song(shed, tmp_path):
    run = shutil.copytree(shed.more, tmp_path / "more")
    report = report_of(run)
    assert "woodshed resume more --out more-all --holdout 0" in (run / "report.html").read_text("utf-8")
    _, command, *words = shlex.split(report.finish_command)
    given = parse(command, words)
    finished = tmp_path / "finished"
    continue_into(run, finished, holdout=given["holdout"], steps=given["steps"])
    history = json.loads((finished / f"checkpoint-{report.finish.steps}" / "state.json").read_text())["history"]
    assert history["uses"].keys() == {song.name for song in shed.songs.glob("*.wav")}
    assert report_of(finished).keep == "adapter"


@pytest.mark.slow
def test_a_resume_from_one_of_the_runs_own_steps_starts_with_those_weights(shed, tmp_path):
    run = shutil.copytree(shed.more, tmp_path / "more")
    shutil.copy(shed.other / FILE, run / "best" / FILE)
    continue_into(run, tmp_path / "next", init_adapter=run / "best", holdout=0, steps=1, lr=1e-9)
    torch.testing.assert_close(load_file(tmp_path / "next" / "adapter" / FILE), load_file(shed.other / FILE))


@pytest.mark.parametrize(
    ("by_song", "behind"), [([0.02, 0.021, 0.019, 0.02], True), ([0.03, -0.02, 0.02, -0.01], False)]
)
def test_a_lead_counts_only_if_the_songs_agree_on_it(by_song, behind, tmp_path):
    run = account([0.05], songs=4, noise=0)
    base, second = run.history.measurements
    first = Measurement(step=0, losses=[loss * (1 - by_song[n // 5]) for n, loss in enumerate(second.losses)])
    broken = Measurement(step=0, losses=[float("nan")] * len(base.losses))
    entrant = SimpleNamespace(given=tmp_path, name="one", step=None)
    scores = [Scored(entrant, measured, [], past_known=True) for measured in (broken, second, first)]
    answer = ranked(Contest("acestep", "songs", run.held_out, [], run.history.probes, base, scores))
    assert [(one.rank, one.behind_best) for one in answer.adapters] == [(3, True), (2, behind), (1, False)]
    assert answer.adapters[0].loss is None


@pytest.mark.slow
def test_stable_audio_adapters_of_any_kind_are_measured_in_any_order(stopped_run):
    run = stopped_run("stable-audio")
    data = RunFolder(run).read_settings().data
    given = [run, adapter("dora-rows"), adapter("lora-xs")]
    forward, backward = (evaluate(*order, data=data, trigger="myband") for order in (given, given[::-1]))
    losses = [one.loss for one in forward.adapters]
    assert losses == [one.loss for one in reversed(backward.adapters)]
    assert len({forward.base_loss, *losses}) == 4
