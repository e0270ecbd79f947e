"""`doctor --model`: each check passes on what is right, and fails on the fault that it is for."""

import copy
import functools
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from benchmarks import stable_audio_weights as stable_audio_miniature
from tests.trainer.families.ddpm.support import tiny_unet, write_pipeline
from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.protocol.requests import CheckupRequest
from woodshed_trainer.doctor import checks as checks_module
from woodshed_trainer.doctor import checkup as doctor
from woodshed_trainer.doctor.checkup import prepare, run_checks
from woodshed_trainer.families import doctor_hooks as seam
from woodshed_trainer.families import family_named
from woodshed_trainer.families.acestep import doctor_hooks as acestep_hooks
from woodshed_trainer.families.acestep import miniature as acestep_miniature
from woodshed_trainer.families.acestep import model as acestep_model
from woodshed_trainer.families.acestep import sampling as acestep_sampling
from woodshed_trainer.families.ddpm import load as ddpm_load
from woodshed_trainer.families.ddpm import loss as ddpm_loss
from woodshed_trainer.families.ddpm import model as ddpm_model
from woodshed_trainer.families.ddpm.locating import locate
from woodshed_trainer.families.stable_audio import model as stable_audio_model
from woodshed_trainer.families.stable_audio import vae
from woodshed_trainer.runtime.watch import Stop, Watch

MUSIC = ["acestep", "stable_audio"]
REAL = "google/ddpm-cifar10-32"
QUALITY = {"VAE", "Base loss", "Sign", "Timestep"}


@pytest.fixture(scope="module", autouse=True)
def _short():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(seam, "SOUND_SECONDS", 1)
        patch.setattr(checks_module, "STEPS", 1)
        yield


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {
        "acestep": acestep_miniature.write_miniature(folder / "acestep"),
        "stable_audio": stable_audio_miniature.write_miniature(folder),
        "ddpm": write_pipeline(folder / "ddpm", tiny_unet(16, 2)),
    }


@pytest.fixture(scope="module")
def real():
    try:
        return locate(REAL, Watch()).layout
    except WoodshedError as error:
        pytest.skip(f"needs the hub: {error}")


def asked(family, model, folder):
    return CheckupRequest(family=family, model=model, device="cpu", precision="fp32", folder=folder), folder


def answer(family, model, folder, watch=None):
    *_, last = run_checks(*asked(family, model, folder), watch or Watch())
    return last


def named(tried, status):
    return {check.name for check in tried.checks if check.status == status}


def loaded(family, model, folder):
    checks = prepare(*asked(family, model, folder), Watch())
    checks.files()
    checks.loading()
    return checks


@pytest.fixture(scope="module")
def ready(models, tmp_path_factory):
    """Gives checks that have measured nothing yet, on a miniature that is loaded only once."""
    load = functools.cache(lambda family: loaded(family, models[family], tmp_path_factory.mktemp(family)))
    return lambda family: copy.copy(load(family))


@pytest.mark.slow
def test_real_weights_pass_every_check_with_room_to_spare(real, tmp_path):
    tried = answer("ddpm", REAL, tmp_path)
    checks = {check.name: check for check in tried.checks}
    assert named(tried, "ok") == checks.keys() - {"VAE"}
    assert checks["VAE"].status == "skipped" and "has no VAE" in checks["VAE"].text
    figures = checks["Base loss"].figures
    assert 5 * figures["loss"] < figures["limit"] * figures["zero_loss"]
    assert tried.verdict.startswith("Every check passed")


def swapped(weights):
    first, second = (f"up_blocks.3.resnets.{index}.conv2.weight" for index in (1, 2))
    return weights | {first: weights[second], second: weights[first]}


def transposed(weights):
    square = (name for name, weight in weights.items() if weight.ndim > 1 and weight.shape[0] == weight.shape[1])
    return weights | {name: weights[name].transpose(0, 1) for name in square}


@pytest.mark.slow
@pytest.mark.parametrize("damage", [swapped, transposed])
def test_real_weights_in_the_wrong_places_fail_the_loss_and_differ_from_stock(real, damage, tmp_path, monkeypatch):
    weights = damage(ddpm_load.read_weights(real))
    monkeypatch.setattr(ddpm_load, "read_weights", lambda folder: weights)
    checks = loaded("ddpm", real, tmp_path)
    assert not checks.base_loss().passed
    assert not checks.tuned_pass().passed


