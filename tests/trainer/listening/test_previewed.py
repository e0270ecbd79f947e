"""What `compare` takes from a run's previews, and the length that lyrics get."""

import json

import numpy as np
import pytest

from tests.stored.make import FAMILIES, write_data
from tests.support import train_here
from woodshed_schemas.protocol.requests import SampleRequest, Written
from woodshed_trainer.data.songs.audio import write_audio
from woodshed_trainer.families import family_named
from woodshed_trainer.families.acestep import trainee as acestep
from woodshed_trainer.families.acestep.text import lyrics_text, prompt_text
from woodshed_trainer.listening.length import fitted_to_lyrics
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

SONG = "[Verse]\n" + "\n".join(f"line number {number} of the song" for number in range(40))
LABELS = {"lyrics": SONG, "bpm": 97, "keyscale": "D minor", "timesignature": "3", "language": "en"}


@pytest.fixture(scope="module")
def singer(tmp_path_factory):
    """A run on sung songs, and the text that its previews were given."""
    folder = tmp_path_factory.mktemp("singer")
    data = write_data(folder / "songs", "acestep")
    for song in data.glob("*.wav"):
        song.with_suffix(".json").write_text(json.dumps(LABELS))
    texts = set()
    real = acestep.render

    def render(network, encodings, clip, *more, **named):
        texts.add(clip.text)
        return real(network, encodings, clip, *more, **named)

    quick = {"steps": 1, "holdout": 0, "preview_every": 1, "preview_steps": 1, "preview_seconds": 1, "estimate": False}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(acestep, "render", render)
        train_here(**FAMILIES["acestep"] | quick, data=data, out=folder / "run")
    (text,) = texts
    return folder / "run", text


@pytest.fixture
def asked(monkeypatch):
    """The requests that reach the model, which is spared minutes of sound."""
    requests = []

    def sample(request, rig):
        requests.append(request)
        write_audio(request.out, np.zeros((2, 9600)), 48000, {})
        return Written(path=str(request.out))

    monkeypatch.setitem(vars(family_named("acestep")), "sample", sample)
    return requests


@pytest.mark.slow
def test_a_comparison_is_told_what_the_previews_were(singer, asked, tmp_path):
    run, text = singer
    comparison = commands.compare({"run": run, "out": tmp_path / "new", "seconds": 1}, Watch())
    assert len(asked) == 2 and "number 0" in text.lyrics and "number 39" not in text.lyrics
    for clip in asked:
        assert lyrics_text(clip.lyrics, clip.language) == text.lyrics
        assert prompt_text(clip.prompt, 1, clip.bpm, clip.keyscale, clip.timesignature) == text.prompt
    assert "previews: the lyrics, tempo, key" in comparison.message and "number 0" not in comparison.message


@pytest.mark.slow
def test_what_is_typed_outranks_the_previews(singer, asked, tmp_path):
    commands.compare({"run": singer[0], "out": tmp_path / "new", "lyrics": "[Instrumental]", "bpm": 60}, Watch())
    assert {(clip.lyrics, clip.language, clip.bpm, clip.keyscale) for clip in asked} == {(None, None, 60, "D minor")}


@pytest.mark.slow
def test_sample_and_compare_give_a_whole_songs_lyrics_a_whole_songs_length(singer, asked, tmp_path):
    sample = commands.sample({"adapter": singer[0], "out": tmp_path / "a.wav", "lyrics": SONG}, Watch())
    comparison = commands.compare({"run": singer[0], "out": tmp_path / "new", "lyrics": SONG}, Watch())
    assert [clip.seconds for clip in asked] == [210] * 3
    assert "210 s, to fit 40 lines" in sample.message and "210 s, to fit 40 lines" in comparison.message


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        ({"lyrics": "la la"}, 30),
        ({"lyrics": "word " * 200}, 110),
        ({"lyrics": "夜の歌" * 60}, 100),
        ({"lyrics": SONG * 9}, 600),
        ({"lyrics": SONG, "seconds": 5}, 5),
        ({"lyrics": "[Intro]"}, None),
        ({"lyrics": SONG, "noise": "noise.safetensors"}, None),
        ({"lyrics": SONG, "family": "stable_audio"}, None),
    ],
)
def test_the_length_fits_the_words_unless_something_else_decides_it(given, seconds):
    request = SampleRequest(**{"family": "acestep", "model": "acestep", "out": "a.wav", **given})
    assert fitted_to_lyrics(request)[0].seconds == seconds
