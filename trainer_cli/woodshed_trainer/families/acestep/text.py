"""What the model is told, worded exactly as the official app words it at inference."""

import math
from typing import NamedTuple

from woodshed_schemas.items import Item

END = "<|endoftext|>"
INSTRUMENTAL = "[Instrumental]"
PROMPT_TOKENS, LYRICS_TOKENS = 256, 2048  # where each text is cut


class Text(NamedTuple):
    prompt: str
    lyrics: str


def prompt_text(
    caption: str,
    seconds: float,
    bpm: float | None = None,
    keyscale: str | None = None,
    timesignature: str | None = None,
) -> str:
    metas = {
        "bpm": bpm and round(bpm),
        "timesignature": timesignature,
        "keyscale": keyscale,
        "duration": f"{math.floor(seconds)} seconds",
    }
    lines = "".join(f"- {name}: {value or 'N/A'}\n" for name, value in metas.items())
    instruction = "Fill the audio semantic mask based on the given conditions:"
    return f"# Instruction\n{instruction}\n\n# Caption\n{caption}\n\n# Metas\n{lines}{END}\n"


def lyrics_text(lyrics: str, language: str | None = None) -> str:
    return f"# Languages\n{language or 'unknown'}\n\n# Lyric\n{lyrics}{END}"


def is_sung(item: Item) -> bool:
    return not item.instrumental and (item.lyrics or "").strip().lower() not in ("", INSTRUMENTAL.lower())


def song_text(item: Item, seconds: float, *, whole: bool) -> Text:
    """For `seconds` of a song. Nothing says which lines a window holds, so only the whole song has its lyrics."""
    if is_sung(item):
        lyrics = (item.lyrics or "") if whole else ""
    else:  # a song with no label may well be sung
        lyrics = INSTRUMENTAL if item.instrumental or (item.lyrics or "").strip() else ""
    prompt = prompt_text(item.prompt, seconds, item.bpm, item.keyscale, item.timesignature)
    return Text(prompt, lyrics_text(lyrics, item.language))
