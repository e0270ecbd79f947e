"""test_devices.py runs each of these, in a process apart. `auto` finds the pretend device as it would a card."""

import gc
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.support import train_here
from tests.trainer.conftest import largest_difference, named, progress, stop_at
from tests.trainer.devices.journey import FAMILIES, tiny_settings, travel, warnings_in
from tests.trainer.devices.pretend_device import NAME, card
from tests.trainer.families.acestep.support import variant, write_tunes
from tests.trainer.families.acestep_planner.support import PLANNER
from tests.trainer.speech.listeners import write_whisper
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.requests import CheckupRequest
from woodshed_trainer import adapters
from woodshed_trainer.adapters.gains import Gains
from woodshed_trainer.doctor import checks as doctor_checks
from woodshed_trainer.doctor import machine as doctor
from woodshed_trainer.doctor.checkup import run_checks
from woodshed_trainer.families import doctor_hooks
from woodshed_trainer.families.acestep import loaded
from woodshed_trainer.families.acestep.planner import captions
from woodshed_trainer.families.acestep.trainee import AceStep
from woodshed_trainer.modeling import attention, frozen, products
from woodshed_trainer.modeling.chunked_attention import working_bytes
from woodshed_trainer.process import commands, labelling
from woodshed_trainer.runtime import hardware, nvidia
from woodshed_trainer.runtime.watch import Stop, Watch
from woodshed_trainer.runtime.wire import describe
from woodshed_trainer.setup import budget, resolving
from woodshed_trainer.speech import whisper
from woodshed_trainer.training import loop, quantising, scaling


@pytest.fixture(autouse=True)
def _fresh_card(monkeypatch):
    monkeypatch.setattr(hardware, "CARDS", (NAME,))
    hardware.fault.cache_clear()
    card.reset()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return tiny_settings("acestep", tmp_path_factory.mktemp("tiny"))


def dtypes(checkpoint):
    return json.loads((checkpoint / "state.json").read_text())["dtypes"]["floats"]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_does_everything_on_the_device(family, tmp_path):
    plan = travel(family, tmp_path)
    assert (plan.device, plan.precision) == (f"{NAME}:0", "bf16")
    assert torch.bfloat16 in card.products
    assert plan.memory_budget_bytes <= 0.901 * card.total
    assert card.fraction == pytest.approx(0.9, abs=0.001)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_card_without_bf16_trains_in_fp16_as_it_would_in_fp32(family, tmp_path):
    card.bf16 = False
    settings = tiny_settings(family, tmp_path) | {"steps": 1}
    narrow = train_here(**settings, out=tmp_path / "narrow")
    assert torch.float16 in card.products and torch.bfloat16 not in card.products
    assert not warnings_in(narrow) and dtypes(tmp_path / "narrow" / "checkpoint-1") == "fp16"
    (step,) = named(narrow, "step")
    (exact,) = named(train_here(**settings, device="cpu", precision="fp32", out=tmp_path / "exact"), "step")
    assert (step.loss, step.grad_norm) == pytest.approx((exact.loss, exact.grad_norm), rel=0.1)


