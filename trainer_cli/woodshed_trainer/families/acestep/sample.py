"""`woodshed sample`."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting
from woodshed_schemas.models.adapter_header import describe
from woodshed_schemas.protocol.requests import SampleRequest, Written
from woodshed_schemas.runs.early_refusals import check_size

from ...data.songs.audio import write_audio
from ...data.songs.reworking import read_rework
from ...runtime.watch import Watch
from ..faults import warn_of_sample
from ..rig import Progress, Rig
from ..rounding import for_playing
from ..sample_files import read_noise, tags_of, write_latents, write_rework
from .adapter_file import playing_adapter
from .codes import FRAMES_PER_CODE
from .conditioning import warn_of_cuts
from .costs import width
from .layout import Layout
from .loaded import Loaded
from .locating import locate
from .planner.briefs import Brief, plan_sample
from .planner.writing import code_count
from .playback import TURBO, Playback
from .reworking import Source, cover_hints, encoded
from .sampling import Hinted, decoded, generate
from .text import INSTRUMENTAL, Text, as_repainted, lyrics_text, prompt_text, words_of

_FEWEST_FRAMES = 128  # the official app never asks the model for less
_MOST_SECONDS = 600


def _given_noise(path: Path, layout: Layout) -> Tensor:
    noise = read_noise(path)
    most = layout.frames(_MOST_SECONDS)
    if not (noise.ndim in (2, 3) and noise.shape[-1] == layout.channels and noise.shape[-2] <= most):
        wanted = f"[1, frames, {layout.channels}], with at most {most} frames"
        raise SettingsError(f"The noise in {path} is {list(noise.shape)}; give {wanted}.", "noise")
    return noise


def _playback(request: SampleRequest, layout: Layout, watch: Watch) -> Playback:
    """The variant's own, which its previews have too, but for what the request says."""
    given = request.model_dump(include={"steps", "guidance", "shift", "dcw"}, exclude_none=True)
    if layout.turbo and (request.guidance or 0) > 1:
        watch.warn("A turbo model has its guidance built in, so the guidance setting is ignored.")
    if request.dcw and not layout.turbo:
        watch.warn(
            "The wavelet correction is meant for turbo models, and can garble this one; use "
            + setting("dcw", False)
            + "."
        )
    if layout.turbo:
        given.pop("guidance", None)
    return replace(layout.playback, **given)


def _latents(
    request: SampleRequest,
    loaded: Loaded,
    playback: Playback,
    progress: Progress,
    noise: Tensor,
    text: Text,
    hints: Tensor | None,
    context: Tensor | None,
) -> Tensor:
    layout = loaded.layout
    hardware = loaded.rig.hardware
    conditions = loaded.conditions(text, planned=hints is not None)
    hinted = None if hints is None else Hinted(hints, conditions[1], request.codes_strength)
    network = loaded.network(int8_required=request.precision == "int8")

    def on_step(step: int) -> None:
        progress.before_pass()

    with playing_adapter(network, request.adapter, request.strength) if request.adapter else nullcontext():
        clips = noise.view(-1, *noise.shape[-2:])
        made = [
            generate(network, layout, hardware, clip, conditions[0], playback, on_step, hinted, context)
            for clip in clips
        ]
    progress.after_passes()
    return torch.stack(made).view(noise.shape)


def _sound(latents: Tensor, loaded: Loaded, progress: Progress) -> np.ndarray:
    layout = loaded.layout
    length = len(latents) / layout.frame_rate
    return decoded(latents, loaded.decoder(), lambda samples: progress.decoded(samples / layout.sample_rate, length))


def _start(request: SampleRequest, layout: Layout, source: Source | None, *, undecoded: bool) -> tuple[Tensor, int]:
    """The noise, and how many of its frames are not padding."""
    if request.noise:
        noise = _given_noise(request.noise, layout)
        if noise.shape[:-2].numel() > 1 and not undecoded:
            raise SettingsError(f"{request.noise} holds several clips; give one, or write .safetensors.", "noise")
        frames = len(source.latents) if source else noise.shape[-2]
        if noise.shape[-2] < frames:
            raise SettingsError(f"{request.noise} is shorter than the recording; give {frames} frames.", "noise")
        return noise, frames
    if source:
        frames = len(source.latents)
    elif request.planner:  # a plan is made of whole codes
        frames = FRAMES_PER_CODE * code_count(request.seconds or 30)
    else:
        frames = layout.frames(request.seconds or 30)
    shape = 1, max(frames, _FEWEST_FRAMES), layout.channels
    return torch.randn(shape, generator=torch.Generator().manual_seed(request.seed)), frames


def sample(request: SampleRequest, rig: Rig) -> Written:
    watch = rig.watch
    undecoded = request.out.suffix.lower() == ".safetensors"
    rework = read_rework(request, _MOST_SECONDS)
    if request.adapter and not Path(request.model).is_absolute():  # a misfit is refused before any weights come
        config = locate(request.model, watch, weights=False).layout.transformer
        check_size(describe(request.adapter, "adapter"), config.get, "adapter")
    layout = locate(request.model, watch).layout
    watch.note(layout.sources_note)
    hardware = for_playing(rig.hardware, request.precision, width(layout))
    loaded = Loaded(layout, replace(rig, hardware=hardware))
    source = encoded(request, rework, loaded) if rework else None
    noise, frames = _start(request, layout, source, undecoded=undecoded)
    seconds = rework.seconds if rework else request.seconds or frames / layout.frame_rate
    text = Text(
        prompt_text(request.prompt, seconds, request.bpm, request.keyscale, request.timesignature),
        lyrics_text(INSTRUMENTAL if request.lyrics is None else request.lyrics, request.language),
    )
    warn_of_cuts({text: "this sample"}, layout, watch, loaded.text_tokenizer())
    codes = None
    hints = None
    context = None
    heard = slice(0, frames)
    if source and request.cover:
        hints = cover_hints(request, source, loaded)
    elif source:
        text = as_repainted(text)
        context = source.repainting_context(noise.shape[-2])
        heard = source.decoded
    elif request.planner:
        brief = Brief(request.prompt, words_of(text), seconds, request.bpm, request.keyscale, request.timesignature)
        prompt, codes, hints = plan_sample(request, request.planner, brief, loaded, rig)
        text = text._replace(prompt=prompt)

    playback = _playback(request, layout, watch)
    clips = noise.shape[:-2].numel()
    progress = Progress(
        loaded.rig,
        clips * playback.passes,
        decoding=0 if undecoded else loaded.decoding_passes(frames) * (heard.stop - heard.start) / frames,
        fast_passes=None if layout.turbo else clips * (request.steps or TURBO.steps),
    )
    latents = _latents(request, loaded, playback, progress, noise, text, hints, context)[..., :frames, :]
    if undecoded:
        warn_of_sample(request, watch, latents)
        write_latents(request.out, latents, codes)
    else:
        audio = _sound(latents.reshape(frames, -1)[heard], loaded, progress)
        warn_of_sample(request, watch, latents, audio)
        if rework and not request.cover:
            write_rework(request, rework, audio, layout.sample_rate, heard.start / layout.frame_rate)
        else:
            lacking = max(0, round(seconds * layout.sample_rate) - audio.shape[1]) if rework else 0
            whole = np.pad(audio, ((0, 0), (0, lacking)))
            write_audio(request.out, whole, layout.sample_rate, tags_of(request), replace=False)
    progress.finished()
    return Written(path=str(request.out))
