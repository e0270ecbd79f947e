"""Having the planner describe a song from its codes. Only the caption is kept, since it makes the rest up."""

import re
from contextlib import suppress

import torch
import yaml
from torch import Tensor

from .decoding import Decoder, Drawing, KeyValueCache, draw
from .text import BEFORE_ANSWER, CODES_PER_SECOND, DESCRIBE, Vocabulary
from .writing import BlockWriter

MOST_TOKENS = 512
_MOST_CODES = 600 * CODES_PER_SECOND  # the longest song that the planner knows
_DRAWING = Drawing(temperature=0.3, top_p=1)  # the official method's
_FIELD = re.compile(r"^caption:(.*(?:\n[ \t].*)*)", re.MULTILINE)


def describing_ids(vocabulary: Vocabulary, codes: Tensor) -> list[int]:
    heard = vocabulary.code_ids(codes[:_MOST_CODES].tolist())
    return [*vocabulary.encode(DESCRIBE), *heard, *vocabulary.encode(BEFORE_ANSWER)]


def caption_of(answer: str) -> str:
    """On one line. The answer is not always valid YAML, so that reads only a caption in quotes."""
    field = _FIELD.search(answer)
    caption = " ".join(field[1].split()) if field else ""
    if caption.startswith(("'", '"')):
        with suppress(yaml.YAMLError):
            unquoted = yaml.safe_load(caption)
            caption = unquoted if isinstance(unquoted, str) else caption
    # Tokens are bytes, and need not add up to characters.
    return " ".join(
        "".join(each for each in word if each.isprintable() and each != "\ufffd") for word in caption.split()
    )


def _caption_field(decoder: Decoder, vocabulary: Vocabulary, context: KeyValueCache, generator: torch.Generator) -> str:
    """Up to the first line that is not indented, which would be the next field."""
    # Qwen's special tokens lie between its text and the codes, and this is the first of them.
    text_tokens = vocabulary.tokenizer.token_to_id("<|endoftext|>") or vocabulary.first_code
    ids: list[int] = []
    for _ in range(MOST_TOKENS):
        (logits,) = decoder.logits([context], slice(vocabulary.first_code))
        written = vocabulary.decode(ids)
        if written.endswith("\n") and written.strip():
            token = int(logits.argmax())
            if not vocabulary.decode([token]).startswith((" ", "\t")):
                break
        else:
            token = draw(logits[:text_tokens], _DRAWING, generator)
        ids.append(token)
        decoder.read([context], [token])
    return f"caption: {vocabulary.decode(ids).lstrip()}"


def describe(decoder: Decoder, vocabulary: Vocabulary, prompt: list[int], seed: int) -> str:
    """The caption after a prompt from `describing_ids`. It is the answer's second field, so the rest is not drawn."""
    generator = torch.Generator().manual_seed(seed)
    writer = BlockWriter(decoder, vocabulary, decoder.start(prompt), generator)
    writer.force("<think>", "\n", "bpm:")
    writer.choose("bpm", _DRAWING)
    writer.force("caption:")
    return caption_of(_caption_field(decoder, vocabulary, writer.context, generator)).strip()
