import json
import shutil

import pytest
import torch
from diffusers import DDIMPipeline, DDPMScheduler, UNet2DModel
from PIL import Image
from safetensors.torch import load_file, save_file

from tests.support import no_hub, train_here
from tests.trainer.families import loading
from tests.trainer.families.ddpm.support import (
    TINY,
    draw_pictures,
    same,
    stock_picture,
    tiny_unet,
    weights,
    write_pipeline,
)
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_trainer.data.draw import Draw
from woodshed_trainer.data.pictures.scan import scan_pictures
from woodshed_trainer.families.ddpm import costs, encoding
from woodshed_trainer.families.ddpm import trainee as family_module
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch

WEIGHTS = "diffusion_pytorch_model.safetensors"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return draw_pictures(tmp_path_factory.mktemp("pictures"), 6)


def loaded(checkpointed=0, **values):
    settings = resolve_settings(values, no_hub)
    items = scan_pictures(settings.data, settings.workers, Watch()).items
    family = loading.loaded(settings, items, CPU, checkpointed)
    return family, [Draw(item, seed, seed) for seed, item in enumerate(items)]


def losses(family, draws):
    return torch.cat([loss.values for loss in family.losses(draws)])


@pytest.mark.slow
def test_a_run_learns_and_ends_as_a_pipeline_with_previews_and_a_report(data, tmp_path):
    run, previews = tmp_path / "run", {"preview_every": 30, "preview_steps": 2}
    done = train_here(**TINY | previews, data=data, out=run, steps=30, lr=5e-3, holdout=2, aspect="2:1")[-1]
    report = json.loads((run / "report.json").read_text())
    assert done.verdict == "learned"
    assert report["best_loss"] < report["base_loss"] / 2
    assert [stock_picture(folder).size for folder in (run, run / "adapter", run / "best")] == [(16, 8)] * 3
    assert same(weights(run), weights(run / "checkpoint-30", "unet_ema"))
    assert not same(weights(run), weights(run / "checkpoint-30"))
    assert [Image.open(path).size for path in (run / "previews").iterdir()] == [(32, 16)] * 2


@pytest.mark.slow
def test_stops_previews_and_validation_leave_the_weights_of_an_unbroken_run(data, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "woodshed_trainer.families.ddpm.model._CPU_PIXELS", 16 * 16
    )  # so that a stop can fall within a batch
    model = write_pipeline(tmp_path / "model", tiny_unet(16, 2, dropout=0.2))
    values = {"data": data, "model": model, "steps": 4, "batch_size": 2, "accumulate": 2, "flip": True, "holdout": 1}
    train_here(**values, out=tmp_path / "whole", preview_every=0)

    run, examples, example = tmp_path / "broken", [], family_module.Ddpm._example

    def stop_within_each_batch_of_the_third_step(self, draw):
        examples.append(draw.timestep is None and draw.position)
        if examples[-1] in (5, 7) and examples.count(examples[-1]) == 1:
            (run / "stop").write_text("now")
        return example(self, draw)

    monkeypatch.setattr(family_module.Ddpm, "_example", stop_within_each_batch_of_the_third_step)
    stopped = train_here(**values, out=run, preview_every=3, preview_steps=1, validate_every=1)[-1]
    assert (stopped.event, stopped.global_step, examples[-1]) == ("stopped", 2, 5)
    stopped = train_here(out=run)[-1]
    assert (stopped.event, stopped.global_step, examples[-1]) == ("stopped", 3, 8), "the first batch is not given up"
    assert train_here(out=run)[-1].event == "done"
    for part in ("unet", "unet_ema"):
        assert same(weights(run / "checkpoint-4", part), weights(tmp_path / "whole" / "checkpoint-4", part))


