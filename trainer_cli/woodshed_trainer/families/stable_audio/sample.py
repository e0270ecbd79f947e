"""`woodshed sample`."""

import itertools
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.requests import SampleRequest, Written

from ...data.songs.audio import write_audio
from ...data.songs.reworking import Rework, read_rework
from ...diffusion.shifts import shift
from ...runtime.watch import Watch
from ...storage.cache import Cache
from ..faults import warn_of_sample
from ..rig import Progress, Rig
from ..rounding import for_playing
from ..sample_files import read_noise, tags_of, write_latents, write_rework
from .adapter_file import Saved
from .layout import Layout
from .loaded import Loaded
from .locating import locate
from .model import Condition
from .playback import DISTILLED_STEPS, GUIDANCE, STEPS
from .playing import playing_adapter, read_any
from .reworking import given_frames
from .sampling import Sampler, generate, generated_frames, schedule, valid_frames
from .text import prompt_with
from .vae import tiling


def _given_noise(path: Path, layout: Layout) -> Tensor:
    noise = read_noise(path)
    longest = layout.frames_in(layout.seconds_range[1])
    if not (noise.ndim in (2, 3) and noise.shape[-2] == layout.channels and noise.shape[-1] <= longest):
        wanted = f"[1, {layout.channels}, up to {longest} frames]"
        raise SettingsError(f"The noise in {path} is shaped {list(noise.shape)}; it should be {wanted}.", "noise")
    return noise


def _length(request: SampleRequest, layout: Layout, noise: Tensor | None, watch: Watch) -> float:
    longest = layout.seconds_in(layout.longest)
    limit = layout.seconds_range[1]
    if request.seconds is None:
        return min(30, max(1, int(longest))) if noise is None else layout.seconds_in(noise.shape[-1])
    if request.seconds > limit:
        raise SettingsError(f"This model can't be asked for more than {limit:g} seconds; ask for fewer.", "seconds")
    if request.seconds > longest and noise is None:
        watch.warn(f"This model was trained on at most {longest:.0f} s, so a longer piece may lose its way.")
    return request.seconds


def _sampler(request: SampleRequest, layout: Layout, seconds: float) -> Sampler:
    distilled = layout.objective == "rf_denoiser"
    steps = request.steps or (DISTILLED_STEPS if distilled else STEPS)
    times = schedule(steps, layout.frames_in(seconds), layout.sampling_shift)
    if request.shift is not None:
        times = shift(torch.linspace(1, 0, steps + 1), request.shift).tolist()
    guidance = (1 if distilled else GUIDANCE) if request.guidance is None else request.guidance
    return Sampler(times, layout.objective, "renoise" if distilled else "euler", guidance)


def _latents(
    request: SampleRequest, loaded: Loaded, saved: Saved | Path | None, rework: Rework | None, *, undecoded: bool
) -> tuple[Tensor, int, float, Progress]:
    """In the noise's shape, with how many of the frames are not padding, the duration, and the take's progress."""
    layout = loaded.layout
    hardware = loaded.rig.hardware
    watch = loaded.rig.watch
    noise = _given_noise(request.noise, layout) if request.noise else None
    if noise is not None and noise.shape[:-2].numel() > 1 and not undecoded:
        raise SettingsError(f"Audio takes one clip, and {request.noise} has several; write .safetensors.", "noise")
    if rework:
        request = request.model_copy(update={"seconds": rework.seconds})
    seconds = _length(request, layout, noise, watch)
    generator = torch.Generator().manual_seed(request.seed)
    if noise is None:
        noise = torch.randn(1, layout.channels, generated_frames(layout, seconds), generator=generator)

    valid = min(noise.shape[-1], valid_frames(layout, seconds))
    if rework and valid < layout.frames_in(seconds):
        raise SettingsError(f"{request.noise} is shorter than the recording; give more frames.", "noise")
    given = hardware.put(given_frames(request, rework, loaded, valid)) if rework else None

    text = loaded.text(prompt_with(request.prompt, request.bpm, request.keyscale))
    if text["tokens"] > layout.text_tokens:
        watch.warn(f"The model reads only the first {layout.text_tokens} tokens of the prompt; shorten it.")
    network = loaded.network(int8_required=request.precision == "int8")

    sampler = _sampler(request, layout, seconds)
    starts = noise.reshape(-1, *noise.shape[-2:]).mT[:, :valid]
    progress = Progress(
        loaded.rig,
        len(starts) * sampler.passes,
        decoding=0 if undecoded else loaded.decoding_passes(),
        fast_passes=None if sampler.solver == "renoise" else len(starts) * (request.steps or DISTILLED_STEPS),
    )
    condition = Condition(hardware.put(text["rows"]), seconds, given)
    with playing_adapter(network, saved, request.strength, Cache(None, watch)), hardware.autocast():
        made = [
            generate(network, hardware.put(start), condition, sampler, generator, before_pass=progress.before_pass)
            for start in starts
        ]
    progress.after_passes()
    latents = functional.pad(torch.stack(made).cpu().mT, (0, noise.shape[-1] - valid))
    return latents.reshape(noise.shape), valid, seconds, progress


def _sound(latents: Tensor, loaded: Loaded, progress: Progress) -> Tensor:
    """[frames, channels] as [2, samples]."""
    layout = loaded.layout
    length = layout.seconds_in(len(latents))
    tile, _ = tiling(layout.decoder)
    tiles = itertools.count(1)
    return loaded.coder("decoder").decoded(
        latents, lambda: progress.decoded(layout.seconds_in(next(tiles) * tile), length)
    )


def sample(request: SampleRequest, rig: Rig) -> Written:
    watch = rig.watch
    out = request.out
    undecoded = request.out.suffix.lower() == ".safetensors"
    unused = [name for name in ("lyrics", "timesignature", "language", "dcw") if getattr(request, name)]
    if unused:
        watch.warn(f"Stable Audio 3 has no input for {' or '.join(unused)}, so that is left out.")
    saved = read_any(request.adapter) if request.adapter else None
    layout = locate(request.model, watch, bases=isinstance(saved, Saved) and saved.recipe.needs_bases).layout
    watch.note(layout.sources_note)
    hardware = for_playing(rig.hardware, request.precision, layout.transformer["embed_dim"])
    loaded = Loaded(layout, replace(rig, hardware=hardware))
    rework = read_rework(request, layout.seconds_range[1])
    latents, valid, seconds, progress = _latents(request, loaded, saved, rework, undecoded=undecoded)
    if undecoded:
        warn_of_sample(request, watch, latents)
        write_latents(out, latents)
    else:
        audio = _sound(latents.flatten(0, -2).T[:valid], loaded, progress)
        warn_of_sample(request, watch, latents, audio.numpy())
        samples = latents.shape[-1] * layout.frame if request.noise else round(seconds * layout.rate)
        padded = functional.pad(audio, (0, samples - audio.shape[1]))
        if rework:
            write_rework(request, rework, padded.numpy(), layout.rate)
        else:
            write_audio(out, padded.numpy(), layout.rate, tags_of(request), replace=False)
    progress.finished()
    return Written(path=str(out))
