"""The length of a sample whose lyrics were given and whose length was not."""

import math
import re

from woodshed_schemas.messages import counted
from woodshed_schemas.protocol.requests import SampleRequest
from woodshed_schemas.settings import FAMILIES, SongSettings
from woodshed_schemas.userfiles.lyrics.rows import sung_rows

_SHORTEST = 30  # seconds, which is the length of a sample with no lyrics
_LONGEST = 600  # the most that the model makes
# A rule of thumb, by which forty lines of eight words take three and a half minutes.
_UNSUNG_SECONDS = 10  # before the first line and after the last
_LINE_SECONDS = 5
_WORD_SECONDS = 0.5  # for a line that is long, such as a verse that was pasted without its breaks
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\s\u3040-\u30ff\u3400-\u9fff]+")  # each kana or hanzi is one


def seconds_to_sing(lyrics: str) -> int:
    lines = (max(_LINE_SECONDS, _WORD_SECONDS * len(_WORD.findall(row))) for row in sung_rows(lyrics))
    return math.ceil(_UNSUNG_SECONDS + sum(lines))


def sings(family: str) -> bool:
    kind = FAMILIES[family]
    return issubclass(kind, SongSettings) and kind.plain_text == "lyrics"


def fitted_to_lyrics(request: SampleRequest) -> tuple[SampleRequest, list[str]]:
    """The request with a length, and what to say of that. Given noise, or a recording, has a length of its own."""
    lyrics = request.lyrics or ""
    if request.seconds or request.noise or request.audio or not sung_rows(lyrics) or not sings(request.family):
        return request, []
    needed = seconds_to_sing(lyrics)
    seconds = min(max(needed, _SHORTEST), _LONGEST)
    lines = counted(len(sung_rows(lyrics)), "line")
    if needed > seconds:
        remark = f"No length was given, so it is the longest, {seconds} s, which is short for {lines} of lyrics."
    else:
        remark = f"No length was given, so it is {seconds} s, to fit {lines} of lyrics."
    return request.model_copy(update={"seconds": seconds}), [remark]