def test_doctor_tries_a_model_on_the_device(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(doctor_hooks, "SOUND_SECONDS", 1)
    monkeypatch.setattr(doctor_checks, "STEPS", 1)
    *_, tried = run_checks(CheckupRequest(family="acestep", model=tiny["model"], folder=tmp_path), tmp_path, Watch())
    assert tried.device == f"{NAME}:0"
    mechanical = [check for check in tried.checks if check.kind == "mechanical" or check.status == "error"]
    assert [check.text for check in mechanical if check.status in ("failed", "error")] == []


def test_hints_planned_previews_and_a_comparison_are_made_on_the_device(tmp_path):
    values = {"data": write_tunes(tmp_path / "songs", [0.4]), "model": variant("turbo"), "estimate": False}
    values |= {"steps": 1, "accumulate": 1, "rank": 4, "hint_prob": 1, "preview_planner": PLANNER}
    values |= {"preview_every": 1, "preview_steps": 1, "preview_seconds": 0.2}
    events = train_here(**values, out=tmp_path / "run")
    assert len(named(events, "preview")) == 2
    card.products.clear()
    request = {"run": tmp_path / "run", "out": tmp_path / "compared", "seconds": 1, "steps": 1}
    assert len(commands.compare(request, Watch(events.append)).clips) == 2
    assert torch.bfloat16 in card.products and warnings_in(events) == []


def test_a_caption_is_drafted_on_the_device(tmp_path, monkeypatch):
    monkeypatch.setattr(captions, "MOST_TOKENS", 8)
    songs = write_tunes(tmp_path / "songs", [0.4])
    (songs / "tune0.caption.txt").unlink()
    values = {"data": songs, "out": tmp_path / "labels", "caption_model": PLANNER, "estimate": False}
    assert "drafted 1 caption" in " ".join(labelling.command(values, Watch()).notes)
    assert torch.bfloat16 in card.products


def test_speech_is_heard_on_the_device(tmp_path, monkeypatch):
    monkeypatch.setattr(whisper, "MOST_TOKENS", 3)
    model = whisper.Whisper(write_whisper(tmp_path), hardware.choose())
    states = model.encode(np.random.default_rng(0).normal(0, 0.1, whisper.RATE).astype(np.float32))
    assert model.language_probabilities(states).sum() == pytest.approx(1)
    (heard,) = model.transcribe([states], "fr", lambda: None)
    followed = model.follow(states, "fr", heard.tokens)
    np.testing.assert_allclose(followed.log_probabilities, heard.log_probabilities, atol=0.1)
    assert torch.bfloat16 in card.products


def test_a_loss_scale_that_overflows_is_lowered_with_no_step_lost_and_is_resumed(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(scaling, "_FIRST_SCALE", 2.0**24)
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert not warnings_in(train_here(**tiny, precision="fp16", out=whole))
    saved = progress(whole / "checkpoint-2")
    assert saved["loss_scale"] < 2**24 and saved["position"] == 2
    train_here(stop_at(broken, 1), **tiny, precision="fp16", out=broken)
    monkeypatch.setattr(scaling, "_FIRST_SCALE", 2.0)
    train_here(out=broken)
    assert progress(broken / "checkpoint-2")["loss_scale"] == saved["loss_scale"]
    assert largest_difference(whole, broken) == 0


@pytest.mark.parametrize("position", [0, 1], ids=["from the start", "later"])
def test_a_model_that_overflows_fp16_goes_on_in_fp32(tiny, tmp_path, monkeypatch, position):
    family = AceStep
    real = family.losses

    def losses(self, draws):
        for loss in real(self, draws):
            large = (loss.values * 1e6).to(self.hardware.dtype).float() / 1e6
            yield replace(loss, values=large) if draws[0].position >= position else loss

    monkeypatch.setattr(family, "losses", losses)
    events = train_here(**tiny, precision="fp16", out=tmp_path / "run")
    assert warnings_in(events) == [f"This model overflows fp16, so the run goes on in fp32 from step {position}."]
    assert [step.global_step for step in named(events, "step")] == [1, 2]
    assert dtypes(tmp_path / "run" / "checkpoint-2") == "fp32"


def test_a_run_from_before_fp16_keeps_fp32(tiny, tmp_path):
    card.bf16 = False
    train_here(**tiny | {"steps": 1}, kept_rules=["unmeasured precision"], out=tmp_path / "run")
    assert card.products == {torch.float32}


def test_a_full_card_makes_the_step_again_with_more_recomputed_and_the_same_weights(tiny, tmp_path, monkeypatch):
    settings = tiny | {"precision": "fp32"}
    needed = []

    def measure_second_step(event):
        if event.event == "step":
            needed.append(card.peak)
            card.peak = card.held

    def fill_up_after_first_step(event):
        if event.event == "step":
            card.capacity = needed[1] - 1

    gc.collect()
    train_here(measure_second_step, **settings, out=tmp_path / "roomy")
    gc.collect()
    events = train_here(fill_up_after_first_step, **settings, out=tmp_path / "full")
    assert "Memory ran out on npu:0" in warnings_in(events)[0]
    assert [step.global_step for step in named(events, "step")] == [1, 2]
    assert largest_difference(tmp_path / "roomy", tmp_path / "full") == 0

    recomputed = []
    monkeypatch.setattr(frozen, "checkpoint_activations", recomputed.append)
    card.capacity = card.total
    train_here(out=tmp_path / "full", steps=3)
    assert recomputed, "a resume remembers it"
    recomputed.clear()
    card.total *= 2
    train_here(out=tmp_path / "full", steps=4)
    assert not recomputed, "a larger card does not"


def test_a_card_that_stays_full_ends_with_a_remedy(tiny, tmp_path):
    def fill_up(event):
        if event.event == "step":
            card.capacity = card.held + 40_000  # room to save, and none for a pass

    with pytest.raises(torch.OutOfMemoryError) as failure:
        train_here(fill_up, **tiny, out=tmp_path / "run")
    assert "device='cpu'" in describe(failure.value).message
    assert progress(tmp_path / "run" / "checkpoint-1")["step"] == 1


def test_a_card_that_is_too_small_is_offered_the_cpu(tiny):
    card.total = 2**28
    with pytest.raises(SettingsError, match=r"npu:0 has free only.*device='cpu'"):
        commands.plan(tiny, Watch())


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "ddpm"])
def test_a_card_too_small_for_the_frozen_weights_holds_them_in_int8(family, tmp_path, monkeypatch):
    settings = tiny_settings(family, tmp_path) | {"steps": 1}
    if family == "acestep":
        settings |= {"holdout": 1, "validation_levels": "0.5"}
    # Beside a miniature's weights, the libraries and the encoders would be all that counts.
    real = budget.peak
    monkeypatch.setattr(budget, "LIBRARIES", 0)
    monkeypatch.setattr(budget, "peak", lambda needs, *rest, **more: real(replace(needs, encode=0), *rest, **more))
    lowest = []
    real_tightest = budget.tightest

    def tightest(*arguments):
        lowest.append(real_tightest(*arguments))
        return lowest[-1]

    monkeypatch.setattr(budget, "tightest", tightest)
    with pytest.raises(SettingsError):
        commands.plan(settings | {"precision": "bf16", "memory": 1e-9}, Watch())
    settings["memory"] = (lowest[0].peak - 1) / 2**30
    with pytest.raises(SettingsError, match="needs"):
        commands.plan(settings | {"precision": "bf16"}, Watch())
    assert commands.plan(settings, Watch()).precision == "int8"

    layers = []
    real_quantise = products.quantise
    monkeypatch.setattr(products, "quantise", lambda layer, *rest: (layers.append(layer), real_quantise(layer, *rest)))
    out = tmp_path / "run"
    events = train_here(**settings, out=out)
    assert events[-1].event == "done" and not warnings_in(events)
    assert layers and all(layer.weight.is_cpu and layer.int8 for layer in layers)
    assert sum("has a cosine of" in note.message for note in named(events, "note")) == 1
    assert json.loads((out / "checkpoint-1" / "state.json").read_text())["dtypes"]["int8_layers"]
    if family == "acestep_planner":  # whose samples are ACE-Step's
        return

    request = {"adapter": out, "steps": 1, "seconds": 1, "precision": "int8", "out": tmp_path / "sample.wav"}
    layers.clear()
    commands.sample(request | {"model": settings["model"]}, Watch())
    assert layers and request["out"].stat().st_size