@pytest.mark.parametrize("kind", ["epsilon", "v_prediction", "sample"])
def test_the_loss_is_the_pretrained_models_own_objective(data, tmp_path, kind):
    unet, schedule = tiny_unet(16, 2), {"prediction_type": kind, "beta_schedule": "squaredcos_cap_v2"}
    family, (draw, *_) = loaded(data=data, model=write_pipeline(tmp_path, unet, **schedule))
    picture = Image.open(draw.item.path).resize((16, 16), Image.Resampling.LANCZOS)
    clean = torch.tensor(list(picture.tobytes())).view(1, 16, 16, 3).permute(0, 3, 1, 2) / 127.5 - 1
    noise, signal = torch.randn(1, 3, 16, 16, generator=draw.generator()), DDPMScheduler(**schedule).alphas_cumprod[300]
    targets = {"epsilon": noise, "sample": clean, "v_prediction": signal**0.5 * noise - (1 - signal) ** 0.5 * clean}
    error = unet(signal**0.5 * clean + (1 - signal) ** 0.5 * noise, 300).sample - targets[kind]
    assert torch.allclose(losses(family, [Draw(draw.item, draw.seed, 0, 0.3)]), error.square().mean(), rtol=1e-4)


def test_a_pictures_loss_does_not_depend_on_its_batch(data):
    family, draws = loaded(**TINY, data=data, flip=True)
    (whole,) = family.losses(draws)
    assert torch.allclose(whole.values, torch.cat([losses(family, [draw]) for draw in draws]), rtol=1e-4)
    assert len(set(whole.levels.tolist())) == len(draws)


def test_recomputing_keeps_less_by_the_estimate_and_changes_no_gradient(data):
    def backward(checkpointed):
        family, draws = loaded(checkpointed, **TINY | {"resolution": 32, "batch_size": 6}, data=data)
        kept = {}

        def keep(tensor):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            loss = losses(family, draws).sum()
        loss.backward()
        gradients = {name: p.grad for name, p in family.unet.named_parameters()}
        return family.costs.needs(), sum(kept.values()), gradients

    (needs, whole, plain), (_, least, recomputed) = backward(0), backward(8)
    assert same(plain, recomputed)
    assert whole - least == pytest.approx(needs.blocks * needs.kept_block / costs._HEAP_FREED, rel=0.15)


def test_the_average_warms_up_and_the_base_stays_as_it_began(data):
    family, draws = loaded(**TINY, data=data, ema_decay=0.9)
    with family.evaluating(base=True):
        base = losses(family, draws)
    averaged = []
    for step, value in ((1, 1.0), (16, 0.0), (10**6, 0.0)):
        family.unet.conv_out.bias.data.fill_(value)
        family.updated(step)
        averaged.append(family.average.conv_out.bias[0].item())
    assert averaged == pytest.approx([1, 7 / 8, 7 / 8 * 0.9])
    with family.evaluating(base=True):
        assert torch.equal(losses(family, draws), base)
    with family.evaluating():
        assert not torch.equal(losses(family, draws), base)


@pytest.mark.slow
def test_pictures_are_decoded_once_however_many_epochs_and_runs(tmp_path, monkeypatch):
    read, decoded = encoding.read_picture, []
    monkeypatch.setattr(encoding, "read_picture", lambda path, **size: decoded.append(path) or read(path, **size))
    values = TINY | {"data": draw_pictures(tmp_path / "data", 2), "cache": tmp_path / "cache", "epochs": 2}
    for run, mode, count in (("a", "fill", 2), ("b", "fill", 2), ("c", "fit", 4)):
        train_here(**values, out=tmp_path / run, resize_mode=mode)
        assert len(decoded) == count


