"""A preview's files: 16-bit audio with its spectrogram, or a picture."""

import io
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
import torch
from PIL import Image

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.files import new_file
from woodshed_schemas.runs.folder import RunFolder

from ..families.trainee import Rendering
from ..state.history import PreviewFile

FFT = 1024
HOP = 512
BANDS = 128
_DECIBELS = 80  # from the loudest point down to black
_SHADES = np.array([(8, 10, 28), (30, 52, 110), (28, 130, 150), (130, 210, 160), (250, 250, 215)])  # no red in them
_KEPT = np.array((255, 30, 30))


def save_preview(run: RunFolder, rendering: Rendering, step: int) -> PreviewFile:
    """Write into previews/. Step 0 is the base model."""
    stem = re.sub(r"[^\w.-]+", "_", rendering.name).lstrip(".")[:120] + f"_{step:08}"
    run.previews.mkdir(exist_ok=True)
    spectrogram = None
    if rendering.audio is not None:
        audio = _normalised(rendering.audio)
        path = run.previews / f"{stem}.wav"
        spectrogram = run.previews / f"{stem}.png"
        # Through memory, because libsndfile's own errors do not say what went wrong with the disk.
        wave = io.BytesIO()
        soundfile.write(wave, np.rint(audio.T * 32767).astype(np.int16), rendering.rate, format="WAV")
        with new_file(path, durable=False) as scratch:
            scratch.write_bytes(wave.getbuffer())
        _save_png(draw_spectrogram(audio[0], rendering.rate, rendering.kept), spectrogram)
    elif rendering.picture is not None:
        path = run.previews / f"{'' if 'preview' in stem else 'preview_'}{stem}.png"
        _save_png(rendering.picture, path)
    else:
        raise WoodshedError(f"The preview {rendering.name} holds neither audio nor a picture.")
    return PreviewFile(
        step=step,
        name=rendering.name,
        prompt=rendering.prompt,
        path=path.relative_to(run.path).as_posix(),
        spectrogram=spectrogram.relative_to(run.path).as_posix() if spectrogram else None,
        inpainted=bool(rendering.kept),
        note=rendering.note,
        flaws=list(rendering.flaws),
    )


def _normalised(audio: np.ndarray) -> np.ndarray:
    """Peaking at 1. What 16 bits would store as silence stays silent, and so does a non-finite sample."""
    finite = np.nan_to_num(np.atleast_2d(audio).astype(np.float32), nan=0, posinf=0, neginf=0)
    peak = np.abs(finite).max(initial=0)
    return finite / peak if peak > 2**-16 else np.zeros_like(finite)


def _save_png(picture: Image.Image, path: Path) -> None:
    with new_file(path, durable=False) as scratch:
        picture.save(scratch, "PNG")


def draw_spectrogram(samples: np.ndarray, rate: int, kept: Sequence[tuple[float, float]] = ()) -> Image.Image:
    """One column per hop and one row per mel band, low notes at the bottom. `kept` seconds are tinted red."""
    from transformers.audio_utils import mel_filter_bank  # a picture run has no use for this import

    with warnings.catch_warnings(action="ignore"):  # above 48 kHz, some low bands fall between two bins
        bank = mel_filter_bank(FFT // 2 + 1, BANDS, 0, rate / 2, rate, norm="slaney", mel_scale="slaney")
    signal = torch.from_numpy(np.pad(samples, (0, max(0, 1 - len(samples))))).float()
    waves = torch.stft(signal, FFT, HOP, window=torch.hann_window(FFT), pad_mode="constant", return_complex=True)
    power = bank.T.astype(np.float32) @ waves.abs().square().numpy()
    decibels = 10 * np.log10(np.maximum(power / max(power.max(), 1e-10), 1e-10))
    stops = np.linspace(-_DECIBELS, 0, len(_SHADES))
    pixels = np.stack([np.interp(decibels[::-1], stops, shade) for shade in _SHADES.T], -1)
    seconds = np.arange(pixels.shape[1]) * HOP / rate
    given = np.zeros(len(seconds), bool)
    for start, end in kept:
        given |= (start <= seconds) & (seconds < end)
    pixels[:, given] = 0.5 * pixels[:, given] + 0.5 * _KEPT
    return Image.fromarray(pixels.astype(np.uint8))
