import json

import numpy as np
import pytest

from tests.support import as_printed
from tests.trainer.report.accounts import account
from tests.trainer.report.simulation import NOISES, claimed, held_out_of, rising_gain
from woodshed_schemas.protocol.report import Copy
from woodshed_schemas.runs.folder import RunFolder
from woodshed_trainer.report import write_report
from woodshed_trainer.report.verdict import judge
from woodshed_trainer.state.history import Measurement, PreviewFile


def scaled(run, step, factors):
    """The base's losses times `factors`, as a measurement."""
    return Measurement(step=step, losses=np.multiply(run.history.measurements[0].losses, factors))


def with_one_step(factors, **shape):
    run = account([0], **shape)
    run.history.measurements[1] = scaled(run, 10, factors)
    return run


def previewed(run, *steps, copying=()):
    run.history.previews = [PreviewFile(step=step, name="demo", prompt="", path=f"{step}.wav") for step in steps]
    run.history.copies = [
        Copy(step=s, preview="demo", item="song 3.flac", seconds=83.2, similarity=0.93) for s in copying
    ]
    return run


@pytest.mark.parametrize(("songs", "windows"), [(2, 1), (3, 1), (5, 1), (6, 1), (32, 1)])
def test_a_steady_gain_is_learned_with_its_size_and_margin(songs, windows):
    verdict = judge(account([0.01, 0.02, 0.03], songs=songs, windows=windows))
    assert (verdict.verdict, verdict.keep, verdict.best_step) == ("learned", "best", 30)
    assert verdict.gain.share == pytest.approx(1 - verdict.best_loss / verdict.base_loss)
    assert verdict.gain.share == pytest.approx(0.03, abs=0.002)
    assert 0 < verdict.gain.margin < 0.01
    assert "give or take" in verdict.message and "Keep best/ (step 30)" in verdict.message


def test_one_song_is_too_few_to_tell_however_much_it_gains():
    verdict = judge(account([0.2, 0.4], songs=1, windows=2))
    assert (verdict.verdict, verdict.keep, verdict.gain.margin) == ("too_few_to_tell", "best", None)
    assert verdict.headline == "It measured 40% better, on too few songs to tell for sure."
    assert "woodshed evaluate" in as_printed(verdict.advice) and "--holdout" not in as_printed(verdict.advice)


@pytest.mark.parametrize("album", [8, 12])
def test_an_album_usually_proves_an_uneven_gain(album):
    assert claimed(rising_gain(0.03, 0.3), held_out_of(album), runs=150) >= 0.8


@pytest.mark.parametrize(
    ("previews", "copying", "closer"),
    [
        ((20, 40, 60, 80), (), 60),
        ((20, 80), (), 80),
        ((20, 40, 60, 80), (60,), 40),
        ((20, 40, 60), (40,), None),
        ((10, 20), (), None),
    ],
)
def test_a_later_step_is_offered_if_its_preview_copies_nothing(previews, copying, closer):
    run = account([0.02, 0.04, 0.03, 0.02, 0.02, 0.01, 0.01, 0.01], songs=3, kept_steps=list(previews))
    verdict = judge(previewed(run, 0, *previews, copying=copying))
    assert (verdict.best_step, verdict.closer_step) == (20, closer)
    assert (f"Step {closer} is closer" in verdict.advice) == (closer is not None)
    assert ("not adapter/" in verdict.advice) == (closer != 80)


def test_a_run_finishes_from_its_last_step_unless_that_is_worse():
    learned = judge(account([0.01, 0.02, 0.03, 0.04], songs=3)).finish
    assert (learned.steps, learned.from_best) == (50, False)
    overfit = judge(account([0.02, 0.04, 0.02, -0.01], songs=3)).finish
    assert (overfit.steps, overfit.from_best) == (8, True)  # one epoch of the eight songs
    assert judge(account([0, 0], noise=0)).finish is None


def test_the_gain_on_added_songs_is_told_from_that_on_the_old():
    run = with_one_step(np.repeat([1.01, 1.01, 0.9], 5), songs=3)
    run.history.added = ["held 2.flac", "song 0.flac"]
    verdict = judge(run)
    assert (verdict.gain_on_old.share, verdict.gain_on_new.share) == pytest.approx((-0.01, 0.1))
    assert "raised the error on 2 old songs by 1%. This run lowered the error on 1 new song by 10%" in verdict.finding


