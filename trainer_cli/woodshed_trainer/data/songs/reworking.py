"""The user's own recording: reading it, which stretch of it is to be new, and putting that stretch in."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting
from woodshed_schemas.protocol.requests import SampleRequest

from .analysis import SILENCE
from .audio import checked_blocks
from .decoders import Unusable, open_recording

CROSSFADE_SECONDS = 0.025  # on each side of the new stretch
_SHORTEST_SECONDS = 0.2
_SLACK_SECONDS = 0.1  # by which a typed end may pass the recording's own


@dataclass(frozen=True)
class Rework:
    audio: np.ndarray  # [2, samples] at `rate`, with silence where an extension goes
    rate: int  # the recording's own
    start: float  # of the new stretch, in seconds
    end: float

    @property
    def seconds(self) -> float:
        return self.audio.shape[1] / self.rate

    def at_rate(self, rate: int) -> np.ndarray:
        return _resampled(self.audio, self.rate, rate)

    def spliced(self, made: np.ndarray, rate: int, offset: float = 0) -> np.ndarray:
        """The recording, with the stretch taken from `made`, which has this `rate` and begins `offset` seconds in."""
        made = _resampled(made, rate, self.rate)
        first = round(offset * self.rate)
        length = self.audio.shape[1]
        fade = round(CROSSFADE_SECONDS * self.rate)
        low = max(round(self.start * self.rate) - fade, first)
        high = min(round(self.end * self.rate) + fade, first + made.shape[1], length)
        new = made[:, low - first : high - first]
        new = new / np.abs(new).max(initial=1)  # or the whole file would be turned down for it
        position = np.arange(high - low, dtype=np.float32)
        share = np.ones_like(position)
        if low > 0:
            share = np.minimum(share, position / fade)
        if high < length:
            share = np.minimum(share, position[::-1] / fade)
        joined = self.audio.copy()
        joined[:, low:high] += share * (new - joined[:, low:high])
        return joined


def _resampled(audio: np.ndarray, source: int, target: int) -> np.ndarray:
    return audio if source == target else np.ascontiguousarray(soxr.resample(audio.T, source, target).T)


def read_rework(request: SampleRequest, most_seconds: float) -> Rework | None:
    """None if the request has no recording. `most_seconds` is the longest piece that the model makes."""
    if request.audio is None:
        return None
    try:
        audio, rate = _read(request.audio, most_seconds)
    except Unusable as error:
        raise SettingsError(str(error), "audio") from None
    seconds = audio.shape[1] / rate
    if request.extend:
        if seconds + request.extend > most_seconds:
            problem = f"{request.audio} lasts {seconds:.1f} s, and this model makes at most {most_seconds:g} s in all"
            raise SettingsError(f"{problem}; give a smaller " + setting("extend") + ", or only its ending.", "extend")
        longer = np.pad(audio, ((0, 0), (0, round(request.extend * rate))))
        return Rework(longer, rate, seconds, longer.shape[1] / rate)
    start, end = request.repaint or (0, seconds)
    if start >= seconds or end > seconds + _SLACK_SECONDS:
        problem = f"{request.audio} ends at {seconds:.1f} s, and has no stretch from {start:g} to {end:g} s"
        raise SettingsError(f"{problem}; choose one within it, or use " + setting("extend") + ".", "repaint")
    return Rework(audio, rate, start, min(end, seconds))


def _read(path: Path, most_seconds: float) -> tuple[np.ndarray, int]:
    blocks = []
    samples = 0
    with open_recording(path) as recording:
        for block in checked_blocks(recording, path):
            samples += block.shape[1]
            if samples > most_seconds * recording.rate:
                raise Unusable(path, f"it is too long, as this model makes at most {most_seconds:g} s; give a part")
            blocks.append(block)
    if samples < _SHORTEST_SECONDS * recording.rate:
        raise Unusable(path, f"it is shorter than {_SHORTEST_SECONDS} s; give a longer one")
    audio = np.concatenate(blocks, 1)
    if np.ptp(audio, axis=1).max() < SILENCE:
        raise Unusable(path, "it is silent; give one with sound")
    return audio, recording.rate
