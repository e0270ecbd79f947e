"""What the planner reads and writes, worded exactly as the official app words it, and the tokens for that."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import yaml
from tokenizers import Tokenizer

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.planner import FIRST_CODE, TOKENIZER

CODES = 64_000  # the vocabulary has tokens for 1,535 more, which stand for no sound
CODES_PER_SECOND = 5
END = "<|im_end|>"
BEFORE_CODES = "\n\n"
PLANNING = "Generate audio semantic tokens based on the given conditions:"
_DESCRIBING = "Understand the given musical conditions and describe the audio semantics accordingly:"


def _opening(instruction: str) -> str:
    return f"<|im_start|>system\n# Instruction\n{instruction}\n\n{END}\n<|im_start|>user\n"


BEFORE_ANSWER = f"{END}\n<|im_start|>assistant\n"
DESCRIBE = _opening(_DESCRIBING)  # a song's codes follow, and then BEFORE_ANSWER
UNCONDITIONAL = f"{_opening(PLANNING)}NO USER INPUT{BEFORE_ANSWER}<think>\n\n</think>{BEFORE_CODES}"


def prompt(caption: str, lyrics: str) -> str:
    return f"{_opening(PLANNING)}# Caption\n{caption}\n\n# Lyric\n{lyrics}\n{BEFORE_ANSWER}"


@dataclass(frozen=True)
class Metadata:
    """What a think block says about a song, in the block's order."""

    bpm: float | None = None
    caption: str | None = None
    duration: float | None = None  # seconds
    keyscale: str | None = None
    language: str | None = None
    timesignature: str | None = None

    def short(self) -> "Metadata":
        """The four fields that the official app sends when it is given them all, and that ComfyUI always sends."""
        return replace(self, caption=None, language=None)

    def written(self) -> dict[str, int | str]:
        """The known fields, as the planner spells them."""
        values = asdict(self) | {
            "bpm": self.bpm and round(self.bpm),
            "duration": None if self.duration is None else int(self.duration),
            "timesignature": self.timesignature and self.timesignature.removesuffix("/4"),
        }
        known = {name: str(value) for name, value in values.items() if value not in (None, "", "N/A")}
        return {name: int(value) if value.isdecimal() else value for name, value in known.items()}


def think(metadata: Metadata) -> str:
    """PyYAML's wrapping and quoting are part of what the planner learned."""
    fields = metadata.written()
    block = yaml.dump(fields, allow_unicode=True, sort_keys=True).strip() if fields else ""
    return f"<think>\n{block}\n</think>"


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer
    first_code: int
    end: int

    @classmethod
    def read(cls, folder: Path) -> "Vocabulary":
        """Not through transformers, which takes half a minute or more over the codes' tokens."""
        path = folder / TOKENIZER
        try:
            tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
        except Exception as error:  # the library raises a bare Exception
            raise SettingsError(f"{path} is damaged or can't be read; download the planner again.", "model") from error
        tokenizer.no_padding()
        tokenizer.no_truncation()
        first_code = tokenizer.token_to_id(FIRST_CODE)
        last_code = tokenizer.token_to_id(f"<|audio_code_{CODES - 1}|>")
        end = tokenizer.token_to_id(END)
        if first_code is None or end is None or last_code != first_code + CODES - 1:
            raise SettingsError(f"{path} lacks the planner's audio codes; download the planner again.", "model")
        return cls(tokenizer, first_code, end)

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=False)

    def code_ids(self, codes: Iterable[int]) -> list[int]:
        return [self.first_code + int(code) for code in codes]