@pytest.mark.parametrize(
    ("by_song", "expected", "keep"),
    [
        ([0.97, 0.99], "too_few_to_tell", "best"),
        ([0.97, 0.971], "learned", "best"),
        ([0.4, 0.75], "learned", "best"),
        ([0.97, 0.98, 0.975], "learned", "best"),
        ([0.9, 0.99, 1.01, 0.98, 1.02], "too_few_to_tell", "best"),
        ([1.03, 1.01], "too_few_to_tell", None),
        ([1.5], "too_few_to_tell", None),
    ],
)
def test_a_few_songs_prove_a_gain_only_if_they_agree_or_all_gain_much(by_song, expected, keep):
    verdict = judge(with_one_step(np.repeat(by_song, 5), songs=len(by_song)))
    assert (verdict.verdict, verdict.keep) == (expected, keep)


def test_a_rise_on_too_few_songs_still_points_away_from_the_last_step():
    verdict = judge(account([0.02, 0.04, 0.0], songs=1, windows=2))
    assert verdict.verdict == "too_few_to_tell" and "risen again" in verdict.finding
    assert "Keep best/ (step 20) rather than adapter/" in verdict.advice


def test_a_small_but_consistent_gain_is_learned_and_called_small():
    verdict = judge(account([0.0003, 0.0006], noise=0.00005))
    assert verdict.verdict == "learned"
    assert "0.06" in verdict.finding and "hard to hear" in verdict.advice


def test_a_perfectly_regular_gain_of_no_size_is_no_effect():
    verdict = judge(account([1e-7, 2e-7], noise=0))
    assert (verdict.verdict, verdict.keep) == ("no_effect", None)
    assert "higher --lr" in as_printed(verdict.advice)


def test_unchanged_losses_leave_the_base_as_the_best_step():
    verdict = judge(account([0, 0], noise=0))
    assert (verdict.verdict, verdict.best_step, verdict.best_folder_step) == ("no_effect", 0, 10)
    assert verdict.best_loss == verdict.base_loss


@pytest.mark.slow
@pytest.mark.parametrize("songs", [2, 3, 5, 10])
def test_the_luckiest_of_twenty_noisy_steps_is_called_a_gain_once_in_twenty_at_most(songs):
    def any_noise(random, songs):
        return list(NOISES.values())[random.integers(len(NOISES))](random, songs)

    assert claimed(any_noise, songs, runs=300) <= 0.05


@pytest.mark.parametrize("songs", [3, 5, 10])
def test_a_gain_that_songs_share_is_nearly_always_found(songs):
    assert claimed(rising_gain(0.03, 0.1), songs, runs=40) >= 0.95


def test_many_probes_of_songs_that_disagree_are_not_many_proofs():
    by_song = [0.9, 0.97, 0.98, 0.99, 1.02, 1.03, 1.02, 1.01]
    verdict = judge(with_one_step(np.repeat(by_song, 40), songs=8, windows=8))
    assert verdict.verdict == "no_effect" and verdict.best_step == 10
    assert "could be chance" in verdict.finding


def test_one_song_cannot_carry_two_that_got_worse():
    verdict = judge(with_one_step(np.repeat([0.8, 1.001, 1.001], 20), songs=3, windows=4))
    assert (verdict.verdict, verdict.keep) == ("too_few_to_tell", None)


def test_duplicates_count_as_one_song():
    run = account([0.03], songs=6)
    for item in run.held_out[:3]:
        item.group = "the same take"
    assert judge(run).gain.items == 4


def test_one_large_gain_among_small_ones_does_not_hide_that_every_song_improved():
    assert judge(with_one_step(np.repeat([0.7, 0.995, 0.99, 0.995, 0.99, 0.995], 5), songs=6)).verdict == "learned"


def test_a_clear_gain_at_one_noise_level_is_learned():
    assert judge(with_one_step([1.002, 1.002, 1.002, 1.002, 0.8] * 5, songs=5)).verdict == "learned"


def test_a_gain_that_is_given_back_is_overfit_and_names_the_step_to_keep():
    verdict = judge(account([0.02, 0.04, 0.02, -0.01]))
    assert (verdict.verdict, verdict.keep, verdict.best_step) == ("overfit", "best", 20)
    assert "Keep best/ (step 20), not adapter/" in verdict.advice


def test_a_clear_rise_is_overfit_however_large_the_gain_before_it():
    assert judge(account([0.5, 0.6, 0.55])).verdict == "overfit"


