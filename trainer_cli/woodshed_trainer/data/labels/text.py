"""A file's bytes as text, whichever program and system saved it."""

import codecs
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

Warn = Callable[[str], None]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark begins it
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LATIN = ("cp1252", "mac_roman", "cp1250", "cp850")
_OTHERS = ["cp932", "gb18030", "cp950", "cp949", "euc_jp", "cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"]
_SAMPLE = 20_000  # bytes that a guess is made from
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
# What Latin text seldom holds, and a wrong code page soon makes.
_ODD = re.compile(
    r"[\x80-\x9fƒˆ˜†‡‰¤¦¨¬¯¸\u02c7\u02d8-\u02dd\u2200-\u25ff]"
    r"|[a-z][À-ÖØ-ÞŠŒŽŸ‚„¡¿]"
    r"|[A-Za-z][‹›¢£¥§©ª±³µ¶¹º¼½¾÷«»][a-z]"
    r"|\b[ÀÈÌÒÙŽŠ][a-z]*[ÓÕ](?![a-z])"
    r"|[À-ɏ]{4}"
)


class Unreadable(Exception):
    """Says what is wrong with a label file, and how to mend it."""


def read_text(path: Path, limit: int, warn: Warn) -> str:
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            raise Unreadable("it is a broken link or no ordinary file; replace it")
        if path.stat().st_size > limit:
            raise Unreadable(f"it is over the limit of {limit // 2**20} MiB; shorten or split it")
        data = path.read_bytes()
    except OSError as error:
        raise Unreadable(f"it can't be opened ({error.strerror}); check its permissions") from None
    text = _decode(data, warn).replace("\ufeff", "").rstrip("\0\x1a")
    if "\0" in text or text.startswith("{\\rtf"):
        raise Unreadable("it is not plain text; save it as plain text in UTF-8")
    return plain(text)


def plain(text: str) -> str:
    """The same words, with one kind of line end and one spelling of each accented letter."""
    text = re.sub("\r\r?\n|\r", "\n", re.sub("[\ud800-\udfff\0]", "\ufffd", text))
    return unicodedata.normalize("NFC", text)


def _decode(data: bytes, warn: Warn) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None) or _unmarked_unicode(data)
    with suppress(UnicodeDecodeError):
        return data.decode(encoding)
    if encoding != "utf-8":
        raise Unreadable(f"it is damaged {encoding.upper()}; save it again in UTF-8")
    mixed = data.decode("utf-8", "surrogateescape")
    strays = len(_STRAY_BYTE.findall(mixed))
    if len(mixed) - len(mixed.encode("ascii", "ignore")) >= 2 * strays:  # something was pasted or appended
        guess = "a mix of UTF-8 and cp1252"
        text = _STRAY_BYTE.sub(lambda byte: bytes([ord(byte[0]) & 0xFF]).decode("cp1252", "replace"), mixed)
    else:
        guess = _guess(b"\n".join(line for line in data.splitlines() if not line.isascii())[:_SAMPLE])
        text = data.decode(guess, "replace")
    if "\0" not in text:
        example = next((word for word in text.split() if not word.isascii()), "")[:30]
        warn(f"it is not UTF-8 and was read as {guess}, which gives {example!r}; if that is wrong, save it as UTF-8")
    return text


def _unmarked_unicode(data: bytes) -> str:
    """Spaces, line ends and Latin letters put zero bytes on one side of UTF-16's pairs."""
    even, odd = data[:_SAMPLE:2].count(0), data[1:_SAMPLE:2].count(0)
    if len(data) % 2 or max(even, odd) <= 4 * min(even, odd):
        return "utf-8"
    return "utf-16-le" if odd > even else "utf-16-be"


def _guess(sample: bytes) -> str:
    """A caption is too short for statistics to tell Latin code pages apart, so those are tried in order of use."""
    for name in _LATIN:
        with suppress(UnicodeDecodeError):
            if not _ODD.search(sample.decode(name)) and not re.search(rb"[\x80-\xff]{5}", sample):
                return name
        with suppress(UnicodeDecodeError):
            if re.search("[\u3041-\u30ff]{2}", sample.decode("cp932")):
                return "cp932"
    from charset_normalizer import from_bytes

    best = from_bytes(sample, cp_isolation=_OTHERS).best() if re.search(rb"[\x80-\xff]{3}", sample) else None
    return best.encoding if best else _LATIN[0]
