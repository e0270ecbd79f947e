"""From a folder of songs to the clips that are trained on."""

import json
import shutil
from random import Random

import numpy as np
import pytest
import soundfile
import torch

from tests.trainer.families.stable_audio.cases import TENSORS, close, prepared, settings, write_songs
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.data.draw import Draw
from woodshed_trainer.families.stable_audio.inpainting import Masking, inpaint_mask
from woodshed_trainer.families.stable_audio.text import prompt_with
from woodshed_trainer.families.stable_audio.vae import load_coder
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch


@pytest.fixture(scope="module")
def loaded(chords):
    return prepared(chords)


def cuts(family, item, count=200):
    return [family.encodings.cut(item, Random(seed), augment=True, mask=None) for seed in range(count)]


@pytest.mark.parametrize(
    ("prompt", "wanted"),
    [
        ("warm piano.", "warm piano, 92 BPM, D minor"),
        ("", "92 BPM, D minor"),
        ("drums at 140bpm", "drums at 140bpm, D minor"),
        ("a minor hit, BPM: 80", "a minor hit, BPM: 80, D minor"),
        ("waltz in F# Major, 60 BPM.", "waltz in F# Major, 60 BPM."),
    ],
)
def test_tempo_and_key_join_a_prompt_that_lacks_them(prompt, wanted):
    assert prompt_with(prompt, 91.7, "D minor") == wanted


def test_a_short_song_is_followed_by_the_latents_of_real_silence_in_either_polarity(loaded):
    family, items = loaded
    audio = torch.from_numpy(soundfile.read(items[0].path, dtype="float32")[0]).T
    coder = load_coder(family.layout, "encoder", CPU)
    padded = [torch.cat(list(coder([audio * sign, torch.zeros(2, 70 * 4096)])), 1).T for sign in (1, -1)]
    clips = cuts(family, items[0])
    errors = torch.tensor([[(clip.latents - whole[: clip.valid]).abs().max() for whole in padded] for clip in clips])
    assert errors.min(1).values.max() < 1e-4
    assert errors.argmin(1).float().mean() == pytest.approx(0.5, abs=0.1)
    extensions = torch.tensor([clip.valid - 11.0 for clip in clips])  # averaging 43 frames, and cut at the window's 64
    assert (extensions.min(), extensions.max()) == (0, 53)
    assert extensions.median() == pytest.approx(43 * 0.693, abs=8)
    assert {clip.seconds for clip in clips} == {1}
    assert sum(clip.text is None for clip in clips) == pytest.approx(20, abs=10)


def test_a_window_has_its_own_duration_and_no_silence(chords):
    family, items = prepared(chords, clip_seconds=2, polarity_flip=False)
    clips, whole = cuts(family, items[2], 400), family.features(items[2])
    assert {(clip.seconds, clip.valid, len(clip.latents)) for clip in clips} == {(2, 21, 21)}
    starts = {int((whole == clip.latents[0]).all(1).nonzero()) for clip in clips}
    assert (min(starts), max(starts)) == (0, len(whole) - 21)


def test_windows_are_clamped_to_the_models_longest_with_a_note(chords):
    family, items = prepared(chords)
    assert len(cuts(family, items[2], 1)[0].latents) == 64
    assert "5.94 s" in family.costs.review(Watch())


def test_without_attention_masking_the_padding_stays_and_is_given(chords):
    family, items = prepared(chords, mask_padding_attention=False, mask_type_probabilities="0,0,1")
    for clip in cuts(family, items[0], 20):
        assert (clip.valid, len(clip.latents)) == (11, 64)
        assert clip.kept[11:].all()


@pytest.mark.parametrize("kind", ["segments", "full", "causal", "spans"])
def test_every_mask_leaves_something_to_learn(kind):
    random, chosen = Random(0), Masking.of(settings(max_spans=6))
    for valid in (1, 2, 3, 9) * 50:
        assert not inpaint_mask(valid, valid, random, chosen, kind).all()


@pytest.mark.slow
def test_validation_has_no_augmentation_and_training_levels_are_shifted(loaded, chords):
    family, items = loaded
    other = {"polarity_flip": False, "cfg_dropout_prob": 1, "silence_extension_scale_seconds": 0}
    plain, _ = prepared(chords, mask_type_probabilities="1,0,0", distribution_shift_options={"type": "none"}, **other)
    probes = [Draw(items[0], seed, seed, 0.3) for seed in range(4)]
    for ours, theirs in zip(family.losses(probes), plain.losses(probes), strict=True):
        assert torch.equal(ours.values, theirs.values)
        assert ours.levels == 0.3
    (shifted,), (unshifted,) = (list(f.losses([Draw(items[0], 5, 0)])) for f in (family, plain))
    close(shifted.levels.logit() - unshifted.levels.logit(), [0.5])


def test_coupling_is_on_for_a_batch_and_changes_the_noise(chords):
    values = []
    for coupling in ({}, {"ot_coupling": False}):
        family, items = prepared(chords, batch_size=6, **coupling)
        values.append(torch.cat([loss.values for loss in family.losses([Draw(items[2], n, n) for n in range(6)])]))
    assert not torch.equal(*values)
    prepared(chords, watch := Watch(), ot_coupling=True)
    assert any("batch_size" in warning for warning in watch.warnings)


def test_an_edit_redoes_only_what_depends_on_it(tmp_path):
    songs = write_songs(tmp_path / "songs", (0.5, 0.6))

    def encoded():
        return prepared(songs, cache=tmp_path / "cache")[0].encodings.cache.encoded

    assert encoded() == 2 + 4 + 1  # prompts, both polarities, silence
    assert encoded() == 0
    (songs / "0.txt").write_text("another caption")
    assert encoded() == 1
    write_songs(tmp_path / "other", (0.5, 0.7))
    shutil.copyfile(tmp_path / "other" / "1.wav", songs / "1.wav")
    assert encoded() == 2


def test_a_prompt_that_is_cut_is_named(tmp_path):
    songs = write_songs(tmp_path, (0.5,))
    (songs / "0.txt").write_text("words " * 20)
    prepared(songs, watch := Watch())
    assert any("32 tokens" in warning and "0.wav" in warning for warning in watch.warnings)


def test_official_latents_are_trimmed_and_padded_from_their_silence(tmp_path):
    latents = TENSORS["in.latents"][0].numpy()
    np.save(tmp_path / "a.npy", latents)
    np.save(tmp_path / "silence.npy", np.full((1, 16, 70), 0.25, np.float32))
    (tmp_path / "a.json").write_text(
        json.dumps({"prompt": "rain", "seconds_total": 2, "padding_mask": [1] * 22 + [0] * 2})
    )
    family, (item,) = prepared(tmp_path)
    clip = max(cuts(family, item, 10), key=lambda clip: clip.valid)
    assert np.array_equal(clip.latents[:22].T, latents[:, :22])
    assert clip.latents[22:].unique().tolist() == [0.25]
    assert clip.seconds == 2
    np.save(tmp_path / "a.npy", latents[:8])
    with pytest.raises(SettingsError, match="8 latent channels where this model has 16"):
        prepared(tmp_path)
