"""The written-out decoder against transformers' own, and getting the model."""

import numpy as np
import pytest
import torch
from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

from tests.hub import serving
from tests.support import no_hub
from tests.trainer.speech.listeners import HEADS, write_song, write_whisper
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.resolve import resolve_settings
from woodshed_trainer.process import commands
from woodshed_trainer.runtime.hardware import CPU
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.speech import locating
from woodshed_trainer.speech.whisper import CHUNK_FRAMES, RATE, Whisper

NOISE = np.random.default_rng(0).normal(0, 0.1, (2, RATE)).astype(np.float32) * [[1], [0.01]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_whisper(tmp_path_factory.mktemp("whisper"))


def test_following_a_text_gives_the_stock_model_s_chances_and_attention(folder):
    whisper = Whisper(folder, CPU)
    tokens = whisper.tokenize("été 地图")
    assert "".join(whisper.spell(tokens)) == " été 地图"
    heard = whisper.follow(whisper.encode(NOISE[0]), "fr", tokens)
    stock = WhisperForConditionalGeneration.from_pretrained(folder, attn_implementation="eager")
    features = WhisperFeatureExtractor()(NOISE[0], sampling_rate=RATE, return_tensors="pt").input_features
    with torch.no_grad():
        given = torch.tensor([[257, 259, 260, 261, *tokens[:-1]]])
        expected = stock(features, decoder_input_ids=given, output_attentions=True)
    chances = expected.logits[0, 3:, :257].log_softmax(-1)[range(len(tokens)), tokens]
    attention = sum(expected.cross_attentions[layer][0, head, 3:] for layer, head in HEADS) / len(HEADS)
    np.testing.assert_allclose(heard.log_probabilities, chances, atol=1e-3)
    np.testing.assert_allclose(heard.attention, attention.view(len(tokens), CHUNK_FRAMES, -1).sum(-1), atol=1e-4)


def test_chunks_transcribed_side_by_side_are_heard_as_each_is_alone(folder):
    whisper = Whisper(folder, CPU)
    chunks = list(map(whisper.encode, NOISE))
    for states, heard in zip(chunks, whisper.transcribe(chunks, "fr", lambda: None), strict=True):
        assert len(heard.tokens) > 5
        alone = whisper.follow(states, "fr", heard.tokens)
        np.testing.assert_allclose(heard.log_probabilities, alone.log_probabilities, atol=1e-3)
        np.testing.assert_allclose(heard.attention, alone.attention, atol=1e-4)


def test_a_plan_counts_the_download_and_the_time_and_fetches_no_weights(folder, job, tmp_path):
    write_song(tmp_path / "songs" / "a.wav")
    values = job | {"data": tmp_path / "songs", "holdout": 0, "estimate": True, "speech_model": "someone/whisper"}
    files = {path.name: path for path in folder.iterdir()}
    with serving({"someone/whisper": files}, tmp_path / "home") as hub:
        plan = commands.plan(values | {"clip_seconds": 10}, Watch())
        assert not [path for path in hub.asked if path.endswith("safetensors")]
        assert plan.download_bytes == sum(path.stat().st_size for name, path in files.items() if name != "config.json")
        assert "each with the lines that are sung in it" in plan.clips
        assert Whisper(locating.locate("someone/whisper", Watch()).layout, CPU).languages == ["en", "fr"]
        assert locating.locate("someone/whisper", Watch(), weights=False).download == 0


def test_a_folder_is_stored_by_its_whole_path(folder, job, monkeypatch):
    monkeypatch.chdir(folder.parent)
    assert resolve_settings(job | {"speech_model": folder.name}, no_hub).speech_model == str(folder)


def test_another_kind_of_model_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(SettingsError, match="not a Whisper model"):
        locating.locate(str(tmp_path), Watch())
