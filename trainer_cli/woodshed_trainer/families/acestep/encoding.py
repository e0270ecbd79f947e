"""What goes into the cache, and what each entry depends on."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

import torch
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.acestep import SILENCE
from woodshed_schemas.models.model_file import Weights
from woodshed_schemas.models.weight_files import weight_files
from woodshed_schemas.protocol.items import Item

from ...data.songs.audio import read_blocks
from ...data.songs.latents import read_latents
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ...storage.cache import Advance, Cache, Entry, Task, Tensors
from ...storage.fingerprint import fingerprint
from .conditioning import open_conditioner, open_text_encoder
from .layout import Layout
from .load import load_vae_encoder
from .text import Text
from .vae import posterior


@dataclass(frozen=True)
class Digests:
    """One for each sub-model, so that variants share what their common VAE and text encoder make."""

    transformer: str
    conditioner: str
    vae: str
    text_encoder: str

    @classmethod
    def of(cls, layout: Layout, watch: Watch, cache: Path | None) -> "Digests":
        def digest(folder: Path, weights: Weights, *more: Path) -> str:
            return fingerprint([folder / "config.json", *weight_files(weights.path), *more], watch, cache)

        folders = layout.folders
        sources = layout.sources
        silence = [folders.transformer / SILENCE] if folders.official else []
        transformer = digest(folders.transformer, sources.transformer, *silence)
        conditioner = transformer if folders.official else digest(folders.conditioner, sources.conditioner)
        text_encoder = digest(folders.text_encoder, sources.text_encoder, folders.tokenizer / "tokenizer.json")
        return cls(transformer, conditioner, digest(folders.vae, sources.vae), text_encoder)

    @property
    def together(self) -> str:
        return hashlib.sha256("".join(astuple(self)).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Encodings:
    """The songs' latents and the labels' conditions, in the cache."""

    layout: Layout
    digests: Digests
    hardware: Hardware
    cache: Cache

    def latents(self, item: Item) -> Entry:
        """The posterior's `mean` and `std`, so that each use draws afresh. They are stored as float32."""
        rounded = [] if self.hardware.encoding == torch.float32 else [str(self.hardware.encoding)]
        entry = self.cache.entry("acestep-latents", item.digest, item.kind, self.digests.vae, *rounded)
        return self.cache.of_item(item, entry, self.digests.vae)

    def _embedding(self, text: Text) -> Entry:
        return self.cache.entry("acestep-text", text, self.digests.text_encoder, self.hardware.float_precision)

    def condition(self, text: Text) -> Entry:
        return self.cache.entry("acestep-condition", self._embedding(text).path.stem, self.digests.conditioner)

    def fill_conditions(self, texts: Mapping[Text, str]) -> None:
        """`texts` names each one's source. Two passes, so that one encoder is in memory at a time."""

        def text_encoder() -> Callable[[Text, Advance], Tensors]:
            encode = open_text_encoder(self.layout, self.hardware)
            return lambda text, advance: encode(text)

        def conditioner() -> Callable[[Entry, Advance], Tensors]:
            condition = open_conditioner(self.layout, self.hardware, self.cache)
            return lambda entry, advance: {"rows": condition({key: entry.read(key) for key in Text._fields})}

        named = [(text, f"the labels of {source}") for text, source in texts.items()]
        self.cache.fill({Task(self._embedding(text), name): text for text, name in named}, text_encoder)
        self.cache.fill({Task(self.condition(text), name): self._embedding(text) for text, name in named}, conditioner)

    def fill_latents(self, items: Sequence[Item]) -> None:
        for kind, opener in (("latents", lambda: self._read_given), ("audio", self._open_vae)):
            chosen = [item for item in items if item.kind == kind]
            self.cache.fill({Task(self.latents(item), item.name, item.seconds or 1): item for item in chosen}, opener)

    def _read_given(self, item: Item, advance: Advance) -> Tensors:
        latents = read_latents(item).float()
        if latents.shape[1] != self.layout.channels:
            counts = f"{latents.shape[1]} channels where this model has {self.layout.channels}"
            raise SettingsError(f"The latents in {item.name} have {counts}; train on its audio instead.", "data")
        return {"mean": latents, "std": torch.zeros_like(latents)}

    def _open_vae(self) -> Callable[[Item, Advance], Tensors]:
        encoder = load_vae_encoder(self.layout, self.hardware.device, self.hardware.encoding)
        rate = self.layout.sample_rate

        def audio(item: Item, advance: Advance) -> Iterator[Tensor]:
            for block in read_blocks(item.path, rate):
                for piece in torch.from_numpy(block).T.split(rate):
                    yield piece
                    advance(len(piece) / rate)

        def encode(item: Item, advance: Advance) -> Tensors:
            mean, std = posterior(torch.cat(list(encoder(audio(item, advance)))))
            return {"mean": mean, "std": std}

        return encode
