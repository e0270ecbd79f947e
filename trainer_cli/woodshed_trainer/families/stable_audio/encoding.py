"""Songs and prompts in the cache, and the windows that are cut from them."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from random import Random

import numpy as np
import torch
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import StableAudioSettings

from ...data.draw import Draw
from ...data.order import derive
from ...data.songs.audio import read_blocks
from ...data.songs.latents import SILENCE, read_latents
from ...runtime.hardware import Hardware
from ...storage.cache import Advance, Cache, Entry, Task, Tensors
from ...storage.fingerprint import fingerprint
from .inpainting import Masking, MaskKind, inpaint_mask
from .layout import Layout
from .load import LOWERED
from .loss import Clip
from .text import load_text_encoder, prompt_with
from .vae import Coder, load_coder, tiling

Song = tuple[Item | None, int]  # with its polarity; None is silence


def window_frames(settings: StableAudioSettings, layout: Layout) -> int:
    return max(1, min(int(settings.clip_seconds * layout.rate) // layout.frame, layout.longest))


def short_windows(window: int) -> range:
    """The lengths, in frames, that a shorter window is drawn from."""
    return range(math.ceil(window / 6), window + 1)


def drawn_window(draw: Draw, window: int, settings: StableAudioSettings) -> int:
    """Told one duration only, an adapter would be untried at every other that people ask for."""
    random = Random(derive(draw.seed, "window"))
    shortened = random.random() < settings.short_window_prob
    return random.choice(short_windows(window)) if shortened else window


def prompt_of(item: Item, settings: StableAudioSettings) -> str:
    return prompt_with(item.prompt, **{label: getattr(item, label) for label in settings.prompt_labels})


def polarities(item: Item, settings: StableAudioSettings) -> tuple[int, ...]:
    return (1, -1) if settings.polarity_flip and item.kind == "audio" else (1,)


def encode_song(coder: Coder, blocks: Iterable[Tensor], advance: Advance) -> Tensors:
    """The `latents` run on past the `valid` frames, until the silence after the song is no longer affected by it."""
    layout = coder.layout
    _, reach = tiling(coder.half)
    samples = 0
    pieces = []

    def with_silence() -> Iterator[Tensor]:
        nonlocal samples
        for block in blocks:
            samples += block.shape[1]
            yield block
        yield torch.zeros(2, (2 * reach + coder.half.chunk) * layout.frame)

    for piece in coder(with_silence()):
        pieces.append(piece.T)
        advance(layout.seconds_in(piece.shape[1]))
    return {"latents": torch.cat(pieces)[:-reach], "valid": torch.tensor(math.ceil(samples / layout.frame))}


class Encodings:
    """The songs' latents and the prompts' rows, in the cache."""

    def __init__(self, layout: Layout, settings: StableAudioSettings, hardware: Hardware, cache: Cache) -> None:
        self.layout = layout
        self.settings = settings
        self.hardware = hardware.without_fp16()
        self.cache = cache
        self.window = window_frames(settings, layout)

    @cached_property
    def _made_by(self) -> dict[str, str]:
        parts = ("vae", "text_encoder")
        return {part: fingerprint(self.layout.files(part), self.cache.watch, self.settings.cache) for part in parts}

    def song_entry(self, item: Item | None, polarity: int = 1) -> Entry:
        precision = (self.hardware.float_precision, self.settings.base_precision)
        vae = self._made_by["vae"]
        entry = self.cache.entry("stable-audio-latents", item and item.digest, polarity, vae, precision)
        return self.cache.of_item(item, entry, polarity, vae) if item else entry

    def text_entry(self, prompt: str) -> Entry:
        made_by = (self._made_by["text_encoder"], self.layout.text_tokens, self.hardware.float_precision)
        return self.cache.entry("stable-audio-text", prompt, *made_by)

    def encode(self, items: Sequence[Item]) -> None:
        layout = self.layout
        settings = self.settings
        given = {Task(self.song_entry(item), item.name): item for item in items if item.kind == "latents"}
        self.cache.fill(given, lambda: self._read_given)

        prompts = {prompt_of(item, settings): item.name for item in items}
        if settings.preview_prompt is not None:
            prompts.setdefault(settings.preview_prompt, "the preview prompt")
        texts = {Task(self.text_entry(prompt), name): prompt for prompt, name in prompts.items()}
        self.cache.fill(texts, self._open_text_encoder)
        cut = [task.source for task in texts if task.entry.read("tokens") > layout.text_tokens]
        if cut:
            others = f" and {len(cut) - 1} more" if cut[1:] else ""
            self.cache.watch.warn(
                f"The model reads only the first {layout.text_tokens} tokens of a prompt, so that of {cut[0]}{others} "
                "is cut short; put what matters first."
            )

        songs: dict[Task, Song] = {Task(self.song_entry(None), "silence"): (None, 1)}
        for item in (item for item in items if item.kind == "audio"):
            for polarity in polarities(item, settings):
                songs[Task(self.song_entry(item, polarity), item.name, item.seconds or 1)] = (item, polarity)
        self.cache.fill(songs, self._open_encoder)

    def _open_text_encoder(self) -> Callable[[str, Advance], Tensors]:
        encode = load_text_encoder(self.layout, self.hardware)
        return lambda prompt, advance: encode(prompt)

    def _open_encoder(self) -> Callable[[Song, Advance], Tensors]:
        coder = load_coder(self.layout, "encoder", self.hardware, LOWERED[self.settings.base_precision])

        def encode(song: Song, advance: Advance) -> Tensors:
            item, polarity = song
            if item is None:  # silence repeats with the autoencoder's chunks
                period = max(coder.half.chunk, 1)
                quiet = torch.zeros(2, period * self.layout.frame)
                return {"latents": encode_song(coder, [quiet], advance)["latents"][-period:]}
            blocks = (torch.from_numpy(block) * polarity for block in read_blocks(item.path, self.layout.rate))
            return encode_song(coder, blocks, advance)

        return encode

    def _read_given(self, item: Item, advance: Advance) -> Tensors:
        latents = read_latents(item).float()
        if latents.shape[1] != self.layout.channels:
            raise SettingsError(
                f"{item.name} has {latents.shape[1]} latent channels where this model has {self.layout.channels}; "
                "train on the audio, or with the model that encoded it.",
                "data",
            )
        return {"latents": latents / self.layout.scale, "valid": torch.tensor(len(latents))}

    def _silence(self, item: Item) -> Tensor:
        """The official preprocessor leaves its own beside the latents."""
        if item.kind == "latents":
            for folder in (Path(item.path).parent, self.settings.data):
                path = folder / SILENCE
                if path.is_file():
                    try:
                        frames = np.array(np.load(path, mmap_mode="r")[..., : self.window], np.float32)
                        return (
                            torch.from_numpy(frames.reshape(self.layout.channels, frames.shape[-1])).T
                            / self.layout.scale
                        )
                    except (OSError, ValueError, EOFError, IndexError):
                        self.cache.watch.warn(f"{path} does not hold this model's latents, so its own silence is used.")
        return self.song_entry(None).read("latents")

    def features(self, item: Item) -> Tensor:
        entry = self.song_entry(item)
        return entry.read("latents", 0, int(entry.read("valid")))

    def text(self, prompt: str) -> Tensor:
        return self.text_entry(prompt).read("rows")

    def cut(
        self, item: Item, random: Random, *, augment: bool, window: int | None = None, mask: MaskKind | None = "full"
    ) -> Clip:
        """A random window. `augment` adds the flip, the silence and the dropped prompt; `mask` None is any kind."""
        settings = self.settings
        layout = self.layout
        window = window or self.window
        entry = self.song_entry(item, random.choice(polarities(item, settings)) if augment else 1)
        length = int(entry.read("valid"))
        valid = min(length, window)
        start = random.randint(0, length - valid)
        # Whole seconds, as the model was taught: its Fourier features make 60.1 nothing like 60.
        heard = item.seconds if item.kind == "audio" and item.seconds else layout.seconds_in(length - 1)
        seconds = max(1, math.ceil(min(layout.seconds_in(valid), heard) - 1e-3))
        if augment and settings.mask_padding_attention:
            mean = settings.silence_extension_scale_seconds / layout.seconds_in(1)
            valid = min(window, valid + int(mean * random.expovariate(1)))
        frames = valid if settings.mask_padding_attention else window
        latents = entry.read("latents", start, start + frames)
        if len(latents) < frames:
            silence = self._silence(item)
            latents = torch.cat([latents, silence[torch.arange(len(latents), frames) % len(silence)]])
        dropped = augment and random.random() < settings.cfg_dropout_prob
        text = None if dropped else self.text(prompt_of(item, settings))
        kept = inpaint_mask(valid, frames, random, Masking.of(settings), mask)
        return Clip(latents, valid, kept, text, seconds)
