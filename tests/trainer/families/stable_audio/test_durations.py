"""An adapter must play at any duration, and leave the duration embedder alone unless asked."""

import json

import pytest
from safetensors import safe_open

from tests.trainer.families.stable_audio.cases import adapter, prepared, write_songs
from woodshed_trainer.data.draw import Draw

QUICK = {"clip_seconds": 6, "polarity_flip": False}


@pytest.fixture(scope="module")
def song(tmp_path_factory):
    return write_songs(tmp_path_factory.mktemp("song"), [7])


def adapts_duration(family):
    return any("seconds_total" in name for name in family.adapters.modules)


@pytest.mark.parametrize(("values", "durations"), [({}, {2, 3, 4, 5, 6}), ({"short_window_prob": 0}, {6})])
def test_a_long_song_is_told_each_windows_own_duration(song, values, durations):
    family, (item,) = prepared(song, **QUICK | values)
    draws = [Draw(item, seed, seed) for seed in range(100)]
    clips = [family._clip(draw) for draw in draws]
    assert {clip.seconds for clip in clips} == durations
    for draw, clip in zip(draws, clips, strict=True):
        heard = family.layout.seconds_in(len(clip.latents))
        assert clip.seconds - 1 < heard <= clip.seconds
        assert family.costs.draw_effort(draw) == heard
    assert sum(len(clip.latents) for clip in clips) / 100 == pytest.approx(
        family.costs._sizes.mean_frames(item), rel=0.08
    )
    assert family._clip(Draw(item, 0, 0, timestep=0.5)).seconds == 6


@pytest.mark.parametrize(
    ("values", "adapted"),
    [
        ({}, False),
        ({"exclude": "layers.0"}, False),
        ({"include": "self_attn"}, False),
        ({"include": "self_attn,seconds_total"}, True),
        ({"adapt_duration": True}, True),
        ({"init_adapter": adapter("dora-rows")}, True),
    ],
)
def test_the_duration_embedder_is_adapted_only_on_request(song, values, adapted):
    assert adapts_duration(prepared(song, **QUICK | values)[0]) == adapted


def test_the_file_names_its_exclusion_and_can_start_another_run(song, tmp_path):
    family, _ = prepared(song, **QUICK)
    family.export(tmp_path, 0)
    with safe_open(tmp_path / "adapter_model.safetensors", "pt") as file:
        assert json.loads(file.metadata()["lora_config"])["exclude"] == ["seconds_total"]
    assert prepared(song, **QUICK, init_adapter=tmp_path)[0].adapters.modules.keys() == family.adapters.modules.keys()
