"""A file's bytes as text, whichever program and system saved it."""

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path

from .decoding import decoded

Warn = Callable[[str], None]

_NOT_TEXT = "it is not plain text; save it as plain text in UTF-8"
_STRAY_ZEROS = 3  # with more, it is some other kind of file


class Unreadable(Exception):
    """Says what is wrong with a label file, and how to mend it."""


def read_text(path: Path, limit: int, warn: Warn) -> str:
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            raise Unreadable("it is a broken link or no ordinary file; replace it")
        if path.stat().st_size > limit:
            raise Unreadable(f"it is over the limit of {limit // 2**20} MiB; shorten or split it")
        data = path.read_bytes()
        text, encoding = decoded(data)
    except OSError as error:
        raise Unreadable(f"it can't be opened ({error.strerror}); check its permissions") from None
    except UnicodeDecodeError as error:
        raise Unreadable(f"it is damaged {error.encoding.upper()}; save it again as UTF-8") from None
    except ValueError:
        raise _not_text(data) from None
    text = text.replace("\ufeff", "").rstrip("\0\x1a")
    if "\0" in text or text.startswith("{\\rtf"):
        raise _not_text(data)
    if not (text.isascii() or encoding.startswith("utf")):
        example = next((word for word in text.split() if not word.isascii()), "")[:30]
        warn(f"it is not UTF-8 and was read as {encoding}, giving {example!r}; if that is wrong, save it as UTF-8")
    return plain(text)


def _not_text(data: bytes) -> Unreadable:
    """A stray zero byte shows in no editor, so its line is given."""
    if 0 < data.count(0) <= _STRAY_ZEROS:
        line = data.count(b"\n", 0, data.index(0)) + 1
        return Unreadable(f"it is not plain text, as line {line} holds a zero byte (NUL); type that line again")
    return Unreadable(_NOT_TEXT)


def plain(text: str) -> str:
    """The same words, with one kind of line end and one spelling of each accented letter."""
    text = re.sub("\r\r?\n|\r", "\n", re.sub("[\ud800-\udfff\0]", "\ufffd", text))
    return unicodedata.normalize("NFC", text)


def tidy(text: str) -> str:
    """Also without outer spaces, and with ordinary ones for the no-break spaces of text copied from a web page.

    The colour codes of text that was saved from a terminal go too.
    """
    text = re.sub(r"\x1b\[[\d;]*m", "", text)
    return re.sub("[\xa0\u202f]", " ", plain(text)).strip()
