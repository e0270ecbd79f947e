"""Each window of a timed song is given the words that are sung in it."""

import numpy as np
import pytest
import soundfile
import torch

from tests.trainer.families.acestep.support import assert_close, clips, prepared
from woodshed_trainer.families.acestep.conditioning import open_conditioner, open_text_encoder
from woodshed_trainer.families.acestep.previews import preview_window
from woodshed_trainer.families.acestep.text import lyrics_text, song_text
from woodshed_trainer.families.acestep.windows import windows
from woodshed_trainer.runtime.hardware import CPU

LRC = """[Verse]
[00:02.00]the kettle hums
[00:02.80]we fold the map
[Chorus]
[00:03.60]carry on
[00:04.40]drift home
[00:05.20]
"""
# By first frame, at 25 a second: the frames, and the words.
EXPECTED = {
    0: (50, "[Instrumental]"),
    20: (50, "[Verse]\nthe kettle hums"),
    40: (50, "[Verse]\nthe kettle hums\nwe fold the map"),
    90: (50, "[Chorus]\ncarry on\ndrift home"),
}


@pytest.fixture(scope="module")
def timed(miniature, tmp_path_factory):
    folder = tmp_path_factory.mktemp("timed")
    soundfile.write(folder / "song.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 268_800), 48_000)  # 5.6 s
    (folder / "song.lrc").write_text(LRC)
    family, (item,) = prepared(miniature, folder, clip_seconds=2, cfg_dropout_prob=0)
    return family, item


@pytest.mark.parametrize("timestep", [None, 0.5], ids=["training", "held out"])
def test_the_network_gets_each_window_s_sound_with_its_own_lines(timed, timestep, monkeypatch):
    family, item = timed
    encode = open_text_encoder(family.layout, CPU)
    condition = open_conditioner(family.layout, CPU)
    mean = family.encodings.latents(item).read("mean")
    monkeypatch.setattr(torch, "randn", lambda shape, **options: torch.zeros(shape))  # so a clip is the mean itself
    seen = set()
    for clean, _, _, rows in clips(family, item, 30, timestep):
        (start,) = (start for start in range(len(mean)) if torch.equal(mean[start : start + len(clean)], clean))
        frames, words = EXPECTED[start]
        assert len(clean) == frames
        if start not in seen:
            assert_close(rows, condition(encode(song_text(item, frames / 25, words))))
        seen.add(start)
    assert seen == EXPECTED.keys()


def test_a_preview_sings_the_lines_that_fill_its_seconds(timed):
    family, item = timed
    settings = family.settings.model_copy(update={"preview_seconds": 1.6})
    assert preview_window(item, family.layout, settings).text.lyrics == lyrics_text(EXPECTED[40][1])


def test_a_song_that_fits_keeps_all_its_lyrics(timed):
    family, item = timed
    ((_, whole),) = windows(item, family.layout, family.settings.model_copy(update={"clip_seconds": 6}))
    assert whole.text.lyrics == lyrics_text(item.lyrics)
