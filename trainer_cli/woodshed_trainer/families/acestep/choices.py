"""What the settings come to for this model: the layers to adapt, and each song's window."""

from typing import NamedTuple

from torch import nn

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import AceStepSettings

from ...adapters import Layer, choose
from .adapter_file import network_layers
from .layout import Layout
from .text import Text, song_lyrics, song_text


def adapted_layers(network: nn.Module, settings: AceStepSettings) -> dict[str, Layer]:
    """By official name, in the model's order."""
    targets = {*settings.targets, *(("self_attn", "cross_attn") if "attention" in settings.targets else ())}
    layers = {name: layer for name, layer in network_layers(network).items() if targets & set(name.split("."))}
    return choose(layers, settings.include, settings.exclude)


def block_of(name: str) -> int:
    return int(name.split(".")[1])


class Window(NamedTuple):
    """How much of a song a clip holds, and what the model is told about it."""

    frames: int
    whole: bool
    text: Text


def window_of(item: Item, layout: Layout, seconds: float, empty_lyrics: bool) -> Window:
    song = layout.frames(item.seconds or seconds)
    most = layout.frames(seconds)
    frames = min(song, most)
    whole = song <= most
    lyrics = song_lyrics(item, whole=whole, empty=empty_lyrics)
    return Window(frames, whole, song_text(item, frames / layout.frame_rate, lyrics))


def window(item: Item, layout: Layout, settings: AceStepSettings) -> Window:
    return window_of(item, layout, settings.window_seconds(sung=item.sung), settings.empty_lyrics)
