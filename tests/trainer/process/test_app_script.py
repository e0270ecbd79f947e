"""trainer_cli/train.py, called as the assistant app calls it."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from accelerate import Accelerator
from PIL import Image

from tests.support import SCRIPT, contents, train_here
from tests.trainer.families.ddpm.support import draw_pictures, stock_picture, tiny_unet, weights, write_pipeline
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import RunFolder
from woodshed_trainer.process.app_flags import translate
from woodshed_trainer.runtime.watch import Watch


@pytest.fixture
def data(tmp_path):
    return draw_pictures(tmp_path / "my pictures" / "nested", 5).parent


def app_flags(data, out, checkpoint=None, **changes):
    """Make the output folder as the app does, and return its flags."""
    (out / "logs" / "train").mkdir(parents=True, exist_ok=True)
    if checkpoint:
        shutil.copytree(checkpoint, out / checkpoint.name)
        changes["resume_from_checkpoint"] = checkpoint.name
    flags = {
        "train_data_dir": data, "output_dir": out, "model_name": "Küste 海", "resolution": 64, "resolution_width": 64,
        "resolution_height": 64, "resize_mode": "fit", "train_batch_size": 2, "num_epochs": 1000,
        "learning_rate": 0.0001, "gradient_accumulation_steps": 1, "dataloader_num_workers": 4,
        "mixed_precision": "fp16", "tf32": "true", "pin_memory": "true", "ddpm_beta_schedule": "linear",
        "training_intensity": 100, "save_images_epochs": 1001, "preview_num_inference_steps": 2,
        "preview_sampler": "DDIM", "save_model_epochs": 10, "checkpointing_steps": 3, "checkpoints_total_limit": 1,
        "stop_signal_file": out.with_suffix(".stop"),
    } | changes  # fmt: skip
    pairs = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    return [*pairs, "--keep_latest_resume_checkpoint", "--gui_progress"]


def launch(flags, stop=None):
    """The events that the app would read. `stop` is written at the first step, in two moves as the app does."""
    command, events = [sys.executable, "train.py", *flags], []
    with subprocess.Popen(command, cwd=SCRIPT.parent, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        for line in child.stdout:
            if line.startswith(b"PROGRESS_JSON:"):
                events.append(json.loads(line.removeprefix(b"PROGRESS_JSON:")))
                if stop is not None and events[-1]["event"] == "step":
                    with open(flags[flags.index("--stop_signal_file") + 1], "w") as file:
                        file.write(stop)
                    stop = None
    assert child.returncode == 0, events[-1:]
    return events


def named(events, name):
    return [event for event in events if event["event"] == name]


def only_checkpoint(out):
    (checkpoint,) = out.glob("checkpoint-*")
    for name in ("unet/diffusion_pytorch_model.safetensors", "optimizer.bin", "scheduler.bin"):
        assert (checkpoint / name).is_file()
    return checkpoint


@pytest.mark.slow
def test_the_app_stops_resumes_with_another_batch_size_finishes_and_changes_canvas(data, tmp_path):
    first, second, third, fourth = (tmp_path / name for name in ("first", "second", "third", "fourth"))
    pretrained = write_pipeline(tmp_path / "pretrained")
    events = launch(app_flags(data, first, pretrained_model_path=pretrained, save_model_epochs=1), "after_epoch")
    done = events[-1]["completed_epochs"]
    assert events[-1]["event"] == "stopped"
    assert [event["epoch"] for event in named(events, "epoch_end")] == list(range(1, done + 1))
    assert only_checkpoint(first).name == f"checkpoint-{3 * done}"
    assert any("fp32" in event["message"] for event in named(events, "note")) or torch.cuda.is_available()
    assert stock_picture(first).size == (64, 64)
    assert not list(first.glob("previews/*"))

    shutil.rmtree(pretrained)
    events = launch(app_flags(data, second, only_checkpoint(first), resume_completed_epochs=done), "")
    step, done = named(events, "step")[-1]["global_step"], events[-1]["completed_epochs"]
    assert (events[-1]["event"], only_checkpoint(second).name) == ("stopped", f"checkpoint-{step}")

    changes = {"train_batch_size": 5, "checkpointing_steps": 1, "learning_rate": 0.001, "save_images_epochs": 1}
    changes |= {"resume_completed_epochs": done, "num_epochs": done + 2}
    events = launch(app_flags(data, third, only_checkpoint(second), **changes))
    steps = [
        (event["global_step"], event["total_steps"], event["epoch"], event["lr"]) for event in named(events, "step")
    ]
    assert steps == [(step + 1, step + 2, done + 1, 0.001), (step + 2, step + 2, done + 2, 0.001)]
    assert Image.open(named(events, "epoch_end")[-1]["preview_path"]).size == (128, 128)
    assert events[-1]["event"] == "done"
    assert (third / "adapter" / "README.md").read_text(encoding="utf-8").startswith("# Küste 海\n")

    changes = {"resolution": 72, "resolution_width": 72, "num_epochs": 1, "learning_rate": 1e-7}
    launch(app_flags(data, fourth, pretrained_model_path=third, **changes))
    assert json.loads((only_checkpoint(fourth) / "unet" / "config.json").read_text())["sample_size"] == [64, 72]
    assert stock_picture(fourth).size == (72, 64)
    assert all(torch.allclose(weight, weights(third)[name], atol=1e-5) for name, weight in weights(fourth).items())


def run_here(flags):
    settings = translate(flags, Watch())[0]
    RunFolder(settings.out).write_settings(settings)
    return train_here(out=settings.out)


@pytest.mark.slow
def test_checkpoints_pass_to_and_from_a_trainer_built_on_accelerate(data, tmp_path):
    unet, theirs = tiny_unet(), tmp_path / "checkpoint-6"
    optimizer = torch.optim.AdamW(unet.parameters(), lr=0.01)
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1)
    unet(torch.randn(1, 3, 64, 64), 5).sample.sum().backward()
    optimizer.step()
    accelerator = Accelerator(cpu=True)
    accelerator.prepare(optimizer, rates)
    accelerator.save_state(theirs)
    unet.save_pretrained(theirs / "unet")

    out = tmp_path / "out"
    events = run_here(app_flags(data, out, theirs, resume_completed_epochs=2, num_epochs=3, learning_rate=1e-7))
    assert [(event.global_step, event.epoch) for event in events if event.event == "step"] == [(7, 3), (8, 3), (9, 3)]
    assert all(torch.allclose(weight, weights(theirs)[name], atol=1e-5) for name, weight in weights(out).items())

    accelerator.load_state(only_checkpoint(out))
    assert (rates.last_epoch, optimizer.state[unet.conv_in.bias]["step"]) == (9, 4)

    # The app counts a checkpoint's epochs for itself, and asks for a total that follows from its count.
    again = app_flags(data, tmp_path / "again", only_checkpoint(out), resume_completed_epochs=9, num_epochs=10)
    assert [event.epoch for event in run_here(again) if event.event == "epoch_end"] == [10]


@pytest.mark.slow
def test_checkpointing_steps_count_batches_whatever_the_accumulation(data, tmp_path):
    flags = {"gradient_accumulation_steps": 2, "num_epochs": 2, "pretrained_model_path": write_pipeline(tmp_path / "p")}
    events = run_here(app_flags(data, tmp_path / "out", **flags))
    assert [event.global_step for event in events if event.event == "checkpoint"] == [2, 4]


@pytest.mark.slow
@pytest.mark.parametrize("stray", ["model_index.json", "logs/notes.txt", "checkpoint-3/optimizer.bin"])
def test_a_folder_that_holds_anything_else_is_refused_untouched(data, tmp_path, stray):
    flags = app_flags(data, out := tmp_path / "out")
    (out / stray).parent.mkdir(exist_ok=True)
    (out / stray).write_text("mine")
    result = subprocess.run([sys.executable, SCRIPT, *flags], capture_output=True, text=True)
    assert result.returncode == 2
    assert "never overwrites" in json.loads(result.stdout.removeprefix("PROGRESS_JSON:"))["message"]
    assert contents(out) == {out / stray: b"mine"}


def test_an_incomplete_checkpoint_or_one_of_another_canvas_is_refused(data, tmp_path):
    checkpoint = write_pipeline(tmp_path / "checkpoint-3", tiny_unet(72))
    with pytest.raises(SettingsError, match="not a whole checkpoint"):
        translate(app_flags(data, tmp_path / "a", checkpoint), Watch())
    for name in ("optimizer.bin", "scheduler.bin"):
        torch.save({}, checkpoint / name)
    with pytest.raises(SettingsError, match="72x72, not 64x64"):
        translate(app_flags(data, tmp_path / "b", checkpoint), Watch())