def test_a_model_that_fails_the_check_trains_on_weights_from_main_memory(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(quantising, "LEAST_COSINE", 2)
    monkeypatch.setattr(quantising, "_WIDE_SHARES", (1 / 2,))
    monkeypatch.setattr(resolving, "_needs_int8", lambda unfitted: True)
    events = train_here(**tiny | {"steps": 1}, out=tmp_path / "run")
    assert events[-1].event == "done"
    assert any("fetches each weight from main memory" in note.message for note in named(events, "note"))


def test_a_weight_in_int8_takes_a_byte_and_gives_nearly_the_same_products():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(512, 256, bias=False))
    model[0].weight.data[:, 7] *= 100
    weight = model[0].weight.detach().clone()
    gc.collect()
    before = card.held
    frozen.freeze(model, replace(hardware.choose(), int8=True), blocks=model)
    products.quantise_blocks([model])
    assert card.held - before == weight.numel() + 4 * (512 + 256)
    x = torch.randn(3, 512).index_fill(1, torch.tensor(7), 0)
    on_card = x.to(NAME).requires_grad_()
    y = model(on_card)
    y.sum().backward()
    assert (y.cpu() - x @ weight.T).norm() < 0.02 * (x @ weight.T).norm()
    assert (on_card.grad[0].cpu() - weight.sum(0)).norm() < 0.02 * weight.sum(0).norm()


def test_gains_held_for_a_step_give_the_gradient_of_those_made_in_each_pass():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8), torch.nn.Linear(8, 4))
    frozen.freeze(model, hardware.choose(precision="fp32"))
    adapters.attach(dict(model.named_children()), adapters.Recipe("dora", 2, 4))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter in trained:
        parameter.data += torch.randn(parameter.shape).to(NAME) / 4
    first, second = torch.randn(2, 5, 8).to(NAME)
    expected = torch.autograd.grad(model(first).square().sum() + model(second).square().sum(), trained)

    stopped, resumed = Gains(model), Gains(model)
    with stopped.held():
        model(first).square().sum().backward()
    resumed.restore(stopped.gathered())
    with resumed.held():
        model(second).square().sum().backward()
    resumed.settle()
    for parameter, gradient in zip(trained, expected, strict=True):
        torch.testing.assert_close(parameter.grad.cpu(), gradient.cpu(), rtol=1e-4, atol=1e-4)


