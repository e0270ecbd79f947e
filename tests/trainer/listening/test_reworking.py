"""Repainting, extending and covering the user's own recording."""

import json

import numpy as np
import pytest
import soundfile
import torch
from diffusers.models.autoencoders.autoencoder_oobleck import OobleckDiagonalGaussianDistribution
from diffusers.pipelines.ace_step.modeling_ace_step import AceStepAudioTokenDetokenizer, AceStepAudioTokenizer
from safetensors.torch import load_file, save_file

from tests.support import REFERENCE
from tests.trainer.families.acestep.stock import pipeline
from tests.trainer.families.acestep.support import assert_close, variant
from woodshed_schemas.errors import SettingsError
from woodshed_trainer.data.songs.reworking import CROSSFADE_SECONDS
from woodshed_trainer.families.acestep.keys import to_diffusers
from woodshed_trainer.families.stable_audio.model import Network
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.watch import Watch

ACESTEP = str(variant("base"))
STABLE_AUDIO = str(REFERENCE / "stable-audio" / "checkpoint")


def recorded(path, seconds, rate=48_000, subtype="FLOAT", level=0.3):
    soundfile.write(path, level * np.random.default_rng(0).uniform(-1, 1, (round(seconds * rate), 2)), rate, subtype)
    return path


def sample(out, **values):
    asked = {"model": ACESTEP, "prompt": "a waltz", "steps": 2, "precision": "fp32", "out": out}
    return commands.sample(asked | values, Watch()).path


@pytest.fixture(scope="module")
def stock():
    whole = pipeline(variant("base"))
    config = json.loads((variant("base") / "config.json").read_text())
    del config["dtype"]
    weights = load_file(variant("base") / "model.safetensors")
    parts = {}
    for prefix, kind in (("tokenizer.", AceStepAudioTokenizer), ("detokenizer.", AceStepAudioTokenDetokenizer)):
        own = {to_diffusers(key.removeprefix(prefix)): t for key, t in weights.items() if key.startswith(prefix)}
        parts[prefix] = kind.from_config(config).float().eval()
        parts[prefix].load_state_dict(own)
    whole.register_modules(audio_tokenizer=parts["tokenizer."], audio_token_detokenizer=parts["detokenizer."])
    return whole


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"repaint": "0.3,0:00.7"}, {"task_type": "repaint", "repainting_start": 0.3, "repainting_end": 0.7}),
        ({"extend": 0.4}, {"task_type": "repaint", "repainting_start": 1.1}),
        ({"cover": True}, {"task_type": "cover"}),
    ],
)
def test_each_task_makes_the_latents_of_diffusers_pipeline(stock, tmp_path, monkeypatch, ours, theirs):
    monkeypatch.setattr(OobleckDiagonalGaussianDistribution, "sample", lambda self: self.mean)
    audio = recorded(tmp_path / "song.wav", 1.1)
    source = torch.from_numpy(soundfile.read(audio, dtype="float32")[0].T)
    source = torch.nn.functional.pad(source, (0, round(48_000 * ours.get("extend", 0))))
    shape = 1, source.shape[1] // 1920, stock.transformer.config.audio_acoustic_hidden_dim
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    save_file({"noise": noise}, tmp_path / "noise.safetensors")
    made = sample(tmp_path / "out.safetensors", audio=audio, noise=tmp_path / "noise.safetensors", **ours)
    words = {"prompt": "a waltz", "lyrics": "[Instrumental]", "vocal_language": "unknown", "audio_duration": 1}
    expected = stock(**words, **theirs, src_audio=source, num_inference_steps=2, latents=noise, output_type="latent")
    assert_close(load_file(made)["latents"], expected.audios)


