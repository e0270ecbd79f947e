"""The previews on the page. Every step has a player, and as many as fit travel inside the page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

import numpy as np
import soundfile
import soxr
from PIL import Image

from woodshed_schemas.runs.folder import RunFolder

from ..state.history import PreviewFile

BUDGET = 12 << 20  # characters of embedded media, which keeps the page small enough to email
_MP3_RATES = (32000, 44100, 48000)
_MOST_EMBEDDED = 100  # files; more would push each other out of the cache, and be encoded again for every report


@dataclass(frozen=True)
class PreviewTrack:
    title: str
    audio: str | None  # each a data URL or a link
    image: str | None
    link: str
    embedded: bool


@dataclass(frozen=True)
class Comparison:
    """One preview, from the same noise, at several steps."""

    name: str
    prompt: str
    inpainted: bool
    players: list[PreviewTrack]
    note: str = ""

    @property
    def embedded(self) -> bool:
        return all(player.embedded for player in self.players)


def comparisons(run: RunFolder, previews: Sequence[PreviewFile], best_step: int | None) -> list[Comparison]:
    """Previews whose files were deleted are left out."""
    by_name: dict[str, dict[int, PreviewFile]] = {}
    for preview in previews:
        if (run.path / preview.path).is_file():
            by_name.setdefault(preview.name, {})[preview.step] = preview
    titles = {name: _titles(sorted(steps), best_step) for name, steps in by_name.items()}
    # The base, the best and the latest come first, and all three or none, since one alone says nothing.
    groups = [[steps[step] for step in titles[name]] for name, steps in by_name.items()]
    groups += [[steps[step]] for name, steps in by_name.items() for step in steps if step not in titles[name]]
    packed = _packed(run, groups)
    found = []
    for name, steps in by_name.items():
        players = [_player(steps[step], titles[name].get(step, f"Step {step:,}"), packed) for step in sorted(steps)]
        latest = steps[max(steps)]
        found.append(Comparison(name, latest.prompt, latest.inpainted, players, latest.note))
    return found


def _packed(run: RunFolder, groups: list[list[PreviewFile]]) -> dict[str, str]:
    packed: dict[str, str] = {}
    for group in groups:
        if len(packed) < _MOST_EMBEDDED:
            paths = [path for file in group for path in (file.path, file.spectrogram) if path]
            packed |= data_urls(run.path, paths, BUDGET - sum(map(len, packed.values())))
    return packed


def _player(file: PreviewFile, title: str, packed: dict[str, str]) -> PreviewTrack:
    def source(path: str | None) -> str | None:
        return path and packed.get(path, quote(path))

    audio, image = (file.path, file.spectrogram) if file.path.endswith(".wav") else (None, file.path)
    return PreviewTrack(title, source(audio), source(image), quote(file.path), file.path in packed)


def _titles(steps: list[int], best_step: int | None) -> dict[int, str]:
    titles = {0: "Before: the base model"} if steps[0] == 0 else {}
    trained = [step for step in steps if step]
    if trained:
        if best_step:
            nearest = min(trained, key=lambda step: abs(step - best_step))
            if nearest == best_step or nearest != trained[-1]:
                titles[nearest] = f"After: step {nearest:,} ({'' if nearest == best_step else 'nearest to '}best/)"
        titles.setdefault(trained[-1], f"After: step {trained[-1]:,} (latest)")
    return titles


def data_urls(folder: Path, paths: list[str], room: int) -> dict[str, str]:
    """Data URLs for all of `paths`, or for none if they would not fit or one can't be read."""
    try:
        sizes = {path: (folder / path).stat() for path in paths}
        # MP3 takes about a sixth of the WAV once in base64; this spares encoding what can't fit.
        if sum(stat.st_size for path, stat in sizes.items() if path.endswith(".wav")) / 6 > room:
            return {}
        packed = {path: _data_url(folder / path, stat.st_mtime_ns) for path, stat in sizes.items()}
    except (OSError, soundfile.SoundFileError):
        return {}
    return packed if sum(map(len, packed.values())) <= room else {}


@lru_cache(maxsize=2 * _MOST_EMBEDDED)
def _data_url(path: Path, modified: int) -> str:
    """Cached, because the page is rewritten far more often than its previews change."""
    packed = io.BytesIO()
    if path.suffix == ".wav":
        kind = "audio/mpeg"
        audio, rate = soundfile.read(io.BytesIO(path.read_bytes()), dtype="float32", always_2d=True)
        if rate not in _MP3_RATES:
            audio = soxr.resample(audio, rate, 44100)
            rate = 44100
        # A little headroom, as a decoded MP3 overshoots. At a constant rate, every player knows its length.
        audio = np.ascontiguousarray(0.9 * audio[:, :2])
        soundfile.write(packed, audio, rate, format="MP3", bitrate_mode="CONSTANT", compression_level=0.45)
    else:
        with Image.open(path) as opened:
            picture = opened.convert("RGB")
        if path.with_suffix(".wav").exists():  # a spectrogram, which the page stretches to its box
            picture = picture.resize((min(picture.width, 900), picture.height))
        picture.thumbnail((1024, 1024))
        kind = "image/webp"
        picture.save(packed, "WEBP", quality=80, method=1, lossless=picture.width * picture.height < 10**5)
    return f"data:{kind};base64,{base64.b64encode(packed.getvalue()).decode()}"
