"""A base model whose loss is not finite ends the run before its first step, with the cause."""

import math
import shutil

import pytest
from safetensors.torch import load_file, save_file

from tests.support import train_here
from tests.trainer.conftest import named
from tests.trainer.families.ddpm.support import draw_pictures, tiny_unet, write_pipeline
from tests.trainer.families.stable_audio.cases import MODEL
from woodshed_schemas.errors import WoodshedError


def spoil(file, part, value):
    tensors = {key: tensor.clone() for key, tensor in load_file(file).items()}
    for key in (key for key in tensors if part in key):
        tensors[key].fill_(value)
    file.chmod(0o644)
    file.parent.chmod(0o755)
    save_file(tensors, file)


def broken(family, job, folder, value):
    if family == "ddpm":
        model = write_pipeline(folder / "model", tiny_unet(16, 2))
        spoil(model / "unet" / "diffusion_pytorch_model.safetensors", "conv_out.weight", value)
        return {"data": draw_pictures(folder / "pictures", 2), "model": model, "steps": 6, "preview_every": 0}
    if family == "acestep":
        model = shutil.copytree(job["model"].parent, folder / "models") / job["model"].name
        spoil(model / "model.safetensors", "decoder.proj_out", value)
        return job | {"model": model}
    model = shutil.copytree(MODEL, folder / "model")
    spoil(model / "model.safetensors", "transformer.project_out", value)
    return job | {"model": model, "polarity_flip": False}


@pytest.mark.parametrize(
    ("family", "holdout", "value", "cause"),
    [
        ("acestep", 0, math.nan, r"its weight proj_out\S* holds NaN"),
        ("acestep", 1, 1e38, "overflows even in fp32"),
        ("stable_audio", 0, math.inf, r"its weight \S*proj_out\S* holds NaN or infinity"),
        ("ddpm", 0, math.nan, r"its weight \S*conv_out.weight holds NaN"),
    ],
)
def test_training_stops_before_its_first_step_and_names_the_cause(job, tmp_path, family, holdout, value, cause):
    events, values = [], broken(family, job, tmp_path, value) | {"holdout": holdout, "precision": "fp32"}
    with pytest.raises(WoodshedError, match=f"not finite before any training: .*{cause}"):
        train_here(events.append, **values, out=tmp_path / "run")
    assert not named(events, "step")
    assert not any("skipped" in warning.message for warning in named(events, "warning"))
    assert not list((tmp_path / "run").glob("checkpoint-*"))
