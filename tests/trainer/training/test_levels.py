"""The noise levels that are played are the ones that are trained and measured."""

import shutil
from collections import Counter

import pytest
import torch

from tests.trainer.families.acestep.support import DEFAULTS, variant
from tests.trainer.families.stable_audio.cases import prepared, write_songs
from woodshed_trainer.data.draw import Draw
from woodshed_trainer.families.acestep.locating import locate
from woodshed_trainer.families.acestep.loss import condition_dropout, noise_level, validation_levels
from woodshed_trainer.families.song_settings import level_sampler
from woodshed_trainer.families.stable_audio.loss import Clip
from woodshed_trainer.families.stable_audio.playback import STEPS
from woodshed_trainer.families.stable_audio.sampling import schedule
from woodshed_trainer.runtime.watch import Watch

DRAWS = [Draw(None, seed, seed) for seed in range(1000)]


def layout_of(name, folder):
    """The reference checkpoints, with one of them under a variant's name."""
    like = variant("turbo" if "turbo" in name else "base")
    shutil.copytree(like.parent, folder / "models", copy_function=shutil.copyfile)
    (folder / "models").chmod(0o755)
    return locate(
        str((folder / "models" / like.name).rename(folder / "models" / f"acestep-v15-{name}")), Watch()
    ).layout


def assert_covered(played, trained, validated):
    counts = Counter(trained)
    assert all(counts[timestep] for timestep in played)
    assert sum(counts[timestep] for timestep in played) == pytest.approx(len(trained) / 2, rel=0.12)
    assert max(min(abs(timestep - near) for near in validated) for timestep in played) <= 0.1001
    assert max(validated) == 1


@pytest.mark.parametrize(
    ("name", "official"),
    [
        ("turbo", [0.3, 0.5, 9 / 14, 0.75, 5 / 6, 0.9, 21 / 22, 1]),
        ("turbo-shift1", [0.125, 0.25, 0.375, 0.5, 0.625, 0.75, 0.875, 1]),
    ],
)
def test_turbo_trains_evenly_on_its_own_levels_and_is_always_prompted(name, official, tmp_path):
    layout = layout_of(name, tmp_path)
    counts = Counter(noise_level(draw, draw.generator(), level_sampler(DEFAULTS), layout) for draw in DRAWS)
    assert sorted(counts) == pytest.approx(official, abs=1e-6)
    assert list(counts.values()) == pytest.approx([125] * 8, abs=35)
    assert validation_levels(layout) == pytest.approx(official, abs=1e-6)
    assert condition_dropout(DEFAULTS.cfg_dropout_prob, layout) == 0
    assert condition_dropout(0.2, layout) == 0.2


@pytest.mark.parametrize(("name", "steps"), [("base", 32), ("sft", 50)])
def test_guided_variants_train_on_every_level_of_their_playback(name, steps, tmp_path):
    layout = layout_of(name, tmp_path)
    trained = [noise_level(draw, draw.generator(), level_sampler(DEFAULTS), layout) for draw in DRAWS]
    assert len(layout.playback.levels()) == steps
    assert_covered(layout.playback.levels(), trained, validation_levels(layout))
    assert condition_dropout(DEFAULTS.cfg_dropout_prob, layout) == 0.15


def test_stable_audio_trains_on_every_level_of_its_playback(tmp_path):
    family, _ = prepared(write_songs(tmp_path, [1]), polarity_flip=False)
    clip = Clip(torch.zeros(1, 1), 1, torch.zeros(1), None, seconds=5)
    played = schedule(STEPS, family.layout.frames_in(5), family.layout.sampling_shift)[:-1]
    assert_covered(
        played, [family.timestep(draw, draw.generator(), clip) for draw in DRAWS], family.costs.validation_levels()
    )