@pytest.mark.parametrize(
    ("model", "rate", "subtype", "level", "task"),
    [
        (ACESTEP, 44_100, "PCM_16", 0.99, {"repaint": (1.5, 1.8)}),
        (ACESTEP, 48_000, "FLOAT", 1.3, {"extend": 0.5}),
        (STABLE_AUDIO, 48_000, "PCM_24", 0.99, {"repaint": (1.5, 1.8)}),
        (STABLE_AUDIO, 44_100, "PCM_16", 0.3, {"extend": 0.5}),
    ],
)
def test_outside_the_new_stretch_every_sample_stays(tmp_path, model, rate, subtype, level, task):
    audio = recorded(tmp_path / "song.wav", 2.01, rate, subtype, level)
    before, _ = soundfile.read(audio)
    after, new_rate = soundfile.read(sample(tmp_path / "out.wav", model=model, audio=audio, steps=1, **task))
    assert (new_rate, len(after)) == (rate, len(before) + task.get("extend", 0) * rate)
    start, end = (round(rate * time) for time in task.get("repaint", (2.01, 2.51)))
    fade = round(CROSSFADE_SECONDS * rate)
    assert np.array_equal(after[: start - fade], before[: start - fade])
    assert np.array_equal(after[end + fade :], before[end + fade :])
    old = np.pad(before, ((0, rate), (0, 0)))[start:end]
    assert (after[start:end] != old).mean() > 0.8


def test_stable_audio_is_given_all_but_the_stretch(tmp_path, monkeypatch):
    seen = []
    forward = Network.forward
    monkeypatch.setattr(Network, "forward", lambda self, *given: seen.append((self, given[2])) or forward(self, *given))
    sample(tmp_path / "out.safetensors", model=STABLE_AUDIO, audio=recorded(tmp_path / "a.wav", 2), repaint=(0.5, 1))
    network, condition = seen[-1]
    frame = network.layout.seconds_in(1)
    starts = frame * torch.arange(len(condition.given))
    kept = (starts < 2) & ((starts + frame <= 0.5) | (starts >= 1))
    assert torch.equal(condition.given[:, 0], kept.float())
    assert torch.equal(condition.given[:, 1:].any(1), kept)


@pytest.mark.parametrize(
    ("recording", "values", "said"),
    [
        ({"level": 0}, {"cover": True}, "silent"),
        ({"seconds": 601, "rate": 4000}, {"cover": True}, "too long"),
        ({}, {"extend": 600}, "at most 600 s in all"),
        ({}, {"repaint": "0.5,3"}, "ends at 1.0 s"),
        ({}, {"repaint": "0.5,0.2"}, "end after it starts"),
        ({}, {}, "just one of"),
        ({}, {"cover": True, "extend": 1}, "just one of"),
        ({}, {"cover": True, "seconds": 5}, "decides the length"),
        ({}, {"cover": True, "model": STABLE_AUDIO}, "can't cover"),
        ({}, {"cover": True, "audio": None}, "needs a recording"),
        ({}, {"cover": True, "audio": __file__}, "can't be used"),
    ],
)
def test_what_can_not_be_done_to_a_recording_is_refused(tmp_path, recording, values, said):
    audio = recorded(tmp_path / "a.wav", **{"seconds": 1} | recording)
    with pytest.raises(SettingsError, match=said):
        sample(tmp_path / "out.wav", **{"audio": audio} | values)


@pytest.mark.slow
def test_each_fast_take_of_several_prompts_extends_the_recording_as_it_would_alone(tmp_path):
    (tmp_path / "prompts.txt").write_text("jazz\na waltz\n")
    asked = {"audio": recorded(tmp_path / "song.wav", 1), "extend": 0.5}
    sample(tmp_path / "try.wav", **asked, prompt=None, prompts_file=tmp_path / "prompts.txt", takes=2, fast=True)
    alone = sample(tmp_path / "alone.wav", **asked, model=str(variant("turbo")), seed=43)
    third, fourth = (soundfile.read(tmp_path / f"try-{number}.wav")[0] for number in (3, 4))
    assert np.array_equal(fourth, soundfile.read(alone)[0]) and not np.array_equal(third, fourth)
