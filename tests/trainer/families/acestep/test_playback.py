"""The levels that playback visits, and the wavelet correction."""

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support import no_hub
from tests.trainer.families.acestep.support import assert_close, prepared, variant, write_tunes
from woodshed_schemas.runs.resolve import resolve_sample
from woodshed_trainer.families import family_named
from woodshed_trainer.families.acestep.playback import TURBO, TURBO_SHIFT1
from woodshed_trainer.families.acestep.sampling import dcw
from woodshed_trainer.families.rig import Rig
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch


def test_turbo_visits_the_levels_that_it_was_distilled_on():
    assert TURBO.levels() == pytest.approx([1, 21 / 22, 0.9, 5 / 6, 0.75, 9 / 14, 0.5, 0.3])
    assert TURBO_SHIFT1.levels() == pytest.approx([n / 8 for n in range(8, 0, -1)])


@pytest.mark.parametrize("frames", [1, 6, 7])
def test_the_correction_scales_each_band_of_a_haar_transform(frames):
    x, clean = torch.randn(2, frames, 3, generator=torch.Generator().manual_seed(0))
    haar = torch.kron(torch.eye((frames + 1) // 2), torch.tensor([[1.0, 1], [1, -1]]) / 2**0.5)[:, :frames]
    gains = torch.tensor([0.75 * 0.05, 0.25 * 0.02]).repeat(len(haar) // 2)[:, None]
    assert_close(dcw(x, clean, torch.tensor(0.75)), haar.T @ (haar @ x + gains * (haar @ x - haar @ clean)), 1e-6)


@pytest.mark.parametrize(("name", "corrected"), [("turbo", True), ("base", False)])
def test_a_preview_is_corrected_on_turbo_alone_and_sample_plays_the_same_by_default(tmp_path, name, corrected):
    data = write_tunes(tmp_path / "songs", [0.2])
    (data / "tune0.txt").write_text("[Instrumental]")
    family, _items = prepared(variant(name), data, preview_every=1, preview_steps=3, preview_seed=5, holdout=0)
    with torch.no_grad(), family.evaluating(base=True):
        (previewed,) = next(family.preview(base=True)).features
    noise = torch.randn(previewed.shape, generator=torch.Generator().manual_seed(5))
    save_file({"noise": noise}, tmp_path / "noise.safetensors")
    for asked in (None, False, True):
        out, watch = tmp_path / f"{asked}.safetensors", Watch()
        values = {"prompt": "tune number 0", "noise": tmp_path / "noise.safetensors", "steps": 3, "dcw": asked}
        family_named("acestep").sample(
            resolve_sample({"model": variant(name), "out": out, **values}, no_hub), Rig(CPU, watch)
        )
        assert torch.allclose(load_file(out)["latents"], previewed, atol=1e-4) == (asked in (None, corrected))
        assert ["garble" in warning for warning in watch.warnings] == [True] * (bool(asked) and not corrected)
