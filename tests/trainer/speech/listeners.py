"""Two speech models for tests: a real Whisper with random weights, and one that hears what it is told was sung."""

import numpy as np
import soundfile
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import GenerationConfig, WhisperConfig, WhisperForConditionalGeneration

from woodshed_trainer.speech.listeners import Guesser
from woodshed_trainer.speech.timing import Timer
from woodshed_trainer.speech.whisper import CHUNK_FRAMES, CHUNK_SECONDS, FRAME_SECONDS, RATE, Heard

HEADS = [[0, 1], [1, 0]]
SECONDS = 70
WORD_SECONDS = 0.4
VERSE = {
    4: "Le vieux bateau dort près du port",
    8: "Personne n'écoute chanter la pluie",
    12: "Nous plions la carte avant minuit",
    16: "Une lumière verte danse encore",
}
CHORUS = {33: "Reviens demain, garde ma chanson", 37: "Toujours plus loin vers l'horizon"}
SUNG = VERSE | CHORUS | {start + 28: line for start, line in CHORUS.items()}  # by the second at which each starts
LYRICS = "\n".join(["[Verse]", *VERSE.values(), "", "[Chorus]", *CHORUS.values(), *CHORUS.values()])
OTHER = "Mein Hund bellt jeden Morgen laut\nWer klopft so spät ans Fenster\nDer Zug fährt ohne mich davon"


def write_whisper(folder):
    tokenizer = Tokenizer(
        models.BPE({byte: n for n, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, [])
    )
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    names = ("endoftext", "startoftranscript", "en", "fr", "transcribe", "notimestamps")
    tokenizer.add_special_tokens([f"<|{name}|>" for name in names])
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 16}
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 256) | {"decoder_start_token_id": 257}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    torch.manual_seed(0)
    model = WhisperForConditionalGeneration(WhisperConfig(vocab_size=262, d_model=16, init_std=0.4, **ids, **halves))
    model.generation_config = GenerationConfig(alignment_heads=HEADS, lang_to_id={"<|en|>": 258, "<|fr|>": 259})
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def write_song(path, lyrics=LYRICS, level=1):
    """Its loudness says which chunk is which, and its pitch makes it another song."""
    time = np.arange(SECONDS * 8000) / 8000
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, 0.2 * (1 + time // CHUNK_SECONDS) * np.sin(2 * np.pi * (200 + 70 * level) * time), 8000)
    if lyrics:
        path.with_suffix(".lyrics.txt").write_text(lyrics, encoding="utf-8")
    return path


class Scripted:
    """Its tokens are words. In the chunks of `deaf` it transcribes a stock phrase, yet can follow the true words."""

    languages = ("en", "fr")

    def __init__(self, sung=SUNG, deaf=()):
        self.words = []
        self.deaf = deaf
        self.songs = 0
        self.sung = [
            (token, start + WORD_SECONDS * place)
            for start, line in sung.items()
            for place, token in enumerate(self.tokenize(line))
        ]

    def install(self, monkeypatch):
        monkeypatch.setattr(Timer, "_load", lambda timer, hardware: self)
        monkeypatch.setattr(Guesser, "_can_hear", lambda guesser, songs, model: True)
        return self

    def tokenize(self, text):
        self.words += [word for word in dict.fromkeys(text.split()) if word not in self.words]
        return [self.words.index(word) for word in text.split()]

    def spell(self, tokens):
        return [f" {self.words[token]}" for token in tokens]

    def encode(self, chunk):
        number = round(np.abs(chunk[RATE : 2 * RATE]).max() / 0.2) - 1
        self.songs += number == 0
        return number

    def language_probabilities(self, chunk):
        return np.array([0.1, 0.9] if self._in(chunk) else [0.5, 0.1])

    def _in(self, chunk):
        return [(token, time % CHUNK_SECONDS) for token, time in self.sung if time // CHUNK_SECONDS == chunk]

    def follow(self, chunk, language, tokens):
        attention = np.full((len(tokens), CHUNK_FRAMES), 1 / CHUNK_FRAMES, np.float32)
        chances = np.full(len(tokens), -9, np.float32)
        left = self._in(chunk)
        for row, token in enumerate(tokens):
            if left and left[0][0] == token:
                attention[row] /= 2
                attention[row, round(left.pop(0)[1] / FRAME_SECONDS)] += 0.5
                chances[row] = -0.3
        return Heard(tokens, chances, attention)

    def transcribe(self, chunks, language, check):
        check()
        heard = [[] if chunk in self.deaf else [token for token, _ in self._in(chunk)] for chunk in chunks]
        invented = self.tokenize("Merci d'avoir regardé")
        return [self.follow(chunk, language, tokens or invented) for chunk, tokens in zip(chunks, heard, strict=True)]
