"""From text to the rows that the network attends to. Training and sampling both come through here."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import torch
from tokenizers import Tokenizer
from torch import Tensor

from woodshed_schemas.errors import SettingsError, WoodshedError

from ...data.lyrics.review import some_of
from ...runtime.hardware import Hardware
from ...runtime.watch import Watch
from ...storage.cache import Cache, Tensors
from ..shelf import stamps
from .layout import Layout
from .load import load_conditioner, load_text_encoder, read_silence
from .text import LYRICS_TOKENS, PROMPT_TOKENS, Text

TIMBRE_FRAMES = 750

Tokenize = Callable[[Text], tuple[list[int], list[int]]]


def open_tokenizer(layout: Layout) -> Tokenize:
    """Gives the prompt's and the lyrics' tokens, each ending in the tokenizer's own end token."""
    path = layout.folders.tokenizer / "tokenizer.json"
    try:
        tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # the library raises a bare Exception
        raise SettingsError(f"{path} is damaged or can't be read; download the model again.", "model") from error
    tokenizer.no_padding()

    def cut(text: str, limit: int) -> list[int]:
        tokenizer.enable_truncation(limit)
        return tokenizer.encode(text).ids

    return lambda text: (cut(text.prompt, PROMPT_TOKENS), cut(text.lyrics, LYRICS_TOKENS))


def warn_of_cuts(texts: Mapping[Text, str], layout: Layout, watch: Watch, tokenize: Tokenize | None = None) -> None:
    """`texts` names each one's source. `tokenize` is the layout's, if that is open already."""
    tokenize = tokenize or open_tokenizer(layout)
    tokens = ((source, tokenize(text)) for text, source in texts.items())
    counts = [(source, len(prompt), len(lyrics)) for source, (prompt, lyrics) in tokens]
    long = [source for source, prompt, _ in counts if prompt == PROMPT_TOKENS]
    if long:
        watch.warn(
            f"The caption of {some_of(long)} fills the model's {PROMPT_TOKENS} tokens, which cuts off the tempo, "
            "key and length that follow it; shorten it."
        )
    long = [source for source, _, lyrics in counts if lyrics == LYRICS_TOKENS]
    if long:
        watch.warn(f"The lyrics of {some_of(long)} are cut at the model's {LYRICS_TOKENS} tokens; shorten them.")


def open_text_encoder(layout: Layout, hardware: Hardware) -> Callable[..., Tensors]:
    """The prompt goes through all of Qwen3, and the lyrics through its embedding table alone."""
    tokenize = open_tokenizer(layout)
    model = load_text_encoder(layout, hardware)

    @torch.no_grad()
    def encode(text: Text, prompt_length: int | None = None) -> Tensors:
        """With a length, the prompt is cut to it, or padded with its end token."""
        prompt_ids, lyrics_ids = tokenize(text)
        if prompt_length:
            prompt_ids = (prompt_ids + prompt_ids[-1:] * prompt_length)[:prompt_length]
        prompt, lyrics = (torch.tensor(ids, device=hardware.device) for ids in (prompt_ids, lyrics_ids))
        with hardware.autocast():
            hidden = model(input_ids=prompt[None], use_cache=False).last_hidden_state[0]
            return {"prompt": hidden.float(), "lyrics": model.get_input_embeddings()(lyrics)}

    return encode


@torch.no_grad()
def _timbre_row(layout: Layout, hardware: Hardware) -> Tensor:
    """Of silence, so the same for every text. Its encoder is let go before the lyrics' is read."""
    reference = read_silence(layout)[None, :TIMBRE_FRAMES].to(hardware.device)
    with hardware.autocast():
        rows, _ = load_conditioner(layout, hardware).timbre_encoder(reference, reference.new_zeros(1).long())
    return rows[0].float()


def _kept_timbre_row(layout: Layout, hardware: Hardware, cache: Cache) -> Tensor:
    """It is known by the files' stamps, since reading them for a digest would take longer than making it."""
    folders = layout.folders
    files = stamps(folders.transformer, folders.conditioner, layout.sources.conditioner.path)
    entry = cache.entry("acestep-timbre", files, hardware.device.type, hardware.float_precision)
    if entry.is_whole():
        return entry.read("row").to(hardware.device)
    row = _timbre_row(layout, hardware)
    with suppress(OSError, WoodshedError):  # only the next start is slower
        entry.path.parent.mkdir(parents=True, exist_ok=True)
        entry.write({"row": row}, "the timbre of silence")
    return row


def open_conditioner(layout: Layout, hardware: Hardware, cache: Cache | None = None) -> Callable[[Tensors], Tensor]:
    """From what the text encoder gave: the lyrics' rows, the timbre's, then the prompt's, with no padding."""
    timbre = _kept_timbre_row(layout, hardware, cache) if cache else _timbre_row(layout, hardware)
    model = load_conditioner(layout, hardware)

    @torch.no_grad()
    def condition(encoded: Tensors) -> Tensor:
        prompt, lyrics = (encoded[name].to(hardware.device) for name in ("prompt", "lyrics"))
        with hardware.autocast():
            sung = model.lyric_encoder(lyrics[None], lyrics.new_ones(1, len(lyrics)))[0]
            return torch.cat([sung.float(), timbre, model.text_projector(prompt).float()])

    return condition


def context_latents(silence: Tensor, frames: int, hints: Tensor | None = None) -> Tensor:
    """The source, which is any hints and then silence, and a mask of ones that asks for every frame."""
    source = silence[torch.arange(frames, device=silence.device) % len(silence)]
    if hints is not None:
        source = torch.cat([hints.to(source.device), source])[:frames]
    return torch.cat([source, torch.ones_like(source)], 1)
