"""Opening a recording with whichever library reads it faithfully. The content decides, never the extension."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import soundfile

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.userfiles.stand_ins import pointer_cause

if TYPE_CHECKING:
    import av

BLOCK = 1 << 16  # samples
# FFmpeg would also follow a playlist that was named like a song, to other files or to the network.
_CONTAINERS = "wav,w64,aiff,caf,au,flac,mp3,ogg,mov,aac,loas,matroska,asf,wv,ape,ac3,eac3,mpegts"
_USUAL_SPEAKERS = {
    3: "FL FR FC",
    4: "FL FR BL BR",
    5: "FL FR FC BL BR",
    6: "FL FR FC LFE BL BR",
    7: "FL FR FC LFE BC SL SR",
    8: "FL FR FC LFE BL BR SL SR",
}


class Unusable(WoodshedError):
    """`reason` completes "The file was skipped: ...", remedy included."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} can't be used: {reason}.")
        self.reason = reason


@dataclass
class Recording:
    rate: int
    promised: float | None  # seconds, where the header states them and doesn't merely guess
    damaged: bool = False  # final once `blocks` is used up
    blocks: Iterator[np.ndarray] = field(default_factory=lambda: iter(()))  # float32 [2, n] at `rate`


@contextmanager
def open_recording(path: Path) -> Iterator[Recording]:
    with ExitStack() as stack:
        try:
            # Opened here because the libraries mishandle some names, and take others for addresses.
            file = stack.enter_context(open(path, "rb", buffering=0))
        except OSError as error:
            raise Unusable(path, f"it can't be opened ({error.strerror}); check its permissions") from None
        if not os.fstat(file.fileno()).st_size:
            raise Unusable(path, "it is empty (0 bytes); copy or export it again")
        recording = _with_soundfile(file, stack) or _with_av(file, stack)
        if recording is None:
            raise Unusable(path, _why_no_audio(file, stack))
        yield recording


def _why_no_audio(file: BinaryIO, stack: ExitStack) -> str:
    file.seek(0)
    cause = pointer_cause(file.read(64))
    if cause:
        return cause
    container = open_container(file)
    if container is not None:
        streams = stack.enter_context(container).streams
        if streams.video and not streams.audio:
            return "it is a video with no sound track; export it with its sound"
    return "it holds no audio in a known format; export it again as WAV or FLAC"


def _with_soundfile(file: BinaryIO, stack: ExitStack) -> Recording | None:
    """None for what libsndfile can't read, or would misread.

    It ends an MP3 at a guessed length and a chained Ogg at its first link, and doesn't say which channel is which.
    """
    head = file.read(27)
    if not head.startswith((b"RIFF", b"RIFX", b"RF64", b"FORM", b"fLaC", b"OggS")) or _is_chained(head, file):
        return None
    file.seek(0)
    try:
        sound = stack.enter_context(soundfile.SoundFile(_Nameless(file)))
    except soundfile.SoundFileError:
        return None
    if sound.channels > 2 or "MPEG" in sound.subtype or not 0 < sound.frames < 2**62:
        return None
    recording = Recording(sound.samplerate, sound.frames / sound.samplerate, _logs_a_cut(sound.extra_info))

    def blocks() -> Iterator[np.ndarray]:
        given = 0
        try:
            while len(block := sound.read(BLOCK, "float32", always_2d=True)):
                given += len(block)
                yield _to_stereo(block, ())
        except soundfile.SoundFileError:  # it loses the block in hand and gives up, where FFmpeg reads on
            recording.damaged = True
            rest = _with_av(file, stack)
            if rest and rest.rate == recording.rate:
                for block in rest.blocks:
                    if given < block.shape[1]:
                        yield block[:, max(given, 0) :]
                    given -= block.shape[1]

    recording.blocks = blocks()
    return recording


class _Nameless:
    """A file without its name, from which both libraries would guess the format."""

    def __init__(self, file: BinaryIO) -> None:
        self.read = file.read
        self.tell = file.tell
        self._file = file

    def seek(self, offset: int, whence: int = 0) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, OverflowError):  # a damaged header can point anywhere, and C callers expect -1
            return -1


def _is_chained(head: bytes, file: BinaryIO) -> bool:
    """Whether an Ogg file's last page belongs to another stream than its first."""
    if not head.startswith(b"OggS"):
        return False
    file.seek(max(0, os.fstat(file.fileno()).st_size - BLOCK))
    serials = re.findall(rb"OggS\0.{9}(.{4})", file.read(), re.DOTALL)
    return bool(serials) and serials[-1] != head[14:18]