@pytest.mark.slow
def test_real_weights_fail_under_a_wrong_sign_and_under_a_wrong_scale_of_timesteps(real, tmp_path, monkeypatch):
    predict = ddpm_loss.predict
    wrong_sign = loaded("ddpm", real, tmp_path)
    wrong_scale = copy.copy(wrong_sign)
    monkeypatch.setattr(ddpm_loss, "predict", lambda unet, noisy, steps: -predict(unet, noisy, steps))
    assert not wrong_sign.sign().passed
    assert not wrong_sign.base_loss().passed
    monkeypatch.setattr(ddpm_loss, "predict", lambda unet, noisy, steps: predict(unet, noisy, steps / 999))
    assert not wrong_scale.timestep().passed


@pytest.mark.slow
@pytest.mark.parametrize("family", [*MUSIC, "ddpm"])
def test_random_weights_fail_the_checks_of_quality_and_no_others(family, models, tmp_path):
    tried = answer(family, models[family], tmp_path)
    assert named(tried, "failed") == QUALITY - named(tried, "skipped")
    assert named(tried, "ok") == {"Files", "Loading", "Tuned pass", "Steps", "Export"}
    assert "which is what random weights do" in tried.verdict
    assert tried.seconds_per_clip > 0 and tried.peak_memory_bytes > 2**27


def ideal_velocity(checks):
    """The best that a model can answer when it knows the test sound's latents."""
    mean, std = checks.trainee.features(checks.item), 0
    if checks.trainee.settings.family == "acestep":
        std = checks.trainee.encodings.latents(checks.item).read("std")

    def velocity(noisy, t):
        surprise = noisy - (1 - t) * mean
        return surprise * (t - (1 - t) * std**2) / ((1 - t) ** 2 * std**2 + t**2) - mean

    return velocity


@pytest.mark.parametrize("family", MUSIC)
@pytest.mark.parametrize(
    ("sign", "heard", "failing"),
    [
        (1, lambda t: t, set()),
        (-1, lambda t: t, {"base_loss", "sign"}),
        (1, lambda t: 1 - t, {"timestep"}),
        (1, lambda t: t * 1000, {"timestep"}),
    ],
    ids=["right", "sign", "reversed", "scale"],
)
def test_an_ideal_music_model_passes_unless_a_convention_is_wrong(family, sign, heard, failing, ready, monkeypatch):
    checks = ready(family)
    velocity = ideal_velocity(checks)
    monkeypatch.setattr(
        type(checks.trainee.in_use), "forward", lambda _, noisy, t, *others: sign * velocity(noisy, heard(t))
    )
    failed = {name for name in ("base_loss", "sign", "timestep") if not getattr(checks, name)().passed}
    assert failed >= failing if failing else not failed


@pytest.mark.parametrize(("share", "status"), [(0.75, "ok"), (0.81, "warning"), (0.94, "warning"), (0.96, "failed")])
def test_a_loss_near_that_of_predicting_zero_is_a_warning_before_it_is_a_failure(share, status, ready, monkeypatch):
    checks = ready("stable_audio")
    velocity = ideal_velocity(checks)
    scale = 1 - share**0.5  # The ideal is exact here, so this leaves `share` of the loss.
    monkeypatch.setattr(type(checks.trainee.in_use), "forward", lambda _, noisy, t, *others: scale * velocity(noisy, t))
    assert doctor._run("Base loss", checks).status == status
    assert status == "failed" or checks.sign().passed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("in_bf16", "in_fp32", "status", "verdict"),
    [
        (0.22, 0, "warning", "No check failed"),
        (0.22, 0.22, "failed", "report it"),
        (2, 0, "failed", "Train it in fp32"),
    ],
    ids=["rounding", "wrong code", "wrong in bf16 alone"],
)
def test_a_pass_that_is_off_in_bf16_is_repeated_in_fp32(
    in_bf16, in_fp32, status, verdict, models, tmp_path, monkeypatch
):
    hooks = family_named("ddpm").doctor
    stock = hooks.stock_prediction

    def off(self, *arguments):
        error = in_fp32 if self.hardware.precision == "fp32" else in_bf16
        return stock(self, *arguments) / (1 + error)

    monkeypatch.setattr(hooks, "stock_prediction", off)
    monkeypatch.setattr(doctor, "_CHECKS", {name: doctor._CHECKS[name] for name in ("Files", "Loading", "Tuned pass")})
    request = CheckupRequest(family="ddpm", model=models["ddpm"], device="cpu", precision="bf16", folder=tmp_path)
    *_, tried = run_checks(request, tmp_path, Watch())
    assert (tried.precision, tried.checks[-1].status) == ("bf16", status)
    assert tried.checks[-1].figures["fp32_error"] == pytest.approx(in_fp32, abs=1e-3)
    assert verdict in tried.verdict


