"""The labels: the names that they go by, and their values in the form that the models know."""

import ast
import difflib
import json
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from .keys import parse_key, with_mode
from .text import Warn, plain

Labels = dict[str, Any]  # by the names of Item's fields, and the other keys of _NAMES

MAX_TEXT = 20_000  # characters
MAX_TIMED = 2**18  # characters of lyrics with their stamps. Their words alone are held to MAX_TEXT later.
INSTRUMENTAL = "[instrumental]"
SONG_LABELS = ("caption", "lyrics", "genre", "bpm", "keyscale", "timesignature", "language", "instrumental")
NAMING = ("file", "title", "folder")  # these say which songs a row is about, and the first that it gives counts

# Where one record has several of a label's names, the earliest here wins.
_NAMES = {
    "file": "audiopath file filepath filename audiofile path audio datei dateiname fichier archivo",
    "title": "title songtitle tracktitle songname trackname song name titel titre título",
    "folder": "folder",
    "use": "use",
    "guessed": "guessed",  # the labels in a row that a machine filled in
    "copied": "copied",  # marks of the values in a row that were copied from another source
    "caption": "caption captions prompt description",
    "text": "text",  # Hugging Face's column, which is the caption where there is no other
    "lyrics": "lyrics lyric formattedlyrics rawlyrics",
    "genre": "genre genres",
    "bpm": "bpm tempo",
    "keyscale": "keyscale key initialkey",
    "timesignature": "timesignature timesig signature meter metre",
    "language": "language lang vocallanguage",
    "instrumental": "instrumental isinstrumental",
    "trigger": "customtag trigger",
    "prompt_override": "promptoverride",
}
_LABELS = {name: (label, rank) for label, names in _NAMES.items() for rank, name in enumerate(names.split())}
# The others are too close to everyday words, such as "user", for a near miss to be a slip.
_SUGGESTED = [label for label in _NAMES if label not in ("title", "folder", "use", "guessed", "copied", "text")]
# Fields that are no label by themselves, and the labels beside which they are read.
_COMPANIONS = {"scale": {"keyscale"}, "mode": {"keyscale"}, "tags": {"caption", "lyrics"}}
_SECTION_TAG = re.compile(
    r"^ *\[(?:(?!trigger\])[^\[\]\n]+\] *$|verse|chorus|pre-?chorus|bridge|hook)", re.IGNORECASE | re.MULTILINE
)
_YES = ("true", "yes", "y", "t", "1", "✓", "on", "wahr", "ja", "vrai", "oui")
_NO = ("false", "no", "n", "f", "0", "off", "falsch", "nein", "faux", "non")
_USES = {
    **dict.fromkeys((*_YES, "train", "keep"), "yes"),
    **dict.fromkeys((*_NO, "skip", "exclude", "leaveout"), "no"),
    **dict.fromkeys(("heldout", "holdout", "validation", "test"), "held out"),
}
_NOTHING = {"n/a", "#n/a", "na", "none", "null", "nan", "unknown", "und", "xxx", "zxx", "-", "–", "—", "?"}
_LANGUAGES = {
    name: line.split()[0]
    for line in (
        "ar ara arabic", "bn ben bengali", "cs ces cze czech", "da dan danish", "de deu ger german deutsch",
        "el ell gre greek", "en eng english", "es spa spanish español", "fa fas per persian", "fi fin finnish",
        "fr fra fre french français", "he heb hebrew", "hi hin hindi", "hu hun hungarian", "id ind indonesian",
        "it ita italian italiano", "ja jp jpn japanese 日本語", "ko kor korean 한국어", "la lat latin",
        "nl nld dut dutch", "no nor norwegian", "pl pol polish", "pt por portuguese português", "ro ron rum romanian",
        "ru rus russian русский", "sv swe swedish", "th tha thai", "tr tur turkish", "uk ukr ukrainian",
        "vi vie vietnamese", "yue cantonese", "zh zho chi chinese mandarin 中文",
    )
    for name in line.split()
}  # fmt: skip


@lru_cache(1024)
def _bare(name: str) -> str:
    return re.sub(r"\([^()]*\)|[\W_]", "", unicodedata.normalize("NFKC", name[:200]).casefold())


def label_named(name: str) -> str | None:
    """The label that a column or field stands for, whatever its case and spacing."""
    return _LABELS.get(_bare(name), (None,))[0]


def is_read(name: str, beside: set[str]) -> bool:
    """Whether a column of this name counts in a table that has these labels."""
    return bool(label_named(name) or _COMPANIONS.get(_bare(name), set()) & beside)


def is_lyric_sheet(text: str) -> bool:
    """Whether it has several rows and section tags, as no description does."""
    rows = text[:MAX_TEXT].strip().replace("\r", "\n").replace("\\n", "\n")
    return rows.casefold() == INSTRUMENTAL or ("\n" in rows and bool(_SECTION_TAG.search(rows)))


