"""One preview for each guidance scale: a clip from the prompt alone, then the inpainted ones."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from woodshed_schemas.errors import first_line
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import StableAudioSettings

from ...runtime.hardware import release_memory
from ..trainee import Rendering
from .encoding import Encodings, prompt_of, window_frames
from .inpainting import MaskKind
from .layout import Layout
from .load import LOWERED, load_network
from .locating import locate
from .loss import Clip
from .model import Network
from .sampling import Sampler, Solver, generate, generated_frames, schedule
from .text import load_text_encoder
from .vae import Coder, load_coder

STEPS = 20  # unless `preview_steps` says otherwise; the teacher always takes these
_RING_SECONDS = 2  # played past a clip's duration


@dataclass(frozen=True)
class Demo:
    prompt: str
    clip: Clip


class Playback(NamedTuple):
    solver: Solver
    steps: int
    guidance: float


def masks(settings: StableAudioSettings) -> list[MaskKind | None]:
    counts: dict[MaskKind | None, int] = {
        "segments": settings.num_random_segments,
        "full": settings.num_full_mask,
        "causal": settings.num_causal,
        "spans": settings.num_random_spans,
        None: settings.num_demos,
    }
    return [kind for kind, count in counts.items() for _ in range(count)]


def duration(settings: StableAudioSettings, layout: Layout) -> int:
    """In whole seconds, as in training."""
    return math.ceil(min(settings.preview_seconds, layout.seconds_in(window_frames(settings, layout))))


def demos(encodings: Encodings, items: Sequence[Item]) -> list[Demo]:
    settings = encodings.settings
    layout = encodings.layout
    random = Random(settings.preview_seed)
    seconds = duration(settings, layout)
    prompt = prompt_of(items[0], settings) if settings.preview_prompt is None else settings.preview_prompt
    nothing = Clip(
        torch.zeros(0, layout.channels), 0, torch.zeros(0, dtype=torch.bool), encodings.text(prompt), seconds
    )
    found = [Demo(prompt, nothing)]
    window = max(1, min(encodings.window, seconds * layout.rate // layout.frame))
    for index, kind in enumerate(masks(settings)):
        item = items[index % len(items)]
        clip = encodings.cut(item, random, augment=False, window=window, mask=kind)
        found.append(Demo(prompt_of(item, settings), clip))
    return [replace(demo, clip=_with_headroom(demo.clip, layout)) for demo in found]


def _with_headroom(clip: Clip, layout: Layout) -> Clip:
    frames = generated_frames(layout, clip.seconds)
    more = frames - clip.valid
    latents = functional.pad(clip.latents[: clip.valid], (0, 0, 0, more))
    return replace(clip, latents=latents, valid=frames, kept=functional.pad(clip.kept[: clip.valid], (0, more)))


def _kept_seconds(kept: Tensor, layout: Layout, offset: float) -> Iterator[tuple[float, float]]:
    for given, run in groupby(enumerate(kept.tolist()), key=lambda pair: pair[1]):
        frames = [frame for frame, _ in run]
        if given:
            yield offset + layout.seconds_in(frames[0]), offset + layout.seconds_in(frames[-1] + 1)


def _render(
    name: str, network: Network, decoder: Coder, encodings: Encodings, shown: Sequence[Demo], playback: Playback
) -> Rendering:
    settings = encodings.settings
    hardware = encodings.hardware
    watch = encodings.cache.watch
    layout = network.layout
    solver, steps, guidance = playback
    generator = torch.Generator().manual_seed(settings.preview_seed)
    features = []
    done = 0
    audio: list[Tensor] = []
    kept: list[tuple[float, float]] = []

    def on_step() -> None:
        nonlocal done
        done += 1
        watch.phase("preview", done, steps * len(shown), name)
        watch.check()

    for clip in (demo.clip for demo in shown):
        times = schedule(steps, layout.frames_in(clip.seconds), layout.sampling_shift)
        sampler = Sampler(times, layout.objective, solver, guidance, settings.apg_scale)
        noise = hardware.put(torch.randn(clip.latents.shape, generator=generator))
        with hardware.autocast():
            latents = generate(network, noise, clip.condition(hardware), sampler, generator, on_step).cpu()
        kept += _kept_seconds(clip.kept, layout, sum(part.shape[1] for part in audio) / layout.rate)
        audio.append(decoder.decoded(latents, watch.check)[:, : int((clip.seconds + _RING_SECONDS) * layout.rate)])
        if not clip.kept.any():  # an inpainted clip repeats its song by design
            features.append(latents[: layout.frames_in(clip.seconds)])
    prompts = " / ".join(dict.fromkeys(demo.prompt for demo in shown))
    return Rendering(name, prompts, torch.cat(audio, 1).numpy(), layout.rate, kept, features=features)


def render(network: Network, encodings: Encodings, items: Sequence[Item], *, base: bool) -> Iterator[Rendering]:
    settings = encodings.settings
    shown = demos(encodings, items)
    decoder = load_coder(encodings.layout, "decoder", encodings.hardware, LOWERED[settings.base_precision])
    for scale in dict.fromkeys(settings.demo_cfg_scales):
        playback = Playback("euler", settings.preview_steps or STEPS, scale)
        yield _render(f"demo_cfg_{scale:g}", network, decoder, encodings, shown, playback)
    if base and settings.teacher:
        try:
            yield _render_teacher(settings.teacher, decoder, encodings, shown)
        except Exception as error:  # a diagnostic must not cost the previews, let alone the run
            cause = first_line(error)
            encodings.cache.watch.warn(f"The teacher's preview failed ({cause}); training is unaffected.")


def _render_teacher(teacher: str, decoder: Coder, encodings: Encodings, shown: Sequence[Demo]) -> Rendering:
    """The same demos from another model, with its own text encoder and this model's decoder."""
    layout = locate(teacher, encodings.cache.watch).layout
    if layout.channels != encodings.layout.channels:
        raise ValueError(f"its latents have {layout.channels} channels, not {encodings.layout.channels}")
    encode = load_text_encoder(layout, encodings.hardware)
    shown = [replace(demo, clip=replace(demo.clip, text=encode(demo.prompt)["rows"])) for demo in shown]
    del encode
    release_memory()
    network = load_network(layout, encodings.hardware, LOWERED[encodings.settings.base_precision])
    playback = Playback("dpmpp", STEPS, encodings.settings.demo_cfg_scales[0])
    return replace(_render("demo_teacher_target", network, decoder, encodings, shown, playback), features=())
