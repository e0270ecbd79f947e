"""`woodshed sample`."""

import gc
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting
from woodshed_schemas.protocol.requests import SampleRequest, Written

from ...data.songs.audio import check_writable, write_audio
from ...modeling.products import quantise_blocks
from ...modeling.rates import for_sampling
from ...runtime.hardware import Hardware, release_memory
from ...runtime.watch import Watch
from ...storage.cache import Tensors
from ..faults import warn_of_sample
from ..sample_files import read_noise, tags_of, write_latents
from .adapter_file import playing_adapter
from .codes import FRAMES_PER_CODE
from .conditioning import open_conditioner, open_text_encoder, warn_of_cuts
from .costs import width
from .layout import Layout
from .load import load_network
from .locating import locate
from .planner.briefs import Brief, plan_sample
from .planner.writing import code_count
from .playback import Playback
from .sampling import Hinted, decode, generate
from .text import INSTRUMENTAL, Text, as_planned, lyrics_text, prompt_text, words_of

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


def _encoded(text: Text, layout: Layout, hardware: Hardware, *, planned: bool) -> list[Tensors]:
    """The plain text, and then the planned one. The official app gives the first the length of the second."""
    encode = open_text_encoder(layout, hardware)
    if not planned:
        return [encode(text)]
    with_plan = encode(as_planned(text))
    return [encode(text, len(with_plan["prompt"])), with_plan]


def _latents(
    request: SampleRequest,
    layout: Layout,
    hardware: Hardware,
    watch: Watch,
    noise: Tensor,
    text: Text,
    hints: Tensor | None,
) -> Tensor:
    playback = _playback(request, layout, watch)
    clips = noise.view(-1, *noise.shape[-2:])
    watch.phase("load", 0, 1, request.model)
    encoded = _encoded(text, layout, hardware, planned=hints is not None)
    watch.check()
    conditions = list(map(open_conditioner(layout, hardware), encoded))
    hinted = None if hints is None else Hinted(hints, conditions[1], request.codes_strength)
    network, _ = load_network(layout, hardware)
    if hardware.int8:
        quantise_blocks(network.layers)
    watch.phase("load", 1, 1, request.model)
    made: list[Tensor] = []

    def on_step(step: int) -> None:
        watch.phase("sample", len(made) * playback.steps + step, len(clips) * playback.steps)
        watch.check()

    with playing_adapter(network, request.adapter, request.strength) if request.adapter else nullcontext():
        for clip in clips:
            made.append(generate(network, layout, hardware, clip, conditions[0], playback, on_step, hinted))
    on_step(0)
    return torch.stack(made).view(noise.shape)


def sample(request: SampleRequest, hardware: Hardware, watch: Watch) -> Written:
    undecoded = request.out.suffix.lower() == ".safetensors"
    if not undecoded:
        check_writable(request.out)
    layout = locate(request.model, watch).layout
    watch.note(layout.sources_note)
    hardware = for_sampling(hardware, request.precision, width(layout))
    if request.noise:
        noise = _given_noise(request.noise, layout)
        frames = noise.shape[-2]
        if noise.numel() > frames * layout.channels and not undecoded:
            raise SettingsError(f"{request.noise} holds several clips; give one, or write .safetensors.", "noise")
    else:
        frames = layout.frames(request.seconds or 30)
        if request.planner:  # a plan is made of whole codes
            frames = FRAMES_PER_CODE * code_count(request.seconds or 30)
        shape = 1, max(frames, _FEWEST_FRAMES), layout.channels
        noise = torch.randn(shape, generator=torch.Generator().manual_seed(request.seed))
    seconds = request.seconds or frames / layout.frame_rate
    text = Text(
        prompt_text(request.prompt, seconds, request.bpm, request.keyscale, request.timesignature),
        lyrics_text(INSTRUMENTAL if request.lyrics is None else request.lyrics, request.language),
    )
    warn_of_cuts({text: "this sample"}, layout, watch)
    codes = None
    hints = None
    if request.planner:
        brief = Brief(request.prompt, words_of(text), seconds, request.bpm, request.keyscale, request.timesignature)
        prompt, codes, hints = plan_sample(request, request.planner, brief, layout, hardware, watch)
        text = text._replace(prompt=prompt)

    latents = _latents(request, layout, hardware, watch, noise, text, hints)[..., :frames, :]
    gc.collect()  # so that the network goes before the VAE comes
    release_memory()
    if undecoded:
        warn_of_sample(request, watch, latents)
        write_latents(request.out, latents, codes)
    else:
        audio = decode(latents.reshape(frames, -1), layout, hardware, watch, "decode")
        warn_of_sample(request, watch, latents, audio)
        write_audio(request.out, audio, layout.sample_rate, tags_of(request), replace=False)
    return Written(path=str(request.out))
