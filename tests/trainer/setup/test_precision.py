"""Choosing a precision, checking int8 on the model's own gradient, and keeping the choice."""

import dataclasses
import json
import math
import operator
import re

import pytest
import torch
from safetensors.torch import load_file

from tests.support import REFERENCE, train_here
from tests.trainer.conftest import continue_into, largest_difference, named, stop_at
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.requests import CheckupRequest
from woodshed_trainer.doctor.checkup import run_checks
from woodshed_trainer.modeling import frozen, int8_kernels, products, rates
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.setup import budget
from woodshed_trainer.training import quantising

pytestmark = pytest.mark.skipif(not int8_kernels.available(), reason="this build of torch has no int8 kernels")


def state(run):
    newest = max(run.glob("checkpoint-*"), key=lambda path: int(path.name.split("-")[1]))
    return json.loads((newest / "state.json").read_text())


def said(events, words):
    (message,) = (event.message for event in events if words in getattr(event, "message", ""))
    return message


def cosine(events):
    return float(re.search(r"cosine of (-?\d\.\d+)", said(events, "cosine"))[1])


@pytest.fixture
def cpu(monkeypatch):
    """Makes the miniature count as wide, on a CPU with the given speed-ups."""

    def measure(bf16, int8):
        monkeypatch.setattr("woodshed_trainer.families.acestep.estimates.NARROWEST_MODEL", 1)
        monkeypatch.setattr(rates, "speedups", lambda: rates.Speedups(bf16, int8))
        monkeypatch.setattr(rates, "kernel_gain", lambda: 0)

    return measure


@pytest.fixture
def spoil(monkeypatch):
    """Makes int8 wrong for the weights of these shapes."""
    real = products.quantise

    def install(shapes):
        def quantise(layer, *how):
            real(layer, *how)
            if tuple(layer.weight.shape) in shapes:
                layer.int8.scales *= -3

        monkeypatch.setattr(products, "quantise", quantise)

    return install


@pytest.mark.slow
def test_a_small_model_trains_in_fp32_and_says_why(unbroken):
    assert "cpu in fp32, since a model this small" in said(unbroken[1], "computes on")


def test_this_machine_is_measured_without_changing_its_threads():
    threads = torch.get_num_threads()
    assert min(dataclasses.astuple(rates.speedups())) > 0
    assert torch.get_num_threads() == threads


def test_a_cpu_that_lacks_a_kernel_is_measured_as_having_no_int8(monkeypatch):
    def lacking(self, x):
        raise RuntimeError("could not create a primitive descriptor")

    monkeypatch.setattr("woodshed_trainer.modeling.int8.LibraryWeight.forward", lacking)
    monkeypatch.setattr(rates, "speedups", rates.speedups.__wrapped__)
    assert not rates.speedups().int8_pays
    with pytest.raises(SettingsError, match="no int8 kernels"):
        rates.in_int8(CPU)


@pytest.mark.slow
def test_doctor_tries_the_arithmetic_that_a_run_would_choose(job, cpu, monkeypatch, tmp_path):
    cpu(2.8, 4.5)
    monkeypatch.setattr("woodshed_trainer.families.doctor_hooks.SOUND_SECONDS", 1)
    monkeypatch.setattr("woodshed_trainer.doctor.checks.STEPS", 1)
    request = CheckupRequest(family="acestep", model=job["model"], device="cpu", folder=tmp_path)
    *_, tried = run_checks(request, tmp_path, Watch())
    assert tried.precision == "int8"
    assert {check.status for check in tried.checks if check.kind == "mechanical"} == {"ok"}


def test_recomputing_a_block_does_not_change_how_its_layers_are_judged():
    torch.manual_seed(0)
    layer = products.FrozenLinear(64, 64).requires_grad_(False)
    products.quantise(layer)
    x = torch.randn(8, 64, requires_grad=True)

    def errors(call):
        with quantising._recording_errors({"layer": layer}) as found, products.unquantised({"layer": layer}):
            call(lambda x: layer(x).sin(), x).sum().backward()
        return found

    assert errors(frozen.recomputed) == errors(operator.call)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("speedups", "precision"),
    [((0.1, 2.1), "int8"), ((0.2, 1.2), "int8"), ((2.8, 4.5), "int8"), ((8, 8.5), "bf16"), ((0.1, 0.01), "fp32")],
)
def test_auto_takes_what_measures_fastest(job, cpu, speedups, precision):
    cpu(*speedups)
    assert commands.plan(job, Watch()).precision == precision
    assert commands.plan(job | {"kept_rules": ["unmeasured precision"]}, Watch()).precision != "int8"


@pytest.mark.slow
@pytest.mark.parametrize(("speedup", "warnings"), [(0.1, 1), (2.8, 0)])
def test_asking_for_bf16_is_warned_of_only_where_it_is_slow(job, cpu, speedup, warnings, tmp_path):
    cpu(speedup, 2.1)
    events = train_here(**job | {"steps": 1}, precision="bf16", out=tmp_path / "run")
    assert "in bf16, as asked" in said(events, "computes on")
    assert sum("slower in bf16" in event.message for event in named(events, "warning")) == warnings


