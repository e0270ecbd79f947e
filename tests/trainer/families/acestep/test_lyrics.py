"""What the model is told to sing, and how much of a sung song it hears."""

import json

import pytest

from tests.support import RECORDINGS, needs_recordings, train_here
from tests.trainer.families.acestep.support import (
    DEFAULTS,
    assert_close,
    clips,
    labelled,
    prepared,
    write_tunes,
)
from woodshed_trainer.families.acestep import lyrics
from woodshed_trainer.families.acestep.choices import window
from woodshed_trainer.families.acestep.locating import locate
from woodshed_trainer.families.acestep.previews import preview_window
from woodshed_trainer.families.acestep.trainee import AceStep
from woodshed_trainer.runtime.watch import Watch

SUNG, UNLABELLED = {"lyrics": "la la"}, {"lyrics": None}


def told(words):
    return f"# Languages\nen\n\n# Lyric\n{words}<|endoftext|>"


@pytest.mark.parametrize(
    ("labels", "values", "seconds", "words", "warning"),
    [
        (SUNG, {}, 200, "la la", None),
        (SUNG | {"seconds": 700}, {}, 600, "la la", "cut to windows of 600 s"),
        (SUNG, {"clip_seconds": 20}, 20, "la la", "cut to windows of 20 s"),
        (SUNG, {"clip_seconds": 20, "sung_clip_seconds": 300}, 200, "la la", None),
        (SUNG, {"sung_clip_seconds": 0}, 60, "la la", "cut to windows of 60 s"),
        (UNLABELLED, {}, 60, "[Instrumental]", "No lyrics were found"),
        ({"lyrics": " \n", "instrumental": False}, {}, 60, "[Instrumental]", "No lyrics were found"),
        (UNLABELLED | {"instrumental": True}, {}, 60, "[Instrumental]", None),
        ({"lyrics": "[instrumental]\n"}, {}, 60, "[Instrumental]", None),
        (SUNG, {"clip_seconds": 60, "kept_rules": ["empty lyrics"]}, 60, "", "left out"),
        (SUNG, {"clip_seconds": 240, "kept_rules": ["empty lyrics"]}, 200, "la la", None),
        (UNLABELLED, {"kept_rules": ["empty lyrics"]}, 60, "", None),
    ],
)
def test_a_clip_is_told_its_length_and_its_lyrics(miniature, tmp_path, labels, values, seconds, words, warning):
    item = labelled("lyrics", tmp_path).model_copy(update={"seconds": 200} | labels)
    settings, layout, watch = DEFAULTS.model_copy(update=values), locate(str(miniature), Watch()).layout, Watch()
    clip = window(item, layout, settings)
    assert clip.frames == 25 * seconds
    assert f"- duration: {seconds} seconds\n" in clip.text.prompt
    assert clip.text.lyrics == told(words)
    lyrics.review([item], layout, settings, watch)
    assert [warning in message for message in watch.warnings] == ([True] if warning else [])


@pytest.mark.slow
def test_the_model_hears_all_of_a_sung_song_and_a_window_of_an_instrumental(miniature, tmp_path):
    (write_tunes(tmp_path, [1, 1]) / "tune0.lyrics.txt").write_text("la la")
    family, items = prepared(miniature, tmp_path, clip_seconds=0.4, sung_clip_seconds=2)
    for item, frames in zip(items, (25, 10), strict=True):
        ((clean, _, _, condition),) = clips(family, item, 1, timestep=0.5)
        assert len(clean) == frames
        assert_close(
            condition, family.encodings.condition(window(item, family.layout, family.settings).text).read("rows")
        )


def test_a_preview_sings_the_opening_lines(miniature, tmp_path):
    lines = ["[Verse]", *(f"line {number}" for number in range(40))]
    item = labelled("lyrics", tmp_path).model_copy(update={"seconds": 200, "lyrics": "\n".join(lines)})
    layout = locate(str(miniature), Watch()).layout
    for seconds, count in ((10, 4), (100, 20), (240, 40)):
        clip = preview_window(item, layout, DEFAULTS.model_copy(update={"preview_seconds": seconds}))
        assert clip.text.lyrics == told("\n".join(lines[: 1 + count]))


@pytest.mark.slow
@needs_recordings
def test_real_sung_songs_train_whole_with_their_lyrics_and_the_loss_falls(miniature, tmp_path, monkeypatch):
    heard, real = set(), AceStep.loss

    def loss(self, clean, noise, timestep, condition):
        heard.add((len(clean), len(condition)))
        return real(self, clean, noise, timestep, condition)

    monkeypatch.setattr(AceStep, "loss", loss)
    out, songs = tmp_path / "run", RECORDINGS / "sung"
    events = train_here(data=songs, model=miniature, steps=4, holdout=1, preview_every=0, estimate=False, out=out)
    assert any("3 of 3 sung songs will train whole" in event.message for event in events if event.event == "note")
    assert not [event.message for event in events if event.event == "warning" and "lyrics" in event.message]
    prompted = sorted((rows, frames) for frames, rows in heard if rows > 1)
    # Each song's length, in the order of its lyrics' length: fantasma, te_amo, de_bonne_humeur.
    assert [frames / 25 for _, frames in prompted] == pytest.approx([166, 195, 161], abs=1)
    report = json.loads((out / "report.json").read_text())
    assert report["best_loss"] < report["base_loss"]
