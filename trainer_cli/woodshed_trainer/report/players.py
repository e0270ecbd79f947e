"""The previews on the page. The base, the best and the latest travel inside it; the rest are links."""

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

from woodshed_schemas.run import RunFolder

from ..state.history import PreviewFile

BUDGET = 12 << 20  # characters of embedded media, which keeps the page small enough to email
_MP3_RATES = (32000, 44100, 48000)
_MOST_LINKS = 60


@dataclass(frozen=True)
class Player:
    title: str
    audio: str | None  # each a data URL or a link
    image: str | None
    link: str


@dataclass(frozen=True)
class Comparison:
    """One preview, from the same noise, at several steps."""

    name: str
    prompt: str
    inpainted: bool
    players: list[Player]
    links: list[tuple[int, str]]  # the other steps
    embedded: bool


def comparisons(run: RunFolder, previews: Sequence[PreviewFile], best_step: int | None) -> list[Comparison]:
    """Previews whose files were deleted are left out."""
    by_name: dict[str, dict[int, PreviewFile]] = {}
    for preview in previews:
        if (run.path / preview.path).is_file():
            by_name.setdefault(preview.name, {})[preview.step] = preview
    found = []
    room = BUDGET
    for name, steps in by_name.items():
        titles = _titles(sorted(steps), best_step)
        paths = [path for step in titles for path in (steps[step].path, steps[step].spectrogram) if path]
        # All of a comparison or none, since half of one says nothing.
        packed = _packed(run, paths, room)
        room -= sum(map(len, packed.values()))
        sources = {path: packed.get(path) or quote(path) for path in paths}
        players = []
        for step, title in titles.items():
            file = steps[step]
            audio, image = (file.path, file.spectrogram) if file.path.endswith(".wav") else (None, file.path)
            players.append(Player(title, sources.get(audio or ""), sources.get(image or ""), quote(file.path)))
        links = [(step, quote(steps[step].path)) for step in sorted(steps) if step not in titles]
        links = links[:: len(links) // _MOST_LINKS + 1]
        latest = steps[max(steps)]
        found.append(Comparison(name, latest.prompt, latest.inpainted, players, links, bool(packed)))
    return found


def _titles(steps: list[int], best_step: int | None) -> dict[int, str]:
    titles = {0: "Before: the base model"} if steps[0] == 0 else {}
    if trained := [step for step in steps if step]:
        if best_step:
            nearest = min(trained, key=lambda step: abs(step - best_step))
            if nearest == best_step or nearest != trained[-1]:
                titles[nearest] = f"After: step {nearest:,} ({'' if nearest == best_step else 'nearest to '}best/)"
        titles.setdefault(trained[-1], f"After: step {trained[-1]:,} (latest)")
    return titles


def _packed(run: RunFolder, paths: list[str], room: int) -> dict[str, str]:
    """Data URLs for all of `paths`, or for none if they would not fit or one can't be read."""
    try:
        sizes = {path: (run.path / path).stat() for path in paths}
        # MP3 takes about a sixth of the WAV once in base64; this spares encoding what can't fit.
        if sum(stat.st_size for path, stat in sizes.items() if path.endswith(".wav")) / 6 > room:
            return {}
        packed = {path: _data_url(run.path / path, stat.st_mtime_ns) for path, stat in sizes.items()}
    except (OSError, soundfile.SoundFileError):
        return {}
    return packed if sum(map(len, packed.values())) <= room else {}


@lru_cache(maxsize=96)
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
