"""What planned previews and training with hints add to a run's needs and to its encoding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from woodshed_schemas.models.acestep import read_json
from woodshed_schemas.protocol.items import Item

from ....runtime.hardware import Hardware
from ...costs import Needs
from ..codes import FRAMES_PER_CODE
from ..layout import Config, Layout
from .decoding import has_compiled_steps
from .text import CODES, CODES_PER_SECOND

_PROMPT_TOKENS = 300  # of a preview's caption, opening lines and think block
_CHOICES = 20  # passes, in which the planner fills in the metadata
_TOKENS_PER_PASS = 50  # reading and widening a weight costs as much as using it on so many tokens
_TOKENS_PER_COMPILED_PASS = 10


def _layer_size(config: Config) -> int:
    heads = config.get("num_attention_heads", 16) + config.get("num_key_value_heads", 8)
    inner = 2 * heads * config.get("head_dim", 128) + 3 * config.get("intermediate_size", 6144)
    return config.get("hidden_size", 2048) * inner


def _codes_size(layout: Layout) -> int:
    """The parameters of the audio tokenizer, and as many again in the detokenizer."""
    return layout.conditioner.get("num_attention_pooler_hidden_layers", 2) * _layer_size(layout.conditioner)


@dataclass(frozen=True)
class Extra:
    """`work` counts the uses of a weight on a token."""

    work: float = 0
    memory: int = 0
    cache: int = 0

    def added_to(self, needs: Needs) -> Needs:
        return replace(
            needs,
            encode=max(needs.encode, self.memory),
            cache=needs.cache + self.cache,
        )


def of_hints(layout: Layout, items: Sequence[Item]) -> Extra:
    frames = sum(layout.frames(item.seconds or 0) for item in items)
    tokens = 2 * frames + frames // FRAMES_PER_CODE  # each code has one of its own in the tokenizer
    size = _codes_size(layout)
    return Extra(work=size * tokens, memory=2 * 4 * size, cache=4 * layout.channels * frames)


def of_planner(folder: Path, seconds: float, hardware: Hardware) -> Extra:
    """Writing one plan, with weights stored in 16 bits, as every released planner's are."""
    config = read_json(folder / "config.json")
    width = config.get("hidden_size", 2048)
    layers = config.get("num_hidden_layers", 28) * _layer_size(config)
    passes = _CHOICES + CODES_PER_SECOND * seconds
    per_pass = _TOKENS_PER_COMPILED_PASS if has_compiled_steps(width, hardware) else _TOKENS_PER_PASS
    work = layers * _PROMPT_TOKENS + (layers + CODES * width) * passes * per_pass
    widened_head = 4 * CODES * width  # at most: a CPU widens it in tiles
    return Extra(work, 2 * (layers + config.get("vocab_size", 217_204) * width) + widened_head)
