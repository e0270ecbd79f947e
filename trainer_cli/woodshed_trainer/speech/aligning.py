"""Placing known lyrics in a song.

Two kinds of evidence say where a token is sung. The model's own transcript may spell the same letters there. And when
the model is made to read the lyrics over a chunk, its attention rests there, even where it would have heard nothing by
itself. The first kind says which lines to try on which chunk, and the second mends what the first left open.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import grey_dilation, uniform_filter1d

from woodshed_schemas.userfiles.lyrics.rows import Line, is_sung, letters

from .hearing import Advance, Passage, Sound
from .path import Join, best_path
from .whisper import CHUNK_FRAMES, FRAME_SECONDS, MOST_TOKENS, Heard, Whisper, attention_near

_SOUNDS_ALIKE = str.maketrans("cqzvy", "kksbi", "h")
_RUNS = (3, 5)  # lengths of the runs of letters that count as a match
# Weights of the evidence, so that either kind gives a clearly sung token about 1.
_PER_LETTER = 0.15
_ATTENTION = 2.5
_ROUNDS = 3
_SUPPORTED = 0.5  # a line's mean evidence, from which it is trusted
_USUAL_PACE = 3.0  # frames
_HELD_SECONDS = 1.5  # that a line's last syllable is taken to last
_SLACK = 6  # frames, or tokens, that make no difference to what is tried


@dataclass(frozen=True)
class Alignment:
    lines: list[Line]
    supported: float  # the share of lines that the evidence places, where the rest only lie between them
    unexplained: float  # the share of what was clearly heard that lies outside every line


@dataclass(frozen=True)
class _Lyrics:
    texts: list[str]
    tokens: list[int]
    joins: list[Join]
    starts: list[int]  # each line's first token

    @classmethod
    def of(cls, lyrics: str, whisper: Whisper) -> "_Lyrics":
        parsed = cls([], [], [], [])
        join = Join.VERSE
        for row in map(str.strip, lyrics.split("\n")):
            if not is_sung(row):
                join = Join.VERSE
                continue
            # The model knows words in capitals badly, and brackets only as notes on the sound.
            words = re.sub(r"[()\[\]<>|*♪\s]+", " ", row.lower() if row.isupper() else row).strip()
            tokens = whisper.tokenize(words)
            parsed.texts.append(row)
            parsed.starts.append(len(parsed.tokens))
            parsed.tokens.extend(tokens)
            parsed.joins.extend([join] + [Join.NOTHING] * (len(tokens) - 1))
            join = Join.LINE
        return parsed

    def by_line(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self.starts[1:])


def _sounds(pieces: Sequence[str]) -> tuple[str, list[int]]:
    """The letters, spelled so that words which sound alike are closer, and the piece that each comes from."""
    spelled = ""
    owners = []
    for index, piece in enumerate(pieces):
        for letter in letters(piece).translate(_SOUNDS_ALIKE):
            if not spelled.endswith(letter):
                spelled += letter
                owners.append(index)
    return spelled, owners


def _matches(pieces: Sequence[str], passages: Sequence[Passage], frames: int, run: int) -> np.ndarray:
    """[tokens, frames]: how many of a token's letters lie in a run that was heard there too."""
    spelled, owners = _sounds(pieces)
    places = defaultdict(list)
    for place in range(len(spelled) - run + 1):
        places[spelled[place : place + run]].append(place)
    counts = np.zeros((len(pieces), frames), np.uint8)
    for passage in passages:
        heard, heard_owners = _sounds(passage.pieces)
        matched = {
            (place + step, passage.frames[heard_owners[start + step]])
            for start in range(len(heard) - run + 1)
            for place in places.get(heard[start : start + run], ())
            for step in range(run)
        }
        for place, frame in matched:
            counts[owners[place], frame] += 1
    return counts


def _spread(counts: np.ndarray) -> np.ndarray:
    """A match counts for the frames around it too, a little less for each."""
    return grey_dilation(counts.astype(np.float32), structure=-0.3 * np.abs(np.arange(-4, 5))[None], mode="constant")


def _attended(heard: Heard) -> np.ndarray:
    """Attention counts as far as the model believes the words: fully from a log-probability of -2, and not from -8."""
    belief = uniform_filter1d(((heard.log_probabilities + 8) / 6).clip(0, 1), 5)
    return _ATTENTION * belief[:, None] * attention_near(heard.attention)


def _pace(passages: Sequence[Passage]) -> float:
    steps = np.concatenate([[_USUAL_PACE], *(np.diff(passage.frames) for passage in passages if passage.is_credible)])
    return float(np.median(steps[steps > 0]))


def _trusted(lyrics: _Lyrics, earned: np.ndarray) -> np.ndarray:
    """For each token, whether the evidence places its line. A short line needs more, as it may match by chance."""
    return np.concatenate(
        [np.full(len(own), own.sum() >= _SUPPORTED * (len(own) + 2)) for own in lyrics.by_line(earned)]
    )