def test_a_slight_slip_from_the_best_step_is_not_overfit():
    verdict = judge(account([0.02, 0.04, 0.039, 0.037]))
    assert (verdict.verdict, verdict.best_step) == ("learned", 20)


@pytest.mark.parametrize(("slope", "expected"), [(-0.01, "overfit"), (0.01, "no_effect")])
def test_a_run_that_only_got_worse_recommends_neither_folder(slope, expected):
    run = account([-0.02, -0.05, -0.1])
    run.history.curve = [(step, 1 + slope * step) for step in range(1, 31)]
    verdict = judge(run)
    assert (verdict.verdict, verdict.keep, verdict.best_step) == (expected, None, 0)
    assert "higher than the base" in verdict.finding
    assert "The best trained step, 10, is no proven gain" in verdict.advice


def test_nothing_held_out_is_unmeasured():
    verdict = judge(account([0.1], songs=0))
    assert (verdict.verdict, verdict.keep, verdict.base_loss, verdict.best_step) == (
        "unmeasured",
        "adapter",
        None,
        None,
    )
    assert "woodshed evaluate" in as_printed(verdict.advice) and "--holdout" not in as_printed(verdict.advice)


def test_before_the_first_trained_measurement_the_verdict_is_still_to_come():
    verdict = judge(account([], state="running"))
    assert verdict.verdict == "unmeasured" and "yet" in verdict.headline
    assert verdict.base_loss > 0


@pytest.mark.parametrize("songs", [0, 2])
def test_a_copy_outranks_the_losses_and_names_the_song_and_the_time(songs):
    run = account([0.01, 0.02, 0.03], songs=songs)
    assert judge(previewed(run, 0, 30)).verdict != "copies"
    verdict = judge(previewed(run, 0, 30, copying=[30]))
    assert (verdict.verdict, verdict.keep) == ("copies", None)
    assert "song 3.flac at 1:23" in verdict.message


def test_the_best_step_is_cleared_of_copying_only_by_a_clean_preview_at_or_after_it():
    run = account([0.02, 0.04, 0.02, 0.01])
    assert judge(previewed(run, 0, 20, 40, copying=[40])).keep == "best"
    unchecked = judge(previewed(run, 0, 10, 40, copying=[40]))
    assert unchecked.keep is None and "Step 20 is earlier but had no preview" in unchecked.advice


def test_rounding_in_the_exported_file_changes_nothing():
    run = account([0.01, 0.03])
    before = judge(run)
    run.reloaded = Measurement(step=20, losses=np.float16(run.history.measurements[2].losses).tolist())
    after = judge(run)
    assert after.file_agrees and after.message == before.message


@pytest.mark.parametrize(("factor", "expected"), [(1, "no_effect"), (0.985, "learned"), (np.nan, "unmeasured")])
def test_an_exported_file_that_differs_is_judged_in_place_of_the_memory(factor, expected, tmp_path):
    run = account([0.01, 0.03])
    run.reloaded = scaled(run, 20, factor)
    verdict = write_report(RunFolder(tmp_path), run)
    assert (verdict.verdict, verdict.file_agrees) == (expected, False)
    assert "does not behave like the model that was trained" in verdict.message
    written = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert written["best_loss"] == (None if np.isnan(factor) else pytest.approx(factor * written["base_loss"]))


def test_report_json_holds_the_verdict_and_the_loss_by_level_and_song(tmp_path):
    run = with_one_step([1, 1, 1, 1, 0.5] * 6, songs=6)
    run.history.bucket_sums[9], run.history.bucket_counts[9] = 3.0, 4
    verdict = write_report(RunFolder(tmp_path), run)
    written = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    base, trained = run.history.measurements
    assert [written[key] for key in ("verdict", "base_loss", "best_loss", "best_step", "message")] == [
        "learned", base.loss, trained.loss, 10, verdict.message,
    ]  # fmt: skip
    ratios = {
        timestep: part["best_loss"] / part["base_loss"] for timestep, part in written["held_out_by_level"].items()
    }
    assert ratios == pytest.approx({"0.1": 1, "0.3": 1, "0.5": 1, "0.7": 1, "0.9": 0.5})
    assert written["held_out_by_item"]["held 1.flac"]["base_loss"] == pytest.approx(np.mean(base.losses[5:10]))
    assert written["training_by_level"] == [{"low": 0.9, "high": 1.0, "loss": 0.75, "draws": 4}]