def _as_meant(fields: Iterable[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Some fields mean what they do only beside others.

    Song generators keep the lyrics under `prompt` and the style under `tags`. Analysers give a key's mode apart.
    """
    fields = list(fields)
    given = {_bare(name): value for name, value in fields if value not in (None, "")}
    mode = str(given.get("scale", given.get("mode", ""))).strip()
    meant = []
    for name, value in fields:
        if _bare(name) == "prompt" and isinstance(value, str) and is_lyric_sheet(value):
            meant.append(("raw lyrics", value))
        elif label_named(name) == "keyscale" and isinstance(value, str) and mode.casefold() not in ("", *_NOTHING):
            meant.append((name, with_mode(value, mode)))
        else:
            meant.append((name, value))
    is_generated = any(_bare(name) == "prompt" or label_named(name) == "lyrics" for name, _ in fields)
    has_caption = any(label_named(name) == "caption" and value for name, value in meant)
    if is_generated and "tags" in given and not has_caption:
        meant.append(("caption", given["tags"]))
    return meant


@lru_cache(1024)
def _meant(name: str) -> str | None:
    return next(iter(difflib.get_close_matches(_bare(name), _SUGGESTED, 1, 0.8)), None)


def read_labels(fields: Iterable[tuple[str, Any]], warn: Warn) -> Labels:
    """The labels among a record's fields. A blank counts as absent; a value that makes no sense draws a warning."""
    labels: Labels = {}
    given_by: dict[str, str] = {}
    for name, value in sorted(_as_meant(fields), key=lambda field: _LABELS.get(_bare(field[0]), ("", 0))[1]):
        label = label_named(name)
        if label is None:
            if _meant(name):
                warn(f"{name[:40]!r} is not a label and is not used; did you mean {_meant(name)}?")
            continue
        try:
            parsed = parse_label(label, value)
        except ValueError as error:
            warn(f"the {label} {str(value)[:40]!r} is not used: {error}")
            continue
        if parsed is None:
            continue
        if label not in labels:
            labels[label] = parsed
            given_by[label] = _bare(name)
        elif given_by[label] == _bare(name) and labels[label] != parsed:
            warn(f"it gives {name[:40]!r} twice, and the first is used; remove one")
    return labels


def parse_label(label: str, value: Any) -> Any:
    """None for a blank. Raises a ValueError that gives the remedy."""
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        value = ("\n" if label == "lyrics" else ", ").join(value)
    if value is None or (isinstance(value, str) and not value.strip()):
        return None
    if not isinstance(value, str | int | float):
        raise ValueError("write it as plain text")
    text = str(value).rstrip("\0")  # as fixed-width exports pad it
    limit = MAX_TIMED if label == "lyrics" and re.search(r"\d[:.]\d\d|\d\t\d", text[:MAX_TEXT]) else MAX_TEXT
    if len(text) > limit:
        raise ValueError(f"it is over the limit of {limit:,} characters; shorten it")
    if _PARSERS[label] is plain:
        return plain(text)
    text = " ".join(unicodedata.normalize("NFKC", plain(text)).split()).removesuffix(".")
    return None if text.casefold() in _NOTHING else _PARSERS[label](text)


def listed_genres(cell: str) -> str:
    """A list that pandas or NumPy printed into a cell, as its entries with commas between. Other text stays."""
    text = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
    if re.fullmatch(rf"\[(?:[\s,]*+{text})*+[\s,]*\]", cell.strip()):
        with suppress(SyntaxError, ValueError):
            parts = [json.loads(one) if one[0] == '"' else ast.literal_eval(one) for one in re.findall(text, cell)]
            return plain(", ".join(part.strip() for part in parts if part.strip()))
    return cell


def _bpm(text: str) -> float | None:
    match = re.fullmatch(r"(?:bpm:? ?|[~≈+'])?(\d*[.,]?\d*(?:e\+?\d\d?)?)(?: ?bpm)?", text, re.IGNORECASE)
    number = float(match[1].replace(",", ".")) if match and re.match(r"[.,]?\d", match[1]) else -1
    if number and not 10 <= number <= 999:
        raise ValueError("write one number from 10 to 999")
    return number or None  # taggers write 0 for "not analysed"


def _timesignature(text: str) -> str:
    """Beats in a bar, so 6/8 is 6."""
    if text.casefold() in ("c", "common", "common time"):
        return "4"
    match = re.fullmatch(r"'?([1-9]\d?)(?:[.,]0+| ?[/⁄:] ?(?:1|2|4|8|16|32))?", text)
    if not match:
        raise ValueError("write the beats in a bar, such as 3, since a spreadsheet turns 3/4 into a date")
    return str(int(match[1]))


def _language(text: str) -> str:
    code = re.sub(r"^(\w{2,3})[-_]\w+$", r"\1", text.casefold())
    if code not in _LANGUAGES and not re.fullmatch("[a-z]{2,3}", code):
        raise ValueError("write a language code, such as en")
    return _LANGUAGES.get(code, code)


def parse_truth(text: str) -> bool:
    word = re.sub(r"[.,]0+$", "", text.casefold())
    if word in (*_YES, "x", "instrumental"):
        return True
    if word in (*_NO, "vocal", "vocals"):
        return False
    raise ValueError("write true or false")


def _use(text: str) -> str:
    """An x is not taken, as it may be a tick or a cross."""
    word = re.sub(r"[.,]0+$|[ _-]", "", text.casefold())
    if word not in _USES:
        raise ValueError("write yes, no or held out")
    return _USES[word]


def parse_guessed(text: str) -> frozenset[str]:
    return frozenset(label for name in re.split("[,;]", text) if (label := label_named(name)))


def copy_mark(label: str, value: object) -> str:
    """Stands for a label's value as it is read, so that a spreadsheet's respelling of a cell is no edit."""
    spelled = " ".join(str(value).split())
    return f"{label}:{zlib.crc32(spelled.encode('utf-8', 'replace')):08x}"


def _prompt_override(text: str) -> str:
    if text.casefold() not in ("caption", "genre"):
        raise ValueError("write caption or genre")
    return text.casefold()


_PARSERS: dict[str, Callable[[str], Any]] = {
    "file": plain,
    "title": plain,
    "folder": plain,
    "use": _use,
    "guessed": parse_guessed,
    "copied": lambda text: frozenset(text.split()),
    "caption": plain,
    "text": plain,
    "lyrics": plain,
    "genre": plain,
    "bpm": _bpm,
    "keyscale": parse_key,
    "timesignature": _timesignature,
    "language": _language,
    "instrumental": parse_truth,
    "trigger": plain,
    "prompt_override": _prompt_override,
}