def test_a_flat_pipeline_with_the_old_attention_names_loads_whole(data, tmp_path):
    stock, flat = weights(nested := write_pipeline(tmp_path / "nested", tiny_unet(16, 2))), tmp_path / "flat"
    flat.mkdir()
    for file in nested.rglob("*.json"):
        shutil.copy(file, flat)
    old = dict(stock)
    for new, before in {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}.items():
        old = {name.replace(new, before): weight for name, weight in old.items()}
    save_file(old, flat / WEIGHTS)
    assert old.keys() != stock.keys()
    assert same(loaded(data=data, model=flat)[0].unet.state_dict(), stock)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda stored: stored.pop("conv_in.bias"), "conv_in.bias is missing"),
        (lambda stored: stored.update(extra=torch.zeros(1)), "extra is unexpected"),
        (lambda stored: stored.update({"conv_in.bias": torch.zeros(1)}), "can't be read"),
    ],
)
def test_a_pipeline_with_wrong_weights_is_refused(data, tmp_path, change, words):
    stored = {name: weight.clone() for name, weight in weights(write_pipeline(tmp_path)).items()}
    change(stored)
    save_file(stored, tmp_path / "unet" / WEIGHTS)
    with pytest.raises(SettingsError, match=words):
        loaded(data=data, model=tmp_path)


@pytest.mark.parametrize("options", [{"in_channels": 1, "out_channels": 1}, {"num_class_embeds": 10}])
def test_a_model_of_another_kind_is_refused(data, tmp_path, options):
    with pytest.raises(SettingsError, match="no unconditional model of RGB"):
        loaded(data=data, model=write_pipeline(tmp_path, tiny_unet(**options)))


@pytest.mark.slow
def test_a_model_too_deep_for_the_canvas_keeps_its_outer_levels_and_stock_diffusers_samples_it(data, tmp_path):
    before, run = weights(model := write_pipeline(tmp_path / "deep", tiny_unet(256, 6))), tmp_path / "run"
    events = train_here(data=data, model=model, out=run, resolution=72, steps=1, lr=1e-7, holdout=0, preview_every=0)
    assert any(event.event == "warning" and "only 4 levels" in event.message for event in events)
    assert stock_picture(run).size == (72, 72)
    for name, weight in weights(run).items():
        source = f"up_blocks.{int(name[10]) + 2}{name[11:]}" if name.startswith("up_blocks") else name
        assert torch.allclose(weight, before[source], atol=1e-6)


def test_sample_matches_stock_ddim_and_strength_mixes_two_models(tmp_path):
    base = write_pipeline(tmp_path / "base", unet := tiny_unet((16, 24), 2))
    other = write_pipeline(tmp_path / "other", UNet2DModel.from_config(unet.config))
    stock = DDIMPipeline(unet, DDPMScheduler())(
        generator=torch.manual_seed(7), num_inference_steps=3, use_clipped_model_output=True, output_type="np"
    ).images
    save_file({"noise": torch.randn(1, 3, 16, 24, generator=torch.manual_seed(7))}, tmp_path / "noise.safetensors")

    def sample(name, **request):
        return commands.sample({"model": base, "out": tmp_path / name, "steps": 3, **request}, Watch()).path

    def latents(name, **request):
        return load_file(sample(f"{name}.safetensors", **request))["latents"]

    ours = latents("a", noise=tmp_path / "noise.safetensors")
    assert torch.allclose((ours / 2 + 0.5).clamp(0, 1).permute(0, 2, 3, 1), torch.from_numpy(stock), atol=1e-4)
    assert torch.allclose(latents("b", seed=7, adapter=other, strength=0), ours, atol=1e-4)
    assert torch.equal(latents("c", adapter=other), latents("d", model=other))
    assert Image.open(sample("picture.jpg")).size == (24, 16)
    for name, request, words in (("a.wav", {}, "makes pictures"), ("e.png", {"model": "ddpm"}, "untrained")):
        with pytest.raises(SettingsError, match=words):
            sample(name, **request)


def test_plan_counts_what_the_run_then_trains(data, tmp_path):
    plan = commands.plan(TINY | {"data": data, "epochs": 2}, Watch())
    done = train_here(**TINY, data=data, epochs=2, out=tmp_path / "run")[-1]
    assert (plan.steps, plan.trainable_parameters) == (done.global_step, done.summary.trainable_parameters)
    commands.export({"run": tmp_path / "run", "target": "diffusers", "out": tmp_path / "kept"}, Watch())
    assert same(weights(tmp_path / "kept"), weights(tmp_path / "run"))
