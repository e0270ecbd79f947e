"""The planner's side of benchmarks/speed.py: a song of so many tokens, and the shortest run that times a step."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import torch
from speed_runs import Measured, train_briefly

from woodshed_trainer.families.acestep.planner import text
from woodshed_trainer.families.acestep.planner.text import CODES_PER_SECOND, Metadata, Vocabulary

TOKENS = 2000
_SECONDS = 240
# Only its codes reach the planner, so the miniature makes them, from latents.
CODES_MODEL = Path(__file__).parent.parent / "tests" / "reference" / "acestep" / "checkpoints" / "acestep-v15-base"


class Song(NamedTuple):
    folder: Path
    prompt_tokens: int


def read_tokenizer(model: Path) -> tuple[Vocabulary, float]:
    """And the seconds that it took."""
    began = time.perf_counter()
    vocabulary = Vocabulary.read(model)
    return vocabulary, time.perf_counter() - began


def write_song(folder: Path, vocabulary: Vocabulary) -> Song:
    """Four minutes, with lyrics that bring it to `TOKENS` even in a step with the short form of its metadata."""
    labels = {"caption": "folk", "bpm": 120, "keyscale": "D major", "timesignature": "4"}
    think = text.think(Metadata(duration=_SECONDS, **labels).short()) + text.BEFORE_CODES
    prompt_tokens = TOKENS - len(vocabulary.encode(think)) - _SECONDS * CODES_PER_SECOND - 1
    lyrics = "la"
    while len(vocabulary.encode(text.prompt(labels["caption"], lyrics))) < prompt_tokens:
        lyrics += "\nla"
    folder.mkdir()
    latents = torch.randn(_SECONDS * 25, 64, generator=torch.Generator().manual_seed(0))
    torch.save({"target_latents": latents, "metadata": labels | {"lyrics": lyrics}}, folder / "song.pt")
    return Song(folder, prompt_tokens)


def train(out: Path, steps: int, **settings: Any) -> Measured:
    return train_briefly(out, steps, codes_model=CODES_MODEL, cfg_dropout_prob=0, **settings)
