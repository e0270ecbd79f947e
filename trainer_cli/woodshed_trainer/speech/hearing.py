"""A whole song as the speech model hears it by itself, and the transcript that follows from that."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import Tensor

from woodshed_schemas.userfiles.lyrics.rows import letters, sung_rows

from ..data.songs.audio import read_blocks
from .whisper import CHUNK_FRAMES, CHUNK_SECONDS, FRAME_SECONDS, RATE, Whisper, attention_near

Advance = Callable[[float], None]  # reports a further share of one stage as done, and honours a stop

SIDE_BY_SIDE = 7  # chunks, each of which takes 110 MB in whisper-small
_FOCUSED = 0.18  # sung words were measured at 0.23 to 0.6, and those invented over instrumentals at up to 0.05
_FEWEST_TOKENS = 12  # different ones, in a song that counts as sung
_PAUSE_SECONDS = 1.5
_LINE_LETTERS = (12, 60)  # a transcript's line may end after the first, and must after the second


@dataclass(frozen=True)
class Sound:
    chunks: list[Tensor]  # encoded
    seconds: float

    @property
    def frames(self) -> int:
        return min(int(self.seconds / FRAME_SECONDS) + 1, CHUNK_FRAMES * len(self.chunks))


@dataclass(frozen=True)
class Passage:
    """What was heard in one chunk, token by token."""

    pieces: list[str]
    frames: np.ndarray  # counted from the song's start
    focus: np.ndarray  # the share of attention that lay there

    @property
    def is_credible(self) -> bool:
        """Over bare music the model invents a stock phrase or a loop. It may be sure of it, but attends to nothing."""
        if len(set(self.pieces)) < 4:
            return False
        return bool(self.focus.mean() > _FOCUSED and np.mean(np.diff(self.frames) > 0) > 0.6)


def listen(whisper: Whisper, path: str | Path, advance: Advance) -> Sound:
    mono = np.concatenate([block.mean(0) for block in read_blocks(path, RATE)])
    starts = range(0, max(1, len(mono) - RATE), CHUNK_SECONDS * RATE)  # a last second alone holds no line
    chunks = []
    for start in starts:
        chunks.append(whisper.encode(mono[start : start + CHUNK_SECONDS * RATE]))
        advance(1 / len(starts))
    return Sound(chunks, len(mono) / RATE)


def sung_language(whisper: Whisper, sound: Sound, check: Callable[[], None]) -> str:
    """Chunks count by how sure they are, since those without a voice are mildly English."""
    if not whisper.languages:
        return "en"
    votes = np.zeros(len(whisper.languages))
    for states in sound.chunks:
        check()
        votes += whisper.language_probabilities(states) ** 4
    return whisper.languages[votes.argmax()]


def transcribe(whisper: Whisper, sound: Sound, language: str, advance: Advance) -> list[Passage]:
    passages = []
    for batch in np.array_split(range(len(sound.chunks)), -(-len(sound.chunks) // SIDE_BY_SIDE)):
        results = whisper.transcribe([sound.chunks[chunk] for chunk in batch], language, lambda: advance(0))
        for chunk, heard in zip(batch, results, strict=True):
            if heard.tokens:
                near = attention_near(heard.attention)
                frames = (near.argmax(1) + chunk * CHUNK_FRAMES).clip(max=sound.frames - 1)
                passages.append(Passage(whisper.spell(heard.tokens), frames, near.max(1)))
        advance(len(batch) / len(sound.chunks))
    return passages


def _begins_line(line: str, piece: str, pause: float) -> bool:
    if piece[:1].isalnum() and piece.isascii():  # the rest of a word
        return False
    if not letters(piece) and piece[:1] != " ":
        return False
    length = len(letters(line))
    marked = bool(re.search(r"[.,!?…。，、！？]$", line)) or (piece[1:2].isupper() and piece.strip() != "I")
    spaced = piece[0] == " " or not any(letter.islower() for letter in line)
    return spaced and (
        length >= _LINE_LETTERS[1] or (length >= _LINE_LETTERS[0] and (marked or pause > _PAUSE_SECONDS))
    )


def has_voice(passages: list[Passage]) -> bool:
    return any(passage.is_credible for passage in passages)


def transcript(passages: list[Passage]) -> str:
    """The credible passages, in lines. Empty for an instrumental, and where too few words were made out."""
    credible = [passage for passage in passages if passage.is_credible]
    if len({piece for passage in credible for piece in passage.pieces}) < _FEWEST_TOKENS:
        return ""
    lines = []
    for passage in credible:
        lines.append("")
        pauses = FRAME_SECONDS * np.diff(passage.frames, prepend=0)
        for piece, pause in zip(passage.pieces, pauses, strict=True):
            if _begins_line(lines[-1], piece, pause):
                lines.append("")
            lines[-1] += piece
    return "\n".join(sung_rows("\n".join(lines)))
