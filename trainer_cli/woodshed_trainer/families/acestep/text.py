"""What the model is told, worded exactly as the official app words it at inference."""

import math
from typing import NamedTuple

from woodshed_schemas.protocol.items import Item

from ...data.lyrics.review import is_unlabelled
from .planner.text import PLANNING

_FILLING = "Fill the audio semantic mask based on the given conditions:"
_REPAINTING = "Repaint the mask area based on the given conditions:"
END = "<|endoftext|>"
INSTRUMENTAL = "[Instrumental]"
# Where each text is cut.
PROMPT_TOKENS = 256
LYRICS_TOKENS = 2048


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
    return f"# Instruction\n{_FILLING}\n\n# Caption\n{caption}\n\n# Metas\n{lines}{END}\n"


def lyrics_text(lyrics: str, language: str | None = None) -> str:
    return f"# Languages\n{language or 'unknown'}\n\n# Lyric\n{lyrics}{END}"


def words_of(text: Text) -> str:
    """The lyrics as `lyrics_text` was given them."""
    return text.lyrics.partition("# Lyric\n")[2].removesuffix(END)


def as_planned(text: Text) -> Text:
    """With the instruction that goes with hints."""
    return text._replace(prompt=text.prompt.replace(_FILLING, PLANNING, 1))


def as_repainted(text: Text) -> Text:
    return text._replace(prompt=text.prompt.replace(_FILLING, _REPAINTING, 1))


def opening(lyrics: str, share: float) -> str:
    """The first `share` of the sung lines, four at least, with their section tags."""
    lines = lyrics.splitlines()
    sung = [index for index, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("[")]
    count = max(4, math.ceil(share * len(sung)))
    return lyrics if count >= len(sung) else "\n".join(lines[: sung[count - 1] + 1])


def song_lyrics(item: Item, *, whole: bool, empty: bool) -> str:
    """The model never met an empty lyric. So a window keeps all the lyrics, as it does in the official trainer."""
    if empty and (is_unlabelled(item) or (item.sung and not whole)):
        return ""
    return item.lyrics if item.sung and item.lyrics else INSTRUMENTAL


def song_text(item: Item, seconds: float, lyrics: str) -> Text:
    prompt = prompt_text(item.prompt, seconds, item.bpm, item.keyscale, item.timesignature)
    return Text(prompt, lyrics_text(lyrics, item.language))
