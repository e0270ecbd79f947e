import json
import shutil

import pytest
import torch

from tests.support import no_hub, train_here
from tests.trainer.conftest import largest_difference, named, progress
from tests.trainer.families.acestep.support import gradients, unsettle
from tests.trainer.families.acestep_planner.support import BASE, PLANNER, prepared, write_songs
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.requests import CheckupRequest
from woodshed_schemas.runs.resolve import detect_family, resolve_settings
from woodshed_trainer.data.draw import Draw
from woodshed_trainer.doctor.checkup import run_checks
from woodshed_trainer.families import doctor_hooks
from woodshed_trainer.families.acestep_planner.encoding import form_of
from woodshed_trainer.families.acestep_planner.loss import token_losses
from woodshed_trainer.families.acestep_planner.trainee import AceStepPlanner
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.ranks import Ranks
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.setup import cadence
from woodshed_trainer.state.history import Measurement
from woodshed_trainer.training import validation
from woodshed_trainer.training.stepping import Stepper


def test_three_songs_lower_the_held_out_loss_and_the_kept_step_has_its_plans_checked(planner_run):
    out, events = planner_run
    report = json.loads((out / "report.json").read_text())
    assert (report["verdict"], report["file_agrees"]) == ("too_few_to_tell", True)  # one song is held out
    assert report["best_loss"] < report["base_loss"]
    assert list(report["held_out_by_part"])[:2] == ["metadata", "codes 1 of 8"]
    assert not report["held_out_by_level"] and not report["training_by_level"]
    assert f"plans sampled at step {report['best_folder_step']} neither loop nor end early" in report["finding"]
    assert any("experimental" in note.message for note in named(events, "note"))
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "part of the plan" in page and "noise" not in page.partition("<body>")[2].partition("Your songs")[0]


def test_a_stop_within_a_step_resumes_to_the_same_weights(planner_job, planner_run, tmp_path, monkeypatch):
    out = tmp_path / "run"
    real = AceStepPlanner.losses

    def losses(self, draws):
        if draws[0].position == 6 and draws[0].timestep is None:
            (out / "stop").write_text("now")
        return real(self, draws)

    with monkeypatch.context() as patch:
        patch.setattr(AceStepPlanner, "losses", losses)
        assert train_here(**planner_job, device="cpu", preview_every=0, out=out)[-1].event == "stopped"
    assert progress(out / "checkpoint-3")["passes"] == 1
    assert "No plans were sampled" in train_here(out=out)[-1].message
    assert largest_difference(planner_run[0], out) == 0


def losses_by_token(family, item):
    prompt, think = family.song(item).wordings["full"]
    vocabulary = family.layout.vocabulary
    return token_losses(
        family.model, prompt, [*think, *vocabulary.code_ids(family.features(item)), vocabulary.end], CPU
    )


def test_songs_count_by_their_tokens_in_a_step_and_in_the_held_out_loss(tmp_path):
    family, items = prepared(write_songs(tmp_path, (1, 8)), max_grad_norm=0)
    unsettle(family.model)
    wanted = torch.cat([losses_by_token(family, item) for item in items]).mean()
    wanted.backward()
    wanted_gradients = gradients(family.model)
    family.model.zero_grad()

    probes = family.costs.probes(items)
    measured = Measurement(step=0, losses=validation.measure(family, Ranks(), items, probes))
    assert measured.loss == pytest.approx(wanted.item()) and cadence.passes(probes) == 2
    stepper = Stepper(family, Ranks())
    draws = [Draw(item, 0, 0, timestep=0) for item in items]
    for draw in draws:
        stepper.accumulate([draw], draws)
    torch.testing.assert_close(gradients(family.model), wanted_gradients)
    assert stepper.update(0).loss == pytest.approx(wanted.item())


def test_draws_take_both_forms_of_metadata_and_sometimes_no_prompt():
    forms = [form_of(Draw(None, seed, seed), 0.2) for seed in range(500)]
    shares = [forms.count(form) / len(forms) for form in ("full", "short", "unconditional")]
    assert shares == pytest.approx([0.4, 0.4, 0.2], abs=0.06)


def test_a_song_too_long_for_the_context_is_cut_with_a_warning_and_has_no_ending(tmp_path):
    watch = Watch()
    family, (short, long) = prepared(write_songs(tmp_path, (2, 60)), watch=watch, context_tokens=256)
    song = family.song(long)
    (warning,) = watch.warnings
    assert (
        f"1.pt is too long for the planner's context of 256 tokens, so only its first {song.codes / 5:.0f}" in warning
    )
    assert song.tokens <= 256 and not song.whole and family.song(short).whole
    assert f"duration: {song.codes // 5}\n" in family.layout.vocabulary.decode(song.wordings["full"].think)
    (loss,) = family.losses([Draw(long, 0, 0, timestep=0)])
    assert loss.values.item() == pytest.approx(losses_by_token(family, long)[: song.target_tokens()].mean().item())


def test_lyrics_that_fill_the_context_are_refused_by_the_name_of_their_song(tmp_path):
    with pytest.raises(SettingsError, match=r"lyrics of 0\.pt take [\d,]+ tokens.*context of 4,096"):
        prepared(write_songs(tmp_path, (20,), lyrics="over and over again\n" * 900))


def test_the_planner_is_trained_only_when_it_is_named_and_keeps_the_variant_beside_it(tmp_path):
    checkpoints = shutil.copytree(PLANNER.parent, tmp_path / "app", ignore=shutil.ignore_patterns("*turbo"))
    assert detect_family(str(checkpoints), no_hub) == ("acestep", str(checkpoints / BASE.name))
    assert detect_family("ACE-Step/acestep-5Hz-lm-4B", no_hub)[0] == "acestep_planner"
    songs = write_songs(tmp_path / "songs", (1,))
    beside = resolve_settings({"data": songs, "model": checkpoints / PLANNER.name}, no_hub)
    assert (beside.family, beside.codes_model) == ("acestep_planner", str(checkpoints / BASE.name))
    assert resolve_settings({"data": songs, "model": "acestep-planner"}, no_hub).codes_model == "acestep"


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("model", PLANNER.with_name("Qwen3-Embedding-0.6B"), "holds no ACE-Step"),
        ("codes_model", PLANNER, "can't turn songs into codes"),
        ("codes_model", PLANNER.with_name("vae"), "holds no ACE-Step"),
        ("timestep_sampler", "uniform", "no setting called"),
        ("preview_steps", 4, "no sampling steps"),
        ("adapter", "dora", "should be 'lora'"),
    ],
)
def test_a_wrong_folder_or_setting_is_refused_by_name(name, value, words, tmp_path):
    with pytest.raises(SettingsError, match=words) as refusal:
        resolve_settings({"data": write_songs(tmp_path, (1,)), "model": PLANNER, name: value}, no_hub)
    assert refusal.value.argument == name


@pytest.mark.slow
def test_the_doctor_finds_random_weights_mechanically_sound(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor_hooks, "SOUND_SECONDS", 1)
    request = CheckupRequest(family="acestep_planner", model=PLANNER, device="cpu", precision="fp32", folder=tmp_path)
    *_, tried = run_checks(request, tmp_path, Watch())
    statuses = {check.name: check.status for check in tried.checks}
    assert {check.status for check in tried.checks if check.kind == "mechanical"} == {"ok"}, tried
    assert (statuses["Base loss"], statuses["Sign"], statuses["Timestep"]) == ("failed", "failed", "skipped")
