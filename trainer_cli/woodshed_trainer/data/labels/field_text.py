"""A text file of `name: value` rows, as other trainers and song downloaders write it beside a song."""

import re
from contextlib import suppress

from woodshed_schemas.userfiles.labels.text import Warn
from woodshed_schemas.userfiles.labels.values import SONG_LABELS, label_named, parse_label

from ..lyrics.unsung import credit_rows
from .tagged import is_tagged, tagged_fields

Fields = list[tuple[str, str]]

_FIELD = re.compile(r"([^\W\d][\w ()/-]{0,30}?) *[:：] *(.*)")
# No line of a song has one of these names and also a value that suits it.
_TELLING = ("caption", "bpm", "keyscale", "timesignature", "instrumental", "use")
_OTHER_THINGS = re.compile(r"artist|album|tags|style|mood|scale|mode|model|seed|duration|date|year|url|id", re.I)


def fields_in(text: str, rest_label: str, warn: Warn) -> Fields | None:
    """The fields of a text that has them, in tags or in rows. Text that follows such rows is a `rest_label`."""
    if is_tagged(text):
        return tagged_fields(text, warn)
    rows = text.split("\n")
    found = {place: field for place, row in enumerate(rows) if (field := _FIELD.fullmatch(row))}
    written = [place for place, row in enumerate(rows) if row.strip() and not row.startswith("#")]
    if not written or written[0] not in found:
        return None
    lyrics_at = next((place for place, field in found.items() if label_named(field[1]) == "lyrics"), None)
    if lyrics_at is not None:
        if found[lyrics_at][2] and _is_credit(rows, lyrics_at):
            return None
        lyrics = "\n".join([found[lyrics_at][2], *rows[lyrics_at + 1 :]])
        return [*_fields(rows[:lyrics_at], warn), ("lyrics", lyrics.strip())]
    # The fields end where plain rows begin, unless a label follows those. The lyrics' own colons then stay lyrics.
    end = next((place for place in written if place not in found and not rows[place][0].isspace()), len(rows))
    if not _are_labels([(field[1], field[2]) for place, field in found.items() if place < end]):
        return None
    last = max(place for place, field in found.items() if _is_telling(*field.groups()) or _opens(field, place, end))
    if not any(place > last and place not in found and not rows[place][0].isspace() for place in written):
        return _fields(rows, warn)
    if found[last][1].lower() == "prompt":  # which may be lyrics of many rows
        return _fields(rows, warn)
    fields = _fields(rows[: last + 1], warn)
    has_caption = any(label_named(name) == "caption" for name, _ in fields)
    return [*fields, ("lyrics" if has_caption else rest_label, "\n".join(rows[last + 1 :]).strip())]


def _is_credit(rows: list[str], place: int) -> bool:
    """`Lyrics: Ana` names their writer where it stands among credits, or ends a text that has no other label."""
    fields = (_FIELD.fullmatch(row) for row in rows[:place])
    if any(field and label_named(field[1]) in SONG_LABELS for field in fields):
        return False
    credits = credit_rows(rows)
    return place in credits and (len(credits) > 1 or place == len(rows) - 1 > 0)


def _opens(field: re.Match[str], place: int, end: int) -> bool:
    return place < end and _is_known(field[1])


def _is_known(name: str) -> bool:
    return bool(label_named(name) or _OTHER_THINGS.fullmatch(name))


def _is_telling(name: str, value: str) -> bool:
    label = label_named(name)
    if label == "caption":
        return name.lower() == label  # a line may begin with its other names
    with suppress(ValueError):
        return label in _TELLING and parse_label(str(label), value) is not None
    return False


def _are_labels(fields: Fields) -> bool:
    if any(_is_telling(name, value) for name, value in fields):
        return True
    known = [name for name, value in fields if _is_known(name) and not (value and label_named(name) in _TELLING[1:])]
    return 2 * len(known) > len(fields)


def _fields(rows: list[str], warn: Warn) -> Fields:
    """A caption may run on over several rows."""
    found: list[tuple[str, list[str]]] = []
    for number, row in enumerate(rows, 1):
        field = _FIELD.fullmatch(row)
        runs_on = bool(found) and label_named(found[-1][0]) == "caption"
        is_in_prompt = runs_on and len(found[-1][1]) > 1 and found[-1][0].lower() == "prompt"
        if row.startswith("#"):
            continue
        if field and (_is_known(field[1]) or not is_in_prompt):
            found.append((field[1], [field[2]]))
        elif runs_on:
            found[-1][1].append(row.strip())
        elif any(map(str.isalnum, row)):
            warn(f"line {number} is not used, as it has no name; begin it like `caption:`, or put it after `lyrics:`")
    return [(name, "\n".join(values).strip()) for name, values in found]
