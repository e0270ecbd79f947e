"""What is silent or not finite draws a warning with its cause."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import REFERENCE, no_hub, train_here
from tests.trainer.families.acestep.support import write_tunes
from tests.trainer.families.stable_audio import cases
from woodshed_schemas.events import Done, Warn
from woodshed_schemas.runs.resolve import resolve_sample
from woodshed_trainer.families import family_named
from woodshed_trainer.families.faults import fault_of
from woodshed_trainer.families.rig import Rig
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch

TONE = np.sin(np.arange(200))[None]
FINE, BROKEN = torch.ones(3), torch.tensor([1, torch.inf])


@pytest.mark.parametrize(
    ("latents", "audio", "said"),
    [
        ([FINE], np.vstack([0 * TONE, 0.01 * TONE]), None),
        ([FINE], None, None),
        ([FINE], 1e-4 * TONE + 0.5, "is silent"),
        ([FINE], TONE * np.nan, "because the audio decoder's output"),
        ([FINE, BROKEN], TONE * np.nan, "because the model's output"),
        ([BROKEN], None, "because the model's output"),
    ],
)
def test_a_fault_is_traced_to_the_part_that_made_it(latents, audio, said):
    fault = fault_of(latents, audio)
    assert said in fault if said else fault is None


def spoiled(source, folder, file, part, value):
    """A copy of a model, with one value in every weight whose name holds `part`."""
    shutil.copytree(source, folder, copy_function=shutil.copyfile)
    (folder / file).parent.chmod(0o755)
    weights = load_file(source / file)
    save_file(weights | {key: torch.full_like(w, value) for key, w in weights.items() if part in key}, folder / file)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(("value", "said"), [(0, "is silent"), (torch.nan, "is not finite, because the audio decoder")])
def test_a_run_warns_of_a_faulty_preview_and_finishes(tmp_path, value, said):
    source, file = REFERENCE / "acestep" / "checkpoints", "vae/diffusion_pytorch_model.safetensors"
    root = spoiled(source, tmp_path / "model", file, "decoder.conv2.weight_g", value)
    model, data = root / "acestep-v15-turbo", write_tunes(tmp_path / "songs", [0.2])
    events = train_here(data=data, model=model, out=tmp_path / "run", steps=1, rank=2, preview_every=1, estimate=False)
    warnings = [event.message for event in events if isinstance(event, Warn) and said in event.message]
    assert [warning.split(" is ")[0] for warning in warnings] == ["The base model's preview", "The preview at step 1"]
    assert isinstance(events[-1], Done)
    if value == 0:
        request = resolve_sample({"model": model, "out": tmp_path / "a.wav", "seconds": 0.2, "steps": 1}, no_hub)
        family_named("acestep").sample(request, Rig(CPU, watch := Watch()))
        assert watch.warnings[0].startswith("The sample is silent")


def test_a_sample_that_is_not_finite_is_a_warning(tmp_path):
    model = spoiled(cases.MODEL, tmp_path / "model", "model.safetensors", "project_out", torch.nan)
    cases.sample(tmp_path / "a.safetensors", watch := Watch(), model=model, seconds=1, steps=1)
    assert watch.warnings[0].startswith("The sample is not finite, because the model's output")
