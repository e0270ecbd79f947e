import json

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

from tests.support import no_hub, train_here
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import continuation


def write_tune(path, seed, seconds=1.5):
    rng = np.random.default_rng(seed)
    notes = np.repeat(rng.uniform(150, 900, 6), int(seconds * 48000) // 6)
    soundfile.write(path, 0.4 * np.sin(np.cumsum(notes) * 2 * np.pi / 48000), 48000)
    path.with_suffix(".caption.txt").write_text(f"tune number {seed}")
    path.with_suffix(".lyrics.txt").write_text("[Instrumental]")


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """Settings under which seven songs train in steps of three, three and one, and one is held out."""
    from woodshed_trainer.families.acestep.miniature import write_miniature

    folder = tmp_path_factory.mktemp("training")
    (folder / "songs").mkdir()
    for number in range(8):
        write_tune(folder / "songs" / f"{number}.wav", number)
    return {
        "data": folder / "songs",
        "model": write_miniature(folder / "model"),
        "steps": 6,
        "accumulate": 3,
        "holdout": 1,
        "rank": 4,
        "lr": 3e-3,
        "clip_seconds": 1,
        "estimate": False,
        "preview_every": 0,
        "validate_every": 3,
        "device": "cpu",
    }


@pytest.fixture(scope="session")
def unbroken(job, tmp_path_factory):
    """A run that nothing disturbed: its folder and its events."""
    out = tmp_path_factory.mktemp("unbroken") / "run"
    return out, train_here(**job, out=out)


def weights(run):
    return load_file(run / "adapter" / "adapter_model.safetensors")


def largest_difference(run, other):
    ours, theirs = weights(run), weights(other)
    assert ours.keys() == theirs.keys()
    assert any(tensor.any() for name, tensor in ours.items() if "lora_B" in name), "nothing was trained"
    return torch.stack([(ours[name] - theirs[name]).abs().max() for name in ours]).max().item()


def named(events, name):
    return [event for event in events if event.event == name]


def stop_at(out, step, text=""):
    """An `on_event` that asks for a stop as `step` is reported."""

    def on_event(event):
        if event.event == "step" and event.global_step == step:
            (out / "stop").write_text(text)

    return on_event


def flags(settings):
    words = [str(settings["data"])]
    for name, value in settings.items():
        name = name.replace("_", "-")
        if name != "data":
            words += [f"--no-{name}"] if value is False else [f"--{name}", str(value)]
    return words


@pytest.fixture
def each_pass(monkeypatch):
    """Lets a test act, or replace the loss, in the middle of the real family's training passes."""
    from woodshed_trainer.families.acestep.trainee import AceStep

    real = AceStep.losses

    def install(act):
        def losses(self, draws):
            for loss in real(self, draws):
                yield (act(draws[0], loss) if draws[0].timestep is None else None) or loss

        monkeypatch.setattr(AceStep, "losses", losses)

    return install


def progress(checkpoint):
    return json.loads((checkpoint / "state.json").read_text())["progress"]


def continue_into(run, out, **changes):
    RunFolder(out).claim(continuation(RunFolder(run), {**changes, "out": out}, no_hub))
    return train_here(out=out)


@pytest.fixture
def stopped(job, tmp_path):
    """A run stopped at step 4, with checkpoints 3 and 4."""
    out = tmp_path / "stopped"
    train_here(stop_at(out, 4), **job, save_every=1, out=out)
    return out
