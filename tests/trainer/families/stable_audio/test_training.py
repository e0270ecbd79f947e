"""The family under the real loop."""

import json

import pytest
import soundfile
import torch
from safetensors.torch import load_file

from benchmarks.stable_audio_weights import write_miniature
from tests.support import train_here
from tests.trainer.families.loading import costs_of
from tests.trainer.families.stable_audio.cases import MODEL, adapter, prepared, write_songs
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.data.draw import Draw
from woodshed_trainer.families.stable_audio import previews
from woodshed_trainer.families.trainee import trainable
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.hardware import CPU, Hardware
from woodshed_trainer.runtime.watch import Watch

FILE = "adapter_model.safetensors"
QUICK = {"model": MODEL, "estimate": False, "preview_every": 0, "clip_seconds": 2}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("learned") / "run"
    alike = write_songs(out.parent / "songs", (2.0, 2.2, 2.5), step=0)
    previews = {"preview_every": 20, "preview_steps": 1, "preview_seconds": 1, "demo_cfg_scales": "1,2.5"}
    train_here(data=alike, out=out, steps=20, lr=1e-3, holdout=1, **QUICK | previews)
    return out


@pytest.mark.slow
def test_training_lowers_the_held_out_loss(run):
    report = json.loads((run / "report.json").read_text())
    assert report["best_loss"] < 0.97 * report["base_loss"]
    assert "mse_context_loss" in (run / "metrics.csv").read_text()


def test_each_guidance_scale_has_a_preview_before_and_after(run):
    names = {f"demo_cfg_{scale}_{step:08}.wav" for scale in (1, 2.5) for step in (0, 20)}
    assert {path.name for path in (run / "previews").glob("*.wav")} == names
    assert len({(run / "previews" / name).read_bytes() for name in names}) == 4
    assert soundfile.info(run / "previews" / min(names)).duration == 3


def test_export_copies_the_official_file_and_refuses_other_programs(run, tmp_path):
    for out, file in (
        (tmp_path / "a.safetensors", tmp_path / "a.safetensors"),
        (tmp_path / "b", tmp_path / "b" / FILE),
    ):
        commands.export({"run": run, "target": "stable-audio", "out": out}, Watch())
        assert file.read_bytes() == (run / "adapter" / FILE).read_bytes()
    with pytest.raises(SettingsError, match="export it for stable-audio"):
        commands.export({"run": run, "target": "acestep", "out": tmp_path / "c"}, Watch())


@pytest.mark.slow
def test_stop_and_resume_are_bit_exact_even_without_the_starting_adapter(chords, tmp_path):
    (start := tmp_path / "start.safetensors").write_bytes(adapter("dora-rows").read_bytes())
    values = QUICK | {
        "data": chords,
        "steps": 5,
        "batch_size": 2,
        "accumulate": 2,
        "dropout": 0.1,
        "init_adapter": start,
    }
    values |= {"timestep_sampler": "uniform", "mask_type_probabilities": "0.25,0.25,0.25,0.25"}
    train_here(out=tmp_path / "whole", **values)

    def stop(event):
        if event.event == "step" and event.global_step == 2:
            (tmp_path / "broken" / "stop").write_text("now")

    assert train_here(stop, out=tmp_path / "broken", **values)[-1].event == "stopped"
    start.unlink()
    train_here(out=tmp_path / "broken")
    whole, broken = (
        load_file(tmp_path / name / "checkpoint-5" / "weights.safetensors") for name in ("whole", "broken")
    )
    torch.testing.assert_close(whole, broken, atol=0, rtol=0)


def test_recomputing_changes_no_bit_of_the_gradient(chords):
    gradients = []
    for checkpointed in (0, 2):
        family, items = prepared(chords, checkpointed=checkpointed, dropout=0.1, init_adapter=adapter("dora-rows"))
        next(family.losses([Draw(items[1], 3, 0)])).values.sum().backward()
        gradients.append({name: parameter.grad for name, parameter in trainable(family.network).items()})
    torch.testing.assert_close(*gradients, atol=0, rtol=0)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bf16_arithmetic_gives_nearly_the_same_gradient(chords, device):
    gradients = []
    for hardware in (CPU, Hardware(torch.device(device), torch.bfloat16)):
        family, items = prepared(chords, hardware=hardware, checkpointed=1, mask_type_probabilities="1,0,0")
        next(family.losses([Draw(items[1], 3, 0)])).values.sum().backward()
        gradients.append(torch.cat([p.grad.flatten().cpu() for p in trainable(family.network).values()]))
    assert 0 < (gradients[1] - gradients[0]).norm() / gradients[0].norm() < 0.05


def test_inpainting_previews_mark_what_was_given_and_the_teacher_renders_once(chords, tmp_path):
    quick = {"preview_steps": 1, "preview_seconds": 2, "demo_cfg_scales": "1", "preview_prompt": "bells"}
    family, items = prepared(
        chords, num_random_spans=1, mask_ratio_range="0.5,0.5", teacher=write_miniature(tmp_path), **quick
    )
    own, teacher = previews.render(family.network, family.encodings, items[2:], base=True)
    assert (own.name, own.prompt, teacher.name) == ("demo_cfg_1", "bells / chord 2", "demo_teacher_target")
    assert own.audio.shape == teacher.audio.shape == (2, 8 * 44100)
    assert own.kept == teacher.kept
    assert all(4 <= start < end <= 6 for start, end in own.kept)
    assert sum(end - start for start, end in own.kept) == pytest.approx(1, abs=0.2)
    assert len(own.features) == 1
    assert len(list(family.preview(base=False))) == 1


def test_a_teacher_that_fails_is_only_a_warning(chords, tmp_path):
    family, _items = prepared(chords, watch := Watch(), teacher=tmp_path, preview_steps=1, demo_cfg_scales="1")
    assert [rendering.name for rendering in family.preview(base=True)] == ["demo_cfg_1"]
    assert any("teacher" in warning for warning in watch.warnings)


@pytest.mark.parametrize("values", [{}, {"adapter": "lora", "include": "self_attn"}, {"adapter": "bora-xs", "rank": 4}])
def test_the_planned_memory_is_what_a_block_keeps(chords, values):
    family, items = prepared(chords, mask_type_probabilities="1,0,0", cfg_dropout_prob=0, short_window_prob=0, **values)
    needs, kept, block = family.costs.needs(), {}, family.blocks()[1]

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    hooks = torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor)
    block.register_forward_pre_hook(lambda *_: hooks.__enter__())
    block.register_forward_hook(lambda *_: hooks.__exit__())
    (loss,) = family.losses([Draw(items[2], 0, 0)])
    weights = {tensor.untyped_storage().data_ptr() for tensor in (*block.parameters(), *block.buffers())}
    assert loss.values.requires_grad
    assert needs.kept_block == pytest.approx(sum(size for at, size in kept.items() if at not in weights), rel=0.1)
    assert needs.trainable == sum(parameter.numel() for parameter in trainable(family.network).values())


def test_a_plan_counts_only_the_encoding_that_is_left(tmp_path):
    songs = write_songs(tmp_path / "songs", (1.0,))
    family, _items = prepared(songs, cache=tmp_path / "cache", clip_seconds=1)
    assert family.costs.time_slice(family.encodings.cache).encode == 0
    write_songs(songs, (1.1,))
    speeds = costs_of(family.settings, commands.inspect({"data": songs, **QUICK}, Watch()).items).time_slice(
        family.encodings.cache
    )
    assert speeds.encode > 0
