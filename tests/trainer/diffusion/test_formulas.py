import json

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from tests.support import REFERENCE
from woodshed_schemas.settings import StableAudioSettings
from woodshed_trainer.data.draw import Draw
from woodshed_trainer.diffusion.coupling import assignment, coupled_noise
from woodshed_trainer.diffusion.objectives import denoised, noised_and_target
from woodshed_trainer.diffusion.shifts import shift_by_length
from woodshed_trainer.diffusion.tiling import tiled
from woodshed_trainer.diffusion.timesteps import Played, draw_level
from woodshed_trainer.families.song_settings import level_sampler

CASES = json.loads((REFERENCE / "stable-audio" / "cases.json").read_text(encoding="utf-8"))


def levels(count, shift=lambda t: t, timestep=None, **values):
    chosen = level_sampler(StableAudioSettings(family="stable_audio", data="songs", model="stable-audio", **values))
    generator = torch.Generator().manual_seed(0)
    return torch.tensor(
        [
            draw_level(Draw(None, 0, n, timestep), generator, chosen, torch.sqrt, Played([], 0), shift)
            for n in range(count)
        ]
    )


@pytest.mark.parametrize("name", ["logit_normal", "trunc_logit_normal", "log_snr", "log_snr_uniform"])
def test_each_sampler_has_the_official_quantiles(name, monkeypatch):
    quantiles = CASES["timestep_quantiles"]
    pairs = iter(torch.tensor(quantiles["q"], dtype=torch.float64)[:, None].expand(-1, 2))
    monkeypatch.setattr(torch, "rand", lambda *shape, **options: next(pairs))
    assert levels(7, timestep_sampler=name).tolist() == pytest.approx(quantiles[name], abs=0.005)


def test_uniform_levels_are_the_sobol_sequence_of_the_runs_seed():
    wanted = torch.quasirandom.SobolEngine(1, scramble=True, seed=7).draw(70)[:, 0]
    torch.testing.assert_close(levels(70, timestep_sampler="uniform", seed=7), wanted)


def test_one_shot_comes_after_the_shift_and_validation_has_neither():
    drawn = levels(1000, lambda t: t / 2, p_one_shot=0.3)
    assert (drawn == 1).float().mean() == pytest.approx(0.3, abs=0.05)
    assert drawn[drawn < 1].max() <= 0.5
    assert levels(5, lambda t: t / 2, timestep=0.75, p_one_shot=1).tolist() == [0.75] * 5


@pytest.mark.parametrize("case", CASES["shift"]["cases"], ids=lambda case: str(case["options"]))
def test_shifts_are_the_official_ones(case):
    for length, wanted in zip(CASES["shift"]["lengths"], case["values"], strict=True):
        shifted = shift_by_length(torch.tensor(CASES["shift"]["t"]), length, case["options"])
        assert shifted.tolist() == pytest.approx(wanted, abs=1e-6)


def test_coupling_is_the_official_one():
    tensors = load_file(REFERENCE / "stable-audio" / "cases.safetensors")
    assert assignment(tensors["ot.latents"], tensors["ot.noise"]) == CASES["ot_permutation"]


def test_coupling_gives_each_clip_the_nearest_noise_at_its_own_length():
    def generators():
        return [torch.Generator().manual_seed(seed) for seed in range(3)]

    noise = coupled_noise([torch.zeros(20, 4)] * 3, generators(), couple=False)
    clips = [noise[2], noise[0][:15], noise[1]]
    assert all(map(torch.equal, coupled_noise(clips, generators(), couple=True), clips))


@pytest.mark.parametrize(("objective", "halfway"), [("rectified_flow", (2.0, -2.0)), ("v", (8**0.5, -(2**0.5)))])
def test_an_ideal_output_recovers_the_clip(objective, halfway):
    clean, noise = torch.tensor(3.0), torch.tensor(1.0)
    assert noised_and_target(clean, noise, 0.5, objective) == pytest.approx(halfway)
    for t in (0, 0.2, 1):
        assert denoised(*noised_and_target(clean, noise, t, objective), t, objective) == pytest.approx(3)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(frames=st.integers(1, 90), block=st.integers(1, 200), whole_tiles=st.booleans())
def test_tiles_give_what_the_whole_signal_gives(frames, block, whole_tiles):
    lengths = []

    def code(signal):  # hears two frames to either side
        lengths.append(signal.shape[-1])
        return torch.nn.functional.avg_pool1d(signal, 20, stride=4, padding=8)

    signal = torch.arange(4.0 * frames).cos()[None]
    pieces = tiled(code, signal.split(block, -1), size=16, margin=2, per_frame=(4, 1), whole_tiles=whole_tiles)
    joined = torch.cat(list(pieces), -1)
    assert max(lengths) <= 64
    assert not whole_tiles or set(lengths) == {min(64, 4 * frames)}
    torch.testing.assert_close(joined, code(signal))


def test_tiling_reads_only_a_little_ahead():
    read = []
    endless = (read.append(n) or torch.zeros(1, 10) for n in range(10**9))
    pieces = tiled(lambda tile: tile, endless, size=16, margin=2, per_frame=(1, 1))
    made = sum(next(pieces).shape[-1] for _ in range(100))
    assert 10 * len(read) - made < 3 * 16
