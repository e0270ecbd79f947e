"""Sound in and out, as float32 [2, samples]. Reading is streamed, so a long recording takes no more memory."""

import errno
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from woodshed_schemas.errors import WoodshedError, why_unwritten
from woodshed_schemas.files import new_file, new_output
from woodshed_schemas.userfiles.formats import check_writable

from .decoders import BLOCK, Recording, Unusable, open_recording
from .sound_files import new_sound

MIN_RATE = 4_000
MAX_RATE = 384_000
MAX_HOURS = 3
_LOUDEST = 100  # 40 dB over full scale: no mix, but integers or garbage stored as floats

_BY_SOUNDFILE = {
    ".wav": ("WAV", "PCM_16"),
    ".flac": ("FLAC", "PCM_24"),
    ".aiff": ("AIFF", "PCM_16"),
    ".aif": ("AIFF", "PCM_16"),
    ".ogg": ("OGG", "VORBIS"),
    ".opus": ("OGG", "OPUS"),
}
# The container and the codec. soundfile writes MP3 too, but only Latin-1 in its tags.
_BY_AV = {".mp3": ("mp3", "libmp3lame"), ".m4a": ("ipod", "aac"), ".aac": ("adts", "aac")}


def read_blocks(path: str | Path, rate: int) -> Iterator[np.ndarray]:
    """The recording as float32 [2, n] blocks at `rate`. A cut-off file gives what it has."""
    with open_recording(Path(path)) as recording:
        yield from resampled(checked_blocks(recording, Path(path)), recording.rate, rate)


def checked_blocks(recording: Recording, path: Path) -> Iterator[np.ndarray]:
    """The blocks at their own rate. What the header alone rules out is refused before any is decoded."""
    if not MIN_RATE <= recording.rate <= MAX_RATE:
        limits = f"{MIN_RATE:,} to {MAX_RATE:,} Hz"
        raise Unusable(path, f"its sample rate of {recording.rate:,} Hz is outside {limits}; export it again")
    too_long = Unusable(path, f"it is longer than the limit of {MAX_HOURS} hours; split it")
    if (recording.promised or 0) > MAX_HOURS * 3600:
        raise too_long
    return _checked_samples(recording, path, too_long)


def _checked_samples(recording: Recording, path: Path, too_long: Unusable) -> Iterator[np.ndarray]:
    count = 0
    for block in recording.blocks:
        peak = np.abs(block).max()
        if not np.isfinite(peak):
            raise Unusable(path, "some of its samples are not finite numbers; export it again")
        if peak > _LOUDEST:
            raise Unusable(path, f"its samples reach {peak:.3g} times full scale; export it again at a normal level")
        count += block.shape[1]
        if count > MAX_HOURS * 3600 * recording.rate:
            raise too_long
        yield block


def resampled(blocks: Iterator[np.ndarray], source: int, target: int) -> Iterator[np.ndarray]:
    """Blocks of [channels, n], joined as seamlessly as if the whole had been resampled at once."""
    if source == target:
        yield from blocks
        return
    stream = None
    for block in blocks:
        stream = stream or soxr.ResampleStream(source, target, len(block))
        done = stream.resample_chunk(np.ascontiguousarray(block.T))
        if len(done):
            yield np.ascontiguousarray(done.T)
    if stream and len(done := stream.resample_chunk(np.zeros((0, len(block)), np.float32), last=True)):
        yield np.ascontiguousarray(done.T)


def is_lossless(path: Path) -> bool:
    return path.suffix.lower() in (".wav", ".flac", ".aiff", ".aif")


def _subtype_keeping(kept: np.ndarray, path: Path) -> str:
    """The narrowest that holds these samples exactly. FLAC has nothing wider than 24 bits."""
    container, usual = _BY_SOUNDFILE[path.suffix.lower()]
    if container == "FLAC":
        return usual
    for bits in (16, 24):
        steps = kept * 2 ** (bits - 1)
        if kept.min() >= -1 and kept.max() < 1 and np.array_equal(steps, steps.round()):
            return f"PCM_{bits}"
    return "FLOAT"


def write_audio(
    path: str | Path,
    audio: np.ndarray,
    rate: int,
    tags: Mapping[str, str] | None = None,
    *,
    replace: bool = True,
    kept: np.ndarray | None = None,
) -> None:
    """Write [channels, samples] by the extension, whole or not at all. Too loud a sound is turned down, not clipped.

    Under a name that a user chose, it must not `replace`. `kept` are samples that a lossless file must not round.
    """
    path = Path(path)
    audio = np.atleast_2d(np.asarray(audio, np.float32))
    check_writable(path)
    peak = np.abs(audio).max(initial=0)
    if not np.isfinite(peak):
        raise WoodshedError(f"The sound for {path.name} is not finite; try a lower strength or guidance.")
    subtype = None if kept is None else _subtype_keeping(kept, path)
    # A recording's own peaks are not turned down, as that would change all its other samples.
    samples = np.ascontiguousarray(audio.T if subtype else audio.T / max(peak, 1))
    suffix = path.suffix.lower()
    if suffix == ".opus" and rate != 48_000:  # the only full-band rate that it has
        samples = soxr.resample(samples, rate, 48_000)
        rate = 48_000
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (new_file if replace else new_output)(path) as scratch:
            if suffix in _BY_AV:
                _write_with_av(scratch, samples, rate, tags or {})
            else:
                _write_sound(scratch, samples, rate, tags or {}, subtype)
    except (OSError, soundfile.SoundFileError) as error:
        raise WoodshedError(f"{path} can't be written {why_unwritten(error)}") from None


def _write_sound(path: Path, samples: np.ndarray, rate: int, tags: Mapping[str, str], subtype: str | None) -> None:
    container, usual = _BY_SOUNDFILE[path.suffix.lower()]
    with new_sound(path, rate, samples.shape[1], container, subtype or usual) as sound:
        for name, text in tags.items():
            setattr(sound, name, text)
        for start in range(0, len(samples), BLOCK):  # Vorbis overflows the stack on one long write
            sound.write(samples[start : start + BLOCK])


def _write_with_av(path: Path, samples: np.ndarray, rate: int, tags: Mapping[str, str]) -> None:
    import av

    kind, codec = _BY_AV[path.suffix.lower()]
    if rate not in (av.Codec(codec, "w").audio_rates or [rate]):
        raise OSError(errno.EINVAL, f"this format has no sample rate of {rate:,} Hz")
    layout = "mono" if samples.shape[1] == 1 else "stereo"
    options = {"write_id3v2": "1"} if kind == "adts" and tags else {}
    with open(path, "wb") as file, av.open(file, "w", format=kind, container_options=options) as container:
        container.metadata.update(tags)
        stream: Any = container.add_stream(codec, rate, layout=layout, bit_rate=96_000 * samples.shape[1])
        frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), format="flt", layout=layout)
        frame.rate = rate
        frame.pts = 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
