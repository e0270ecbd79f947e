"""The two pretrained models that night.py races on, each with something to learn and something held out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import soundfile
import soxr
import torch
from learning import manual
from torch import Tensor, nn
from transformers import AutoTokenizer, GPT2Model, WhisperFeatureExtractor, WhisperModel
from transformers.pytorch_utils import Conv1D

from woodshed_trainer.diffusion.objectives import noised_and_target
from woodshed_trainer.diffusion.timesteps import sobol
from woodshed_trainer.modeling.cross_entropy import fused_token_losses
from woodshed_trainer.runtime.hardware import Hardware

Clips = tuple[Tensor, ...]  # the arguments of `Track.losses`, with a row for each clip


class Track(Protocol):
    model: nn.Module
    layers: dict[str, dict[str, nn.Linear]]  # those of "attention" and those of "mlp", by name
    held_out: Clips

    def draw(self, count: int, seed: int, *, stratified: bool) -> Clips: ...

    def losses(self, *clips: Tensor) -> Tensor: ...


def _frozen_layers(blocks: nn.Module, hardware: Hardware) -> dict[str, dict[str, nn.Linear]]:
    layers: dict[str, dict[str, nn.Linear]] = {"attention": {}, "mlp": {}}
    for name, layer in blocks.named_modules():
        if isinstance(layer, nn.Linear):
            layers["attention" if "attn" in name else "mlp"][name] = layer.requires_grad_(False).to(hardware.dtype)
    return layers


def _as_linear(stock: Conv1D) -> nn.Linear:
    layer = nn.Linear(*stock.weight.shape)
    layer.load_state_dict({"weight": stock.weight.T, "bias": stock.bias})
    return layer


class Text:
    """DistilGPT2 learns Woodshed's manual at a fixed commit. Whole pages are held out, and no clip is seen twice."""

    MODEL = "distilbert/distilgpt2"
    WINDOW = 24
    COMMIT = "2d80271"
    HELD_OUT = ("pictures", "report", "supervision")
    TRAINED = (
        "acestep", "adapters", "app-bridge", "architecture", "assistants", "catalogue", "commands", "computers", "data",
        "labelling", "listening", "lyrics", "models", "performance", "planner", "python", "stable-audio", "studio",
        "training", "walkthrough",
    )  # fmt: skip

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
        self.model = GPT2Model.from_pretrained(self.MODEL, activation_function="gelu_pytorch_tanh", **no_dropout)
        for name, layer in list(self.model.named_modules()):
            if isinstance(layer, Conv1D):
                self.model.set_submodule(name, _as_linear(layer))
        self.model.requires_grad_(False)
        self.layers = _frozen_layers(self.model.h, hardware)
        self._head = self.model.wte.weight.to(hardware.dtype)
        self._trained = self._windows(self.TRAINED)
        self.held_out = (self._windows(self.HELD_OUT)[::3],)

    def _windows(self, pages: Sequence[str]) -> Tensor:
        text = manual(self.COMMIT, *pages)
        tokens = AutoTokenizer.from_pretrained(self.MODEL)(text, verbose=False).input_ids
        return torch.tensor(tokens).unfold(0, self.WINDOW + 1, self.WINDOW)

    def draw(self, count: int, seed: int, *, stratified: bool) -> Clips:
        if count > len(self._trained):
            raise SystemExit(f"The text has only {len(self._trained)} clips; ask for fewer than {count}.")
        order = torch.randperm(len(self._trained), generator=torch.Generator().manual_seed(seed))
        return (self._trained[order[:count]],)

    def losses(self, *clips: Tensor) -> Tensor:
        (tokens,) = clips
        with self.hardware.autocast():
            hidden = self.model(tokens[:, :-1], use_cache=False).last_hidden_state
            return fused_token_losses(hidden, self._head, tokens[:, 1:]).mean(1)


class Songs:
    """Whisper's encoder learns to hear an album through noise, which is mixed in as it is for the music models.

    From a clip's noisy spectrogram, it should give the states that the base model gives for the clean one.
    """

    MODEL = "openai/whisper-tiny"
    FRAMES = 150  # 1.5 seconds
    HELD_OUT = 3  # songs
    LEVELS = 8

    def __init__(self, hardware: Hardware, folder: Path) -> None:
        self.hardware = hardware
        self.model = WhisperModel.from_pretrained(self.MODEL).encoder.requires_grad_(False)
        self.layers = _frozen_layers(self.model.layers, hardware)
        songs = [self._spectrogram(path) for path in sorted(folder.iterdir())]
        if len(songs) <= self.HELD_OUT:
            raise SystemExit(f"{folder} should hold more than {self.HELD_OUT} songs, and nothing else.")
        whole = torch.cat(songs[: -self.HELD_OUT], 1)
        self._mean = whole.mean(1, keepdim=True)
        self._std = (whole - self._mean).std()
        songs = [(song - self._mean) / self._std for song in songs]
        self._trained = songs[: -self.HELD_OUT]
        count = 3 * self.HELD_OUT * self.LEVELS
        clean, noise, _ = self._clips(songs[-self.HELD_OUT :], count, seed=1000)
        self.held_out = self._problems(clean, noise, (torch.arange(count) % self.LEVELS + 0.5) / self.LEVELS)

    def _spectrogram(self, path: Path) -> Tensor:
        extractor = WhisperFeatureExtractor.from_pretrained(self.MODEL)
        samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
        mono = soxr.resample(samples.mean(1), rate, extractor.sampling_rate)
        features = extractor(mono, sampling_rate=extractor.sampling_rate, padding="longest", truncation=False)
        return torch.tensor(features.input_features[0])

    def _clips(self, songs: Sequence[Tensor], count: int, seed: int) -> Clips:
        generator = torch.Generator().manual_seed(seed)
        clips = []
        for position in range(count):
            song = songs[position % len(songs)]
            start = int(torch.randint(song.shape[1] - self.FRAMES, (), generator=generator))
            clean = song[:, start : start + self.FRAMES]
            clips.append((clean, torch.randn(clean.shape, generator=generator), torch.rand((), generator=generator)))
        return tuple(map(torch.stack, zip(*clips, strict=True)))

    def draw(self, count: int, seed: int, *, stratified: bool) -> Clips:
        clean, noise, levels = self._clips(self._trained, count, seed)
        if stratified:
            levels = torch.stack([sobol(position, seed) for position in range(count)]).float()
        return self._problems(clean, noise, levels)

    @torch.no_grad()
    def _problems(self, clean: Tensor, noise: Tensor, levels: Tensor) -> Clips:
        """The noisy clips at the variance of the clean, and the states wanted. No adapter may be attached."""
        t = levels[:, None, None]
        noisy, _ = noised_and_target(clean, noise, t)
        return noisy / ((1 - t) ** 2 + t**2).sqrt(), torch.cat([self._states(part) for part in clean.split(16)])

    def _states(self, clips: Tensor) -> Tensor:
        """The stock forward pass takes nothing but 30 s."""
        encoder = self.model
        with self.hardware.autocast():
            x = nn.functional.gelu(encoder.conv1(self._mean + self._std * clips))
            x = nn.functional.gelu(encoder.conv2(x)).mT
            x = x + encoder.embed_positions.weight[: x.shape[1]]
            for block in encoder.layers:
                x = block(x, None)
        return encoder.layer_norm(x)

    def losses(self, *clips: Tensor) -> Tensor:
        noisy, wanted = clips
        return (self._states(noisy) - wanted).square().mean((1, 2))
