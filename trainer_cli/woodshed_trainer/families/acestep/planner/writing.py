"""Writing a plan: first the metadata that the user left open, then the codes. The caption is never rewritten."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from woodshed_schemas.errors import SettingsError

from ....runtime.hardware import Hardware
from .decoding import Decoder, Drawing, KeyValueCache, draw, guided
from .text import BEFORE_CODES, CODES, CODES_PER_SECOND, UNCONDITIONAL, Metadata, Vocabulary, prompt, think

_LANGUAGES = (
    "ar az bg bn ca cs da de el en es fa fi fr he hi hr ht hu id is it ja ko la lt ms ne nl no "
    "pa pl pt ro ru sa sk sr sv sw ta te th tl tr uk ur vi yue zh unknown"
)
# What the official app lets the planner choose from.
CHOICES = {
    "bpm": [str(bpm) for bpm in range(30, 301)],
    "keyscale": [
        f"{note}{sign} {mode}" for note in "ABCDEFG" for sign in ("", "#", "b", "♯", "♭") for mode in ("major", "minor")
    ],
    "language": _LANGUAGES.split(),
    "timesignature": ["2", "3", "4", "6"],
}
_FIELDS = ("bpm", "duration", "keyscale", "language", "timesignature")
_LONGEST_BLOCK = 64  # tokens, for a think block whose values are still to be chosen


@dataclass(frozen=True)
class Plan:
    metadata: Metadata  # the user's, with what the planner chose
    codes: Tensor


def code_count(seconds: float) -> int:
    return max(1, int(CODES_PER_SECOND * seconds))


def plan_tokens(vocabulary: Vocabulary, caption: str, lyrics: str, seconds: float) -> int:
    """How much of the planner's context a plan takes, at most."""
    return len(vocabulary.encode(prompt(caption, lyrics))) + _LONGEST_BLOCK + code_count(seconds)


def check_room(tokens: int, config: Mapping[str, Any], song: str, argument: str) -> None:
    context = config.get("max_position_embeddings", tokens)
    if tokens > context:
        raise SettingsError(
            f"The text and codes of {song} come to {tokens:,} tokens, and the planner's context holds {context:,}; "
            "shorten the lyrics or the song.",
            argument,
        )


@dataclass(frozen=True)
class BlockWriter:
    """Writes a think block into a context, field by field, as the official app's constrained decoding does."""

    decoder: Decoder
    vocabulary: Vocabulary
    context: KeyValueCache
    generator: torch.Generator

    def force(self, *pieces: str) -> None:
        """Each piece goes in as its longest tokens, which is not always how the tokenizer would split it."""
        self.decoder.read([self.context], [token for piece in pieces for token in self._longest_tokens(piece)])

    def _longest_tokens(self, text: str) -> Iterator[int]:
        while text:
            end = next((end for end in range(len(text), 1, -1) if len(self.vocabulary.encode(text[:end])) == 1), 1)
            yield from self.vocabulary.encode(text[:end])
            text = text[end:]

    def insert(self, value: object) -> None:
        self.decoder.read([self.context], self.vocabulary.encode(f" {value}\n"))

    def _spellings(self, field: str) -> dict[tuple[int, ...], str]:
        encode = self.vocabulary.encode
        spellings = {(*encode(f" {value}"), *encode("\n")): value for value in CHOICES[field]}
        if field != "keyscale":
            return spellings
        # The official app offers only the keys whose first token holds their note.
        with_note = {ids: value for ids, value in spellings.items() if self.vocabulary.decode(ids[:1]).strip()}
        return with_note or spellings

    def choose(self, field: str, drawing: Drawing) -> str:
        """One of the field's `CHOICES`, drawn token by token among those that can still be reached."""
        spellings = self._spellings(field)
        written: tuple[int, ...] = ()
        while written not in spellings:
            allowed = sorted({ids[len(written)] for ids in spellings if ids[: len(written)] == written})
            (logits,) = self.decoder.logits([self.context], allowed)
            written += (allowed[draw(logits, drawing, self.generator)],)
            self.decoder.read([self.context], written[-1:])
        return spellings[written]


def _completed(given: Metadata, writer: BlockWriter, drawing: Drawing) -> Metadata:
    """The official app tells the planner no language, and takes the likeliest."""
    values: dict[str, Any] = given.written()
    writer.force("<think>", "\n")
    for field in _FIELDS:
        writer.force(f"{field}:")
        if field in values:
            writer.insert(values[field])
        else:
            values[field] = writer.choose(field, replace(drawing, temperature=0) if field == "language" else drawing)
    return Metadata(
        bpm=int(values["bpm"]),
        duration=given.duration,
        keyscale=str(values["keyscale"]),
        language=values["language"],
        timesignature=str(values["timesignature"]),
    )


def code_logits(decoder: Decoder, vocabulary: Vocabulary, contexts: Sequence[KeyValueCache], guidance: float) -> Tensor:
    """Of the valid codes alone. A second context is the unconditional one."""
    conditional, *others = decoder.logits(contexts, slice(vocabulary.first_code, vocabulary.first_code + CODES))
    return guided(conditional, others[0], guidance) if others else conditional


def _codes(
    decoder: Decoder, vocabulary: Vocabulary, context: KeyValueCache, drawing: Drawing, generator: torch.Generator
) -> Iterator[int]:
    contexts = [context, decoder.start(vocabulary.encode(UNCONDITIONAL))] if drawing.guidance > 1 else [context]
    while True:
        code = draw(code_logits(decoder, vocabulary, contexts, drawing.guidance), drawing, generator)
        yield code
        decoder.read(contexts, vocabulary.code_ids([code]))


def write_plan(
    model: Any,
    vocabulary: Vocabulary,
    hardware: Hardware,
    caption: str,
    lyrics: str,
    metadata: Metadata,
    drawing: Drawing,
    on_code: Callable[[int, int], None] = lambda done, total: None,
    most_codes: int | None = None,
) -> Plan:
    """`metadata` needs a duration. `on_code` is called before each pass and at the end, and may raise."""
    given = metadata.short()
    total = code_count(given.duration or 0)
    total = min(total, most_codes or total)
    codes: list[int] = []
    decoder = Decoder(model, hardware, lambda: on_code(len(codes), total))
    generator = torch.Generator().manual_seed(drawing.seed)
    context = decoder.start(vocabulary.encode(prompt(caption, lyrics)))
    if not {"bpm", "keyscale", "timesignature"} <= given.written().keys():
        prompt_length = context.length
        given = _completed(given, BlockWriter(decoder, vocabulary, context, generator), drawing)
        context.length = prompt_length  # the block is read again as PyYAML words it
    decoder.read([context], vocabulary.encode(think(given) + BEFORE_CODES))
    for code in islice(_codes(decoder, vocabulary, context, drawing, generator), total):
        codes.append(code)
    on_code(total, total)
    return Plan(given, torch.tensor(codes))