@pytest.mark.parametrize("family", MUSIC)
@pytest.mark.parametrize(
    ("returned", "passes"),
    [(lambda sound: -sound.roll(40, -1), True), (torch.zeros_like, False), (lambda sound: sound.flip(-1), False)],
    ids=["another phase", "silence", "another tune"],
)
def test_a_vae_passes_if_it_keeps_the_sound_whatever_its_phase(family, returned, passes, ready, monkeypatch):
    checks = ready(family)

    def encoder(pieces):
        return [torch.cat([piece, piece], 1) for piece in pieces]  # the posterior's mean, then its scale

    def decoder(latents):
        return [returned(torch.cat(latents).T).T]

    monkeypatch.setattr(acestep_hooks, "load_vae_encoder", lambda layout, device: encoder)
    monkeypatch.setattr(acestep_sampling, "load_vae_decoder", lambda layout, device: decoder)
    monkeypatch.setattr(vae.Coder, "__call__", lambda coder, blocks: iter(blocks))
    monkeypatch.setattr(vae.Coder, "decoded", lambda coder, latents, on_tile: returned(latents.T))
    assert checks.vae().passed == passes


TUNED = {"acestep": acestep_model.Block, "stable_audio": stable_audio_model.Block, "ddpm": ddpm_model.Block}


@pytest.mark.parametrize("family", TUNED)
def test_a_tuned_block_that_is_slightly_wrong_is_caught(family, ready, monkeypatch):
    forward = TUNED[family].forward
    monkeypatch.setattr(TUNED[family], "forward", lambda *given: forward(*given) + 0.02 * forward(*given).flip(-1))
    assert not ready(family).tuned_pass().passed


@pytest.mark.parametrize("family", [*MUSIC, "ddpm"])
def test_an_export_of_stale_weights_is_caught(family, ready, tmp_path, monkeypatch):
    checks = ready(family)
    checks.trainee.export(tmp_path, 0)
    assert checks.steps().passed
    monkeypatch.setattr(
        checks.trainee, "export", lambda folder, step: shutil.copytree(tmp_path, folder, dirs_exist_ok=True)
    )
    outcome = checks.export()
    assert not outcome.passed and outcome.figures["error"] == pytest.approx(1, abs=0.2)


def test_steps_that_climb_are_caught(models, tmp_path):
    checks = loaded("ddpm", models["ddpm"], tmp_path)
    for parameter in checks.trainee.unet.parameters():
        parameter.register_hook(torch.neg)
    assert not checks.steps().passed


def test_a_missing_weight_is_named_and_the_vae_is_still_tried(models, tmp_path):
    model = shutil.copytree(models["stable_audio"], tmp_path / "model")
    weights = load_file(models["stable_audio"] / "model.safetensors")
    del weights["model.model.transformer.project_in.weight"]
    save_file(weights, model / "model.safetensors")
    tried = answer("stable_audio", model, tmp_path)
    assert (named(tried, "error"), named(tried, "failed"), named(tried, "ok")) == ({"Files"}, {"VAE"}, set())
    assert "lacks the weight transformer.proj_in.weight" in tried.checks[0].text
    assert "random" not in tried.verdict


def test_a_check_that_raises_says_where_and_the_later_ones_run(models, tmp_path, monkeypatch):
    monkeypatch.setattr(family_named("ddpm").doctor, "stock_prediction", lambda *given: 1 / 0)
    tried = answer("ddpm", models["ddpm"], tmp_path)
    (broken,) = (check for check in tried.checks if check.status == "error")
    assert "ZeroDivisionError" in broken.text and "test_checkup.py:" in broken.text
    assert {"Steps", "Export"} <= named(tried, "ok")
    assert "would go wrong" in tried.verdict


def test_weights_that_are_not_finite_pass_nothing_that_uses_them(tmp_path):
    unet = tiny_unet(16, 2)
    unet.conv_in.weight.data[0] = torch.nan
    tried = answer("ddpm", write_pipeline(tmp_path / "model", unet), tmp_path)
    assert named(tried, "ok") == {"Files", "Loading"}
    assert next(check for check in tried.checks if check.name == "Base loss").figures["loss"] is None


def test_a_stop_within_a_check_is_not_taken_for_its_failure(models, tmp_path, monkeypatch):
    watch = Watch()
    predict = ddpm_loss.predict

    def interrupted(*given):
        watch.reason = "asked"
        return predict(*given)

    monkeypatch.setattr(ddpm_loss, "predict", interrupted)
    answers = []
    with pytest.raises(Stop):
        answers.extend(run_checks(*asked("ddpm", models["ddpm"], tmp_path), watch))
    assert [check.name for check in answers[-1].checks] == ["Files", "VAE", "Loading"]