def _logs_a_cut(log: str) -> bool:
    """libsndfile shortens a cut-off file's length without a word, except in its log."""
    sizes = re.search(r"(?:data|SSND) : (\d+) \(should be (\d+)\)", log)
    # A recorder that writes to a pipe leaves a placeholder near 2 or 4 GiB.
    return bool(sizes and int(sizes[2]) + 8 < int(sizes[1]) < 0x7F000000) or "lacks an end-of-stream" in log


def open_container(file: BinaryIO) -> "av.container.InputContainer | None":
    import av  # a tenth of a second that a folder of WAV files need not pay

    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    # PyAV 18 refuses a file whose tags are not UTF-8 unless it is told to escape them. Later ones always do.
    leniency: dict[str, Any] = {"metadata_errors": "surrogateescape"} if av.__version__.startswith("18.") else {}
    file.seek(0)
    try:
        return av.open(_Nameless(file), "r", container_options=options, **leniency)
    except (av.FFmpegError, OSError, ValueError):
        return None


def _with_av(file: BinaryIO, stack: ExitStack) -> Recording | None:
    container = open_container(file)
    if container is None:
        return None
    streams = stack.enter_context(container).streams.audio  # a cover picture is a video stream
    if not streams or streams[0].codec_context is None or not streams[0].codec_context.rate:
        return None
    stream = streams[0]
    name = container.format.name
    # Without a LAME header, which also gives a start time, these lengths are guessed from the first bit rate.
    guessed = name in ("aac", "loas", "ogg") or (name == "mp3" and not stream.start_time)
    promised = float(stream.duration * stream.time_base) if stream.duration and stream.time_base else None
    recording = Recording(stream.codec_context.rate, None if guessed else promised)
    pieces = _converted(_frames(container, stream, recording), recording)
    recording.blocks = _joined(pieces, round(promised * recording.rate) if promised and "m4a" in name else 0)
    return recording


def _frames(
    container: "av.container.InputContainer", stream: "av.AudioStream", recording: Recording
) -> Iterator["av.AudioFrame"]:
    import av

    failures = 0
    try:
        for packet in container.demux(stream):
            try:
                yield from packet.decode()
            except av.FFmpegError:  # a player skips a bad frame too
                failures += 1
    except (av.FFmpegError, IndexError):
        recording.damaged = True
    recording.damaged |= failures > 2  # a tag at the end of a sound file reads as a bad frame


def _converted(frames: Iterator["av.AudioFrame"], recording: Recording) -> Iterator[np.ndarray]:
    """Files that were joined end to end can change their rate or their channels midway."""
    import av

    for _, alike in groupby(frames, lambda frame: (frame.format.name, frame.layout.name, frame.rate)):
        converter = av.AudioResampler("flt", rate=recording.rate)
        speakers = None
        try:
            for frame in chain(alike, [None]):
                if frame is not None:
                    frame.pts = None
                    speakers = speakers or [channel.name for channel in frame.layout.channels]
                for done in converter.resample(frame):
                    yield _to_stereo(done.to_ndarray().reshape(done.samples, -1), speakers or ())
        except av.FFmpegError:  # a damaged header gives frames an impossible rate or layout
            recording.damaged = True


def _joined(pieces: Iterator[np.ndarray], length: int) -> Iterator[np.ndarray]:
    """Frames joined into blocks, less what the encoder added beyond `length` to fill the last one."""
    held: list[np.ndarray] = []
    total = given = 0
    for piece in pieces:
        if total - given >= BLOCK:
            yield np.concatenate(held, axis=1)
            held = []
            given = total
        held.append(piece)
        total += piece.shape[1]
    if held:
        padded = 0 < total - length < held[-1].shape[1] and length > given
        yield np.concatenate(held, axis=1)[:, : (length if padded else total) - given]


def _to_stereo(samples: np.ndarray, speakers: Sequence[str]) -> np.ndarray:
    """[n, channels] to [2, n]. Surround is folded as in ITU-R BS.775, scaled so that it can't clip."""
    count = samples.shape[1]
    if count <= 2:
        return np.array(np.broadcast_to(samples.T, (2, len(samples))), order="C")
    if "FL" not in speakers:
        speakers = _USUAL_SPEAKERS.get(count, "FL FR " * count).split()[:count]
    mix = np.array([_gains(speaker) for speaker in speakers], np.float32).T
    return mix / mix.sum(axis=1).max() @ samples.T


def _gains(speaker: str) -> tuple[float, float]:
    if speaker.startswith("LFE"):
        return 0, 0
    gain = 1 if speaker in ("FL", "FR") else 0.5**0.5
    side = speaker.removesuffix("C")[-1:]
    return (0 if side == "R" else gain), (0 if side == "L" else gain)