def _trials(lyrics: _Lyrics, path: np.ndarray, trusted: np.ndarray, chunk: int) -> list[range]:
    """The tokens to read over a chunk: all that may be sung in it, and those from where the path now enters it.

    Words past the chunk's end do no harm, since no token sees those after it. A wrong beginning does.
    """
    earliest = np.maximum.accumulate(np.where(trusted, path, 0))
    latest = np.minimum.accumulate(np.where(trusted, path, np.inf)[::-1])[::-1]
    stop = int(np.searchsorted(earliest, (chunk + 1) * CHUNK_FRAMES + _SLACK))
    firsts = [int(np.searchsorted(frames, chunk * CHUNK_FRAMES)) for frames in (latest, path)]
    if not trusted[path // CHUNK_FRAMES == chunk].any() and not trusted.all():
        # A repeated chorus may have been placed one repeat early, and its last repeat is then sung here.
        firsts += [token for token in range(firsts[0]) if lyrics.joins[token] is Join.VERSE][-1:]
    return [range(first, min(stop, first + MOST_TOKENS)) for first in firsts if stop - first > 2]


def _share_among_repeats(lyrics: _Lyrics, evidence: np.ndarray) -> None:
    """Where one repeat of a line was heard, any may be sung. Only their order can tell which."""
    repeats = defaultdict(list)
    for tokens, rows in zip(lyrics.by_line(np.array(lyrics.tokens)), lyrics.by_line(evidence), strict=True):
        repeats[tuple(tokens)].append(rows)
    for views in repeats.values():
        best = np.max(views, 0)
        for rows in views:
            rows[:] = best


def _is_new(trial: range, tried: Sequence[range]) -> bool:
    return not any(abs(trial.start - old.start) <= _SLACK and trial.stop <= old.stop + _SLACK for old in tried)


def _timed_lines(texts: list[str], frames: list[np.ndarray], seconds: float) -> list[Line]:
    """From the frames of each line's tokens, which never fall. No two lines start together, as an LRC needs."""
    starts: list[float] = []
    for own in frames:
        starts.append(max(own[0] * FRAME_SECONDS, starts[-1] + 0.01 if starts else 0))
    lines = []
    for text, own, start, following in zip(texts, frames, starts, [*starts[1:], seconds], strict=True):
        end = max(start + 0.01, min(own[-1] * FRAME_SECONDS + _HELD_SECONDS, following))
        lines.append(Line(start=round(start, 2), end=round(end, 2), text=text))
    return lines


def align(
    whisper: Whisper, sound: Sound, passages: Sequence[Passage], text: str, language: str, advance: Advance
) -> Alignment:
    lyrics = _Lyrics.of(text, whisper)
    pieces = whisper.spell(lyrics.tokens)
    spelled = _PER_LETTER * _spread(np.add(*(_matches(pieces, passages, sound.frames, run) for run in _RUNS)))
    evidence = spelled.copy()
    pace = _pace(passages)
    tokens = np.arange(len(lyrics.tokens))
    path = best_path(evidence, lyrics.joins, pace)
    tried: list[list[range]] = [[] for _ in sound.chunks]
    trusted = _trusted(lyrics, evidence[tokens, path])
    for _ in range(_ROUNDS):
        for chunk, states in enumerate(sound.chunks):
            for trial in _trials(lyrics, path, trusted, chunk):
                if _is_new(trial, tried[chunk]):
                    tried[chunk].append(trial)
                    heard = whisper.follow(states, language, lyrics.tokens[trial.start : trial.stop])
                    area = np.s_[trial.start : trial.stop, chunk * CHUNK_FRAMES : (chunk + 1) * CHUNK_FRAMES]
                    attended = _attended(heard)[:, : spelled[area].shape[1]]  # the last chunk may be short
                    evidence[area] = np.maximum(evidence[area], spelled[area] + attended)
            advance(1 / _ROUNDS / len(sound.chunks))
        _share_among_repeats(lyrics, evidence)
        path = best_path(evidence, lyrics.joins, pace)
        trusted = _trusted(lyrics, evidence[tokens, path])
        if not trusted.any():  # so another round would have nothing to go by
            break

    sung = np.zeros(sound.frames, bool)
    for own in lyrics.by_line(path):
        sung[max(0, own[0] - 2 * _SLACK) : own[-1] + 2 * _SLACK] = True
    clear = [frame for passage in passages if passage.is_credible for frame in passage.frames]
    return Alignment(
        lines=_timed_lines(lyrics.texts, lyrics.by_line(path), sound.seconds),
        supported=float(trusted[lyrics.starts].mean()),
        unexplained=float(np.sum(~sung[clear])) / max(1, len(clear)),
    )
