"""Which model `fast` plays on."""

import json
import shutil

import pytest

from tests.support import REFERENCE
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.resolve import resolve_sample

CHECKPOINTS = REFERENCE / "acestep" / "checkpoints"


def fast(model, field="model"):
    """The trainer resolves the host's request again, which must change nothing."""
    request = resolve_sample({"model": model, "fast": True, "out": "unused.wav"}, lambda repo: [])
    assert resolve_sample(request.model_dump(exclude_unset=True), lambda repo: []) == request
    return getattr(request, field)


@pytest.mark.parametrize(
    ("model", "wanted"),
    [
        ("acestep", "acestep-turbo"),
        ("acestep-turbo-shift1", "acestep-turbo-shift1"),
        ("ACE-Step/acestep-v15-xl-sft", "acestep-xl-turbo"),
        ("stable-audio-sfx", "stabilityai/stable-audio-3-small-sfx"),
        (CHECKPOINTS / "acestep-v15-base", str(CHECKPOINTS / "acestep-v15-turbo")),
    ],
)
def test_it_is_the_few_step_model_of_the_same_size(model, wanted):
    assert fast(model) == wanted


def test_a_planners_plan_is_rendered_by_it():
    assert fast(CHECKPOINTS / "acestep-5Hz-lm-0.6B", "codes_model") == str(CHECKPOINTS / "acestep-v15-turbo")


def test_a_neighbour_of_another_size_is_passed_over(tmp_path):
    for name in ("acestep-v15-base", "acestep-v15-turbo"):
        shutil.copytree(CHECKPOINTS / name, tmp_path / name)
    config = tmp_path / "acestep-v15-turbo" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"hidden_size": 2560}))
    assert fast(tmp_path / "acestep-v15-base") == "acestep-turbo"


def test_stable_audios_is_found_beside_it_unless_that_is_for_other_sounds(tmp_path):
    base = shutil.copytree(REFERENCE / "stable-audio" / "checkpoint", tmp_path / "stable-audio-3-small-music-base")
    other = shutil.copytree(base, tmp_path / "stable-audio-3-small-sfx")
    config = json.loads((other / "model_config.json").read_text())
    config["model"]["diffusion"]["diffusion_objective"] = "rf_denoiser"
    (other / "model_config.json").write_text(json.dumps(config))
    assert fast(base) == "stabilityai/stable-audio-3-small-music"
    assert fast(base.rename(tmp_path / "mine")) == str(other)


@pytest.mark.parametrize("model", ["ddpm", REFERENCE / "stable-audio" / "checkpoint"])
def test_it_is_refused_where_there_is_none_to_find(model):
    with pytest.raises(SettingsError, match="few-step model") as refusal:
        fast(model)
    assert refusal.value.argument == "fast"
