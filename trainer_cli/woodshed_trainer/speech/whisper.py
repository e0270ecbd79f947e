"""Whisper, on transformers' modules. Its decoder's attention tells where each token was heard."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from torch import Tensor
from transformers import DynamicCache, EncoderDecoderCache, WhisperConfig, WhisperFeatureExtractor, WhisperModel
from transformers.models.whisper.modeling_whisper import WhisperDecoder

from ..modeling import frozen, rates
from ..modeling.products import product, quantise_blocks
from ..runtime.hardware import Hardware
from .locating import read_config, read_json, refusal

RATE = 16_000
CHUNK_SECONDS = 30  # that it hears at once
CHUNK_FRAMES = 375  # four of its own frames make one of ours
FRAME_SECONDS = CHUNK_SECONDS / CHUNK_FRAMES
MOST_TOKENS = 280  # of text in one chunk, which fast rap comes near
_NEAR = 5  # frames over which attention is summed
_LOST_TOKENS = 32
_UNFOCUSED = 0.05


@dataclass(frozen=True)
class Heard:
    """Some tokens, as the model hears them in one chunk."""

    tokens: list[int]
    log_probabilities: np.ndarray  # [tokens]
    attention: np.ndarray  # [tokens, CHUNK_FRAMES], each row summing to 1


def empty_model(config: dict[str, Any]) -> Any:
    with frozen.empty():
        model = WhisperModel(WhisperConfig(**config, attn_implementation="sdpa"))
        model.decoder = WhisperDecoder(
            WhisperConfig(**config, attn_implementation="eager")
        )  # which shows its attention
    return model


def fastest(hardware: Hardware, config: dict[str, Any]) -> Hardware:
    """On a CPU, whichever arithmetic is measured to be fast."""
    if hardware.device.type != "cpu":
        return hardware.without_fp16()
    if config["d_model"] < rates.NARROWEST_MODEL:
        return replace(hardware, dtype=torch.float32, int8=False)
    return replace(hardware, dtype=rates.speedups().floats, int8=rates.speedups().int8_pays)


def attention_near(attention: np.ndarray) -> np.ndarray:
    """[tokens, frames]: the attention around each frame, less what rests there whichever token is asked for."""
    own = (attention - np.median(attention, 0)).clip(0)
    return _NEAR * uniform_filter1d(own, _NEAR, axis=1, mode="constant")


def _is_lost(tokens: Sequence[int], attention: np.ndarray) -> bool:
    """Whether the last tokens only repeat a few words, or attend to nothing. It would go on so to the limit."""
    if len(tokens) < _LOST_TOKENS:
        return False
    last = tokens[-_LOST_TOKENS:]
    loops = any(last[period:] == last[:-period] for period in range(1, 7))
    return loops or attention_near(attention[-_LOST_TOKENS:]).max(1).mean() < _UNFOCUSED


class Whisper:
    def __init__(self, folder: Path, hardware: Hardware) -> None:
        config = read_config(folder)
        generation = read_json(folder / "generation_config.json")
        try:
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # the library raises a bare Exception
            raise refusal(f"{folder / 'tokenizer.json'} is missing or damaged") from error
        self._hardware = fastest(hardware, config)
        model = empty_model(config)
        frozen.fill(model, folder, self._hardware, rename=lambda key: key.removeprefix("model."), skip=("proj_out.",))
        self._encoder = model.encoder
        self._decoder = model.decoder
        if self._hardware.int8_products:
            quantise_blocks(model.encoder.layers)  # on the decoder's few rows, rounding costs more than it saves
        self._features = WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
        self._end = self._special("endoftext")
        self._symbols = [token for token in generation.get("suppress_tokens") or () if token < self._end]
        self.languages = [name.strip("<|>") for name in generation.get("lang_to_id") or ()]  # none if only English
        depth = model.config.decoder_layers
        upper_half = np.argwhere(np.ones((depth, model.config.decoder_attention_heads)))
        self._heads = generation.get("alignment_heads") or upper_half[upper_half[:, 0] >= depth // 2].tolist()

    def _special(self, name: str) -> int:
        token = self._tokenizer.token_to_id(f"<|{name}|>")
        if token is None:
            raise refusal(f"The speech model's tokenizer lacks <|{name}|>")
        return token

    def _opening(self, language: str) -> list[int]:
        task = [language, "transcribe"] if self.languages else []
        return [self._special(name) for name in ("startoftranscript", *task, "notimestamps")]

    def tokenize(self, text: str) -> list[int]:
        tokens = self._tokenizer.encode(f" {text}", add_special_tokens=False).ids
        return [token for token in tokens if token < self._end]

    def spell(self, tokens: Sequence[int]) -> list[str]:
        """Each token's text. A character that takes several tokens comes with the last of them."""
        stream = DecodeStream()
        return [stream.step(self._tokenizer, token) or "" for token in tokens]

    @torch.no_grad()
    def encode(self, chunk: np.ndarray) -> Tensor:
        features = self._features(chunk, sampling_rate=RATE, return_tensors="pt").input_features
        with self._hardware.autocast():
            return self._encoder(self._hardware.put(features)).last_hidden_state

    def _decode(
        self, states: Tensor, tokens: list[list[int]], cache: EncoderDecoderCache | None = None
    ) -> tuple[Tensor, Tensor]:
        """A row of tokens for each chunk. Gives the logits after each, and the attention of the heads that keep time.

        The chunks share each reading of the weights, which is what a single token's time goes on.
        """
        ids = torch.tensor(tokens, device=self._hardware.device)
        with self._hardware.autocast():
            # The cache goes by its position, because transformers has renamed that argument.
            decoded = self._decoder(ids, None, states, cache, use_cache=cache is not None, output_attentions=True)
            logits = product(decoded.last_hidden_state, self._decoder.embed_tokens.weight)
        heads = torch.stack([decoded.cross_attentions[layer][:, head] for layer, head in self._heads])
        attention = heads.float().mean(0).unflatten(-1, (CHUNK_FRAMES, -1)).sum(-1)
        return logits.float(), attention

    @torch.no_grad()
    def language_probabilities(self, states: Tensor) -> np.ndarray:
        """Of each of `languages`."""
        logits, _ = self._decode(states, [[self._special("startoftranscript")]])
        return logits[0, 0, list(map(self._special, self.languages))].softmax(0).cpu().numpy()

    @torch.no_grad()
    def follow(self, states: Tensor, language: str, tokens: list[int]) -> Heard:
        """These very words, whatever it would have heard by itself."""
        logits, attention = self._decode(states, [self._opening(language) + tokens[:-1]])
        chances = logits[0, -len(tokens) :, : self._end + 1].log_softmax(-1)[range(len(tokens)), tokens]
        return Heard(tokens, chances.cpu().numpy(), attention[0, -len(tokens) :].cpu().numpy())

    @torch.no_grad()
    def transcribe(self, chunks: Sequence[Tensor], language: str, check: Callable[[], None]) -> list[Heard]:
        """The likeliest token at each step, for the encoded chunks side by side."""
        tokens: list[list[int]] = [[] for _ in chunks]
        chances = np.zeros((len(chunks), MOST_TOKENS), np.float32)
        attentions = np.zeros((len(chunks), MOST_TOKENS, CHUNK_FRAMES), np.float32)
        states = torch.cat(list(chunks))
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        going = list(range(len(chunks)))
        for step in range(MOST_TOKENS):
            check()
            latest = [tokens[row][-1:] or self._opening(language) for row in going]
            logits, attention = self._decode(states, latest, cache)
            scores = logits[:, -1, : self._end + 1].log_softmax(-1)
            scores[:, self._symbols] = -torch.inf
            best = scores.max(-1)
            chances[going, step] = best.values.cpu().numpy()
            attentions[going, step] = attention[:, -1].cpu().numpy()
            kept = []
            for place, (row, token) in enumerate(zip(going, best.indices.tolist(), strict=True)):
                if token != self._end and not _is_lost(tokens[row], attentions[row, :step]):
                    tokens[row].append(token)
                    kept.append(place)
            if not kept:
                break
            if len(kept) < len(going):
                going = [going[place] for place in kept]
                states = states[kept]
                cache.batch_select_indices(torch.tensor(kept, device=states.device))
        return [Heard(own, chances[row, : len(own)], attentions[row, : len(own)]) for row, own in enumerate(tokens)]