def test_a_dora_run_that_is_stopped_within_a_step_ends_as_an_unbroken_one(tmp_path):
    settings = tiny_settings("stable_audio", tmp_path) | {"steps": 1, "accumulate": 2, "precision": "int8"}
    train_here(**settings, out=tmp_path / "whole")
    broken = tmp_path / "broken"
    real = loop.Loop._pass

    def one_pass(self, *arguments, **options):
        real(self, *arguments, **options)
        raise Stop

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop.Loop, "_pass", one_pass)
        train_here(**settings, out=broken)
    assert progress(broken / "checkpoint-0")["passes"] == 1
    train_here(out=broken)
    assert largest_difference(tmp_path / "whole", broken) == 0


def test_a_sample_is_capped_and_beside_a_run_is_offered_the_cpu_or_a_pause(tiny, tmp_path, monkeypatch):
    request = {"model": tiny["model"], "prompt": "a tune", "steps": 1, "seconds": 1, "out": tmp_path / "take.wav"}
    monkeypatch.setattr(nvidia, "_query", lambda fields: "GPU-ffff, 8000 MiB\nGPU-0a1b, 4096 MiB\n")
    card.capacity = card.held + 1000
    with pytest.raises(SettingsError, match=r"ran out on npu:0; pause.*device='cpu'"):
        commands.sample(request, Watch())
    assert card.fraction == pytest.approx(0.4, abs=0.001)
    monkeypatch.setattr(nvidia, "_query", lambda fields: "GPU-0a1b, 100 MiB\n")
    with pytest.raises(SettingsError, match=r"npu:0 has only.*pause.*device='cpu'"):
        commands.sample(request, Watch())
    assert not request["out"].exists()


def test_a_sample_in_fp16_encodes_its_lyrics_in_fp32(tiny, tmp_path, monkeypatch):
    real = loaded.open_conditioner
    used = []
    monkeypatch.setattr(loaded, "open_conditioner", lambda *given: used.append(given[1].dtype) or real(*given))
    request = {"model": tiny["model"], "prompt": "a tune", "steps": 1, "seconds": 1, "out": tmp_path / "take.wav"}
    commands.sample(request | {"precision": "fp16"}, Watch())
    assert used == [torch.float32] and torch.float16 in card.products


@pytest.mark.parametrize(("name", "precision"), [("GeForce GTX 1660 Ti", "fp32"), ("GeForce RTX 2060", "fp16")])
def test_a_card_with_faulty_fp16_gets_fp32(name, precision):
    card.bf16 = False
    card.name = name
    assert hardware.choose().precision == precision


def test_a_card_without_kernels_is_passed_over_or_refused(tiny, tmp_path):
    card.has_kernels = False
    events = train_here(**tiny, out=tmp_path / "run")
    assert events[-1].event == "done"
    assert "npu:0 device failed a trial (CUDA error: no kernel image" in warnings_in(events)[0]
    with pytest.raises(SettingsError, match="no kernel image"):
        hardware.choose(NAME)


@pytest.mark.parametrize("has_kernels", [True, False])
def test_doctor_trusts_a_card_only_after_a_product(has_kernels):
    card.has_kernels = has_kernels
    listed, chosen = doctor._devices()
    assert "Pretend card" in listed.text
    assert f"runs on {NAME if has_kernels else 'cpu'}" in chosen.text
    assert ("failed a trial" in (chosen.remedy or "")) != has_kernels


def test_a_step_is_timed_until_the_card_has_finished_it(tiny, tmp_path, monkeypatch):
    """As on a GPU, the work takes its time only where something waits for it."""
    waits = []
    monkeypatch.setattr(card, "synchronize", lambda: waits.append(100))
    monkeypatch.setattr(loop, "now", lambda: sum(waits))
    (step,) = named(train_here(**tiny | {"steps": 1, "accumulate": 2}, out=tmp_path / "run"), "step")
    assert step.seconds_per_step == 100, "and it is waited for once in a step"


@pytest.mark.parametrize("window", [0, 128])
def test_attention_as_a_mac_does_it_stays_within_what_is_planned(monkeypatch, window):
    monkeypatch.setattr(attention, "_lacks_fused_kernel", lambda query: True)
    tokens, heads = 2048, 4
    query, key, value = (torch.ones(1, tokens, heads, 2, device=NAME, requires_grad=True) for _ in range(3))
    attend = attention.Band(tokens, window, query) if window else attention.attend
    before = card.peak = card.held
    mixed = attend(query, key, value)
    assert card.held - before < 10 * query.nbytes, "no attention weights are kept"
    mixed.sum().backward()
    assert 0.5 < (card.peak - before) / working_bytes(tokens, heads, window) < 1.05