@pytest.mark.slow
def test_an_int8_run_resumes_to_the_bit_on_a_machine_that_would_choose_otherwise(job, cpu, unbroken, tmp_path):
    cpu(2.8, 4.5)
    whole = train_here(**job, out=tmp_path / "whole")
    assert "in int8, with bf16" in said(whole, "computes on")
    assert 0.98 <= cosine(whole) <= 1
    assert largest_difference(tmp_path / "whole", unbroken[0]) > 0
    assert not named(whole, "warning")[len(named(unbroken[1], "warning")) :]

    train_here(stop_at(out := tmp_path / "broken", 2), **job, out=out)
    cpu(1, 1)
    train_here(out=out)
    assert largest_difference(out, tmp_path / "whole") == 0

    continue_into(out, longer := tmp_path / "longer", steps=7, precision="fp32")
    assert not state(longer)["dtypes"]["int8"]


@pytest.mark.slow
def test_the_verdict_of_an_int8_run_is_measured_on_the_unquantised_base(job, cpu, unbroken, tmp_path):
    cpu(0.1, 2.1)
    events = train_here(**job, out=tmp_path / "run")
    report = json.loads((tmp_path / "run" / "report.json").read_text())
    exact = named(unbroken[1], "validation")[0].loss
    assert named(events, "validation")[0].loss != exact
    assert report["base_loss"] == pytest.approx(exact, rel=1e-7)
    assert (report["best_loss"], report["file_agrees"]) == (report["reloaded_loss"], True)
    assert report["precision"] == "int8"


def test_the_layers_that_spoil_the_gradient_stay_wide(job, cpu, spoil, tmp_path):
    cpu(0.1, 2.1)
    spoil({(64, 128)})
    events = train_here(**job | {"steps": 1}, out=tmp_path / "run")
    kept = state(tmp_path / "run")["dtypes"]["int8_layers"]
    assert cosine(events) >= 0.98
    assert len(kept) == 19 and not any("down_proj" in name for name in kept)


@pytest.mark.slow
def test_where_int8_cannot_be_mended_auto_gives_it_up_and_int8_warns(job, cpu, spoil, unbroken, tmp_path):
    cpu(0.1, 2.1)
    spoil({(64, 128), (128, 64), (64, 64), (32, 64)})
    assert "uses fp32 instead" in said(train_here(**job, out=tmp_path / "auto"), "cosine")
    assert largest_difference(tmp_path / "auto", unbroken[0]) == 0
    assert json.loads((tmp_path / "auto" / "report.json").read_text())["precision"] == "fp32"
    asked = train_here(**job | {"steps": 1}, precision="int8", out=tmp_path / "asked")
    assert "below 0.98" in said(named(asked, "warning"), "cosine")


@pytest.mark.slow
def test_blocks_that_leave_int8_are_recomputed_where_they_would_pass_the_budget(job, cpu, spoil, monkeypatch, tmp_path):
    cpu(0.1, 2.1)
    recomputed = []
    monkeypatch.setattr(frozen, "checkpoint_activations", recomputed.append)
    fit = budget.fit

    def with_no_room_to_spare(*arguments):
        found = fit(*arguments)
        return dataclasses.replace(found, budget=math.ceil(found.peak * budget._MARGIN))

    monkeypatch.setattr(budget, "fit", with_no_room_to_spare)
    train_here(**job | {"steps": 1}, out=tmp_path / "whole")
    assert not recomputed
    spoil({(128, 64)})
    train_here(**job | {"steps": 1}, out=tmp_path / "widened")
    assert len(recomputed) == 1


@pytest.mark.slow
def test_stable_audio_trains_and_samples_in_int8(job, tmp_path):
    model = REFERENCE / "stable-audio" / "checkpoint"
    events = train_here(**job | {"model": model, "steps": 2}, precision="int8", out=tmp_path / "run")
    assert cosine(events) >= 0.98 and events[-1].event == "done"
    asked = {"model": model, "adapter": tmp_path / "run", "steps": 2, "seconds": 1, "guidance": 1}
    for precision in ("int8", "fp32"):
        commands.sample(asked | {"precision": precision, "out": tmp_path / f"{precision}.safetensors"}, Watch())
    rounded, exact = (load_file(tmp_path / f"{name}.safetensors")["latents"] for name in ("int8", "fp32"))
    assert 0 < (rounded - exact).norm() / exact.norm() < 0.1


def test_int8_is_refused_for_a_model_with_no_frozen_weights(tmp_path):
    (tmp_path / "picture.png").touch()
    with pytest.raises(SettingsError, match="trains all of its own"):
        commands.plan({"data": tmp_path, "precision": "int8"}, Watch())


@pytest.mark.slow
def test_layers_that_drift_on_the_held_out_songs_are_widened_and_stay_so(job, cpu, spoil, monkeypatch, tmp_path):
    cpu(0.1, 2.1)
    spoil({(64, 128)})
    monkeypatch.setattr(quantising, "LEAST_COSINE", -1)  # as if its one short clip had shown nothing
    events = train_here(**job | {"steps": 2}, out=tmp_path / "whole")
    saved = state(tmp_path / "whole")
    assert "19 of 22 layers stay in int8" in said(named(events, "note"), "from the exact one")
    assert not any("down_proj" in name for name in saved["dtypes"]["int8_layers"])
    exact = saved["history"]["exact_start"]["losses"]
    assert saved["history"]["measurements"][0]["losses"] == pytest.approx(exact, rel=0.01)

    train_here(stop_at(out := tmp_path / "broken", 1), **job | {"steps": 2}, out=out)
    train_here(out=out)
    assert largest_difference(out, tmp_path / "whole") == 0
