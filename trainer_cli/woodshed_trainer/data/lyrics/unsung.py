"""Rows among lyrics that nobody sings: credits, translations, singers' marks and the notice that there are no words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from woodshed_schemas.protocol.items import marks_instrumental
from woodshed_schemas.userfiles.lyrics.rows import Cue, is_sung

NOTES = "♩♪♫♬🎵🎶"
_NOTICE = re.compile(r"[纯純]音[乐樂]|^this (?:song|track) is (?:an )?instrumental\W*$", re.IGNORECASE)
_SINGER = re.compile(r"^(?:(?:[vV]\d{1,4}|[MFD男女合]) ?[:：]|>>)\s*")

_ROLE_AND_NAME = re.compile(r"[(（]?([^:：]{1,40}?)\s*(?:[:：]|(?<= by) )\s*\S", re.IGNORECASE)
_CREDIT = re.compile(
    r"[词詞]|作曲|[编編谱譜]曲|^曲|[制製]作|[监監][制製]|混音|[缩縮]混|母[带帶]|[录錄]音|和[声聲]|出品|[发發]行|演唱|原唱"
    r"|\b(?:lyrics?|lyricists?|compos(?:ers?|ition)|arrange(?:rs?|ment)|producers?|mix(?:ers?|ing)|mastering|engineers?"
    r"|(?:song)?writers?|publishers?)\b",
    re.IGNORECASE,
)
_PARTICIPLE = re.compile(r"\b(?:written|composed|arranged|produced|mixed|mastered|recorded|performed)\b", re.IGNORECASE)
# A sung line may begin with one of these, so they are credits only beside another.
_MAYBE_CREDIT = re.compile(
    r"\b(?:music|words|mix|vocals?|guitars?|bass|drums|piano|keyboards?|strings|artist|album|title|op|sp)\b"
    r"|吉他|[贝貝]斯|鼓|[钢鋼]琴|[键鍵][盘盤]|弦[乐樂]|[统統][筹籌]|企[划劃]|歌手",
    re.IGNORECASE,
)
_NAME = re.compile(r"(?:[^\W\d_][\w.'’-]*[ ,&/]*+){1,6}")


def is_notice(row: str) -> bool:
    """Whether it says that there is nothing to sing."""
    return marks_instrumental(row.strip(f" {NOTES}")) or bool(_NOTICE.search(row))


def without_singer(row: str) -> str:
    return _SINGER.sub("", row)


def credit_rows(rows: Sequence[str]) -> set[int]:
    """The places of the credits that open or close these rows."""
    places = [place for place, row in enumerate(rows) if is_sung(row)]
    sung = [rows[place].strip() for place in places]
    opening = _count_credits(sung)
    if sung and not opening and " - " in sung[0] and _count_credits(sung[1:]):  # "Title - Artist" heads them
        opening = 1 + _count_credits(sung[1:])
    return {*places[:opening], *places[len(places) - _count_credits(sung[::-1]) :]}


def _count_credits(rows: Sequence[str]) -> int:
    """Up to the last known role among the leading rows of that form, so that unknown roles between them count too."""
    known = []
    is_sure = False
    for count, row in enumerate(rows, 1):
        credit = _ROLE_AND_NAME.match(row)
        if not credit:
            break
        role = credit[1]
        name = row[credit.end() - 1 :]
        has_colon = bool(re.search("[:：]", credit[0]))
        is_name = bool(_NAME.fullmatch(name[:60])) and name.istitle()
        if not (has_colon or is_name):  # as in "written by the wind"
            break
        if len(role.split()) > 4:
            break
        if _CREDIT.search(role) or _PARTICIPLE.search(role):
            is_sure = True
            known.append(count)
        elif _MAYBE_CREDIT.search(role):
            is_sure |= is_name or bool(known)
            known.append(count)
    return known[-1] if is_sure else 0


def translated_cues(cues: Sequence[Cue]) -> set[int]:
    """The places of the rows that share a line's time, where most lines have one, or two with a romanisation."""
    sung = {place: cue.start for place, cue in enumerate(cues) if is_sung(cue.text)}
    counts = Counter(sung.values())
    shared = sum(count in (2, 3) for count in counts.values())
    if 2 * shared <= len(counts) or list(counts) == [0]:  # untimed lyrics may be saved with every stamp at zero
        return set()
    first = {start: place for place, start in reversed(sung.items())}
    return sung.keys() - first.values()


def script(row: str) -> str:
    """Unicode's word for the writing that most of its letters are in."""
    names = Counter(unicodedata.name(letter, "?").split()[0] for letter in row if letter.isalpha())
    name = max(names, key=names.__getitem__, default="")
    return "CJK" if name in ("HIRAGANA", "KATAKANA") else name
