import dataclasses
import json
import math

import pytest
import torch
from safetensors.torch import load_file

from tests.support import train_here
from tests.trainer.conftest import largest_difference, named, stop_at, weights
from woodshed_schemas.errors import SettingsError, WoodshedError


def test_a_run_reports_each_update_and_leaves_what_it_names(unbroken):
    out, events = unbroken
    steps = named(events, "step")
    assert [(step.global_step, step.epoch) for step in steps] == [(1, 1), (2, 1), (3, 1), (4, 2), (5, 2), (6, 2)]
    assert {(step.total_steps, step.total_epochs) for step in steps} == {(6, 2)}
    assert [event.epoch for event in named(events, "epoch_end")] == [1, 2]
    assert [event.global_step for event in named(events, "validation")] == [0, 3, 6]
    assert {"scan", "load", "validate", "save", "check"} <= {event.phase for event in named(events, "phase")}
    done = events[-1]
    assert (done.event, done.adapter, done.best) == ("done", str(out / "adapter"), str(out / "best"))
    assert done.summary.trainable_parameters == sum(tensor.numel() for tensor in weights(out).values())
    report = json.loads((out / "report.json").read_text())
    assert report["base_loss"] == pytest.approx(named(events, "validation")[0].loss)


@pytest.mark.slow
def test_validation_previews_and_saves_do_not_alter_the_result(job, unbroken, tmp_path):
    busy = {"validate_every": 1, "preview_every": 3, "preview_steps": 2, "save_every": 1, "keep_checkpoints": 3}
    events = train_here(**job | busy, out=tmp_path / "run")
    assert [event.global_step for event in named(events, "preview")] == [3, 6]
    assert largest_difference(tmp_path / "run", unbroken[0]) == 0
    assert sorted(path.name for path in (tmp_path / "run").glob("checkpoint-*")) == [
        f"checkpoint-{n}" for n in (4, 5, 6)
    ]


@pytest.mark.slow
def test_a_short_last_group_is_averaged_over_its_own_size(job, tmp_path):
    """Seven songs make one step whether a step may hold seven or twenty."""
    plain = job | {"steps": 1, "optimizer": "sgd", "max_grad_norm": 0, "lr": 1}
    for size in (7, 20):
        train_here(**plain | {"accumulate": size}, out=tmp_path / str(size))
    assert largest_difference(tmp_path / "7", tmp_path / "20") == 0


@pytest.mark.slow
def test_a_failed_preview_is_only_a_warning(job, unbroken, tmp_path):
    def block_previews(event):
        if event.event == "step":
            (tmp_path / "run" / "previews").touch()

    events = train_here(block_previews, **job | {"preview_every": 6, "preview_steps": 1}, out=tmp_path / "run")
    assert any("preview failed" in event.message for event in named(events, "warning"))
    assert largest_difference(tmp_path / "run", unbroken[0]) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "spoil",
    [lambda values: values * math.nan, lambda values: values + (values - values.detach()).abs().sqrt()],
    ids=["loss", "gradient alone"],
)
def test_a_non_finite_step_is_skipped_and_not_counted(job, tmp_path, each_pass, spoil):
    each_pass(lambda draw, loss: draw.position == 4 and dataclasses.replace(loss, values=spoil(loss.values)))
    events = train_here(**job, out=tmp_path / "run")
    assert [step.global_step for step in named(events, "step")] == [1, 2, 3, 4, 5, 6]
    assert ["skipped" in event.message for event in named(events, "warning")].count(True) == 1
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run").values())


def test_ten_non_finite_steps_in_a_row_fail_the_run(job, tmp_path, each_pass):
    each_pass(lambda draw, loss: dataclasses.replace(loss, values=loss.values * math.inf))
    with pytest.raises(WoodshedError, match="10 updates in a row"):
        train_here(**job | {"accumulate": 1}, out=tmp_path / "run")
    assert not (tmp_path / "run" / "adapter").exists()


def test_weights_that_an_update_made_non_finite_are_never_saved(job, tmp_path):
    with pytest.raises(WoodshedError, match="no longer finite"):
        # With no epsilon, Adam divides zero by zero wherever the first gradient is zero.
        train_here(**job, optimizer_args={"eps": 0}, save_every=1, out=tmp_path / "run")
    assert not list((tmp_path / "run").glob("checkpoint-*"))


def test_length_by_epochs(job, tmp_path):
    events = train_here(**job | {"steps": None, "epochs": 1}, out=tmp_path / "run")
    assert (events[-1].global_step, events[-1].completed_epochs) == (3, 1)


def test_with_no_length_it_chooses_one_and_says_so(job, tmp_path):
    out = tmp_path / "run"
    events = train_here(stop_at(out, 1), **job | {"steps": None}, out=out)
    (step,) = named(events, "step")
    assert any(f"takes {step.total_steps} steps" in note.message for note in named(events, "note"))


@pytest.mark.slow
def test_length_by_hours_runs_the_schedule_down_as_the_time_ends(job, tmp_path, each_pass, monkeypatch):
    from woodshed_trainer.runtime import watch

    clock = watch.now.__self__
    each_pass(lambda draw, loss: monkeypatch.setattr(clock, "_active", clock.now() + 100))
    events = train_here(
        **job | {"steps": None, "hours": 1, "accumulate": 1, "validate_every": None}, out=tmp_path / "run"
    )
    steps = named(events, "step")
    assert 34 <= len(steps) <= 36, "a step takes 100 s of the trainer's clock"
    assert steps[-1].total_steps == len(steps)
    assert 0 < steps[-1].lr < job["lr"] / 20


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["adafactor", "torch.optim.RMSprop"])
def test_other_optimizers_train_and_resume_exactly(job, unbroken, tmp_path, optimizer):
    settings = job | {"optimizer": optimizer, "holdout": 0, "steps": 3}
    train_here(**settings, out=tmp_path / "whole")
    train_here(stop_at(tmp_path / "broken", 2), **settings, out=tmp_path / "broken")
    train_here(out=tmp_path / "broken")
    assert largest_difference(tmp_path / "whole", tmp_path / "broken") == 0
    state = load_file(tmp_path / "whole" / "checkpoint-3" / "optimizer.safetensors")
    adam = load_file(unbroken[0] / "checkpoint-6" / "optimizer.safetensors")
    assert sum(map(torch.numel, state.values())) < sum(map(torch.numel, adam.values()))


@pytest.mark.parametrize(
    ("changes", "argument", "words"),
    [
        ({"optimizer": "nonesuch"}, "optimizer", "not an optimizer"),
        ({"optimizer": "os.system"}, "optimizer", "not an optimizer"),
        ({"optimizer_args": {"speed": 1}}, "optimizer_args", "speed"),
        ({"holdout": 8}, "holdout", "none to train on"),
        ({"memory": 0.1}, "memory", "MiB at least"),
    ],
)
def test_what_cannot_work_is_refused_before_any_encoding(job, tmp_path, changes, argument, words):
    with pytest.raises(SettingsError, match=words) as refusal:
        train_here(**job | changes, cache=tmp_path / "cache", out=tmp_path / "run")
    assert refusal.value.argument == argument
    assert not list((tmp_path / "cache").rglob("*.safetensors"))


@pytest.mark.gpu
def test_a_gpu_run_follows_the_cpu_run(job, tmp_path):
    losses = []
    for device in ("cpu", "cuda"):
        events = train_here(**job | {"device": device, "dropout": 0}, out=tmp_path / device)
        losses.append([step.loss for step in named(events, "step")])
    assert losses[1] == pytest.approx(losses[0], rel=0.05)
