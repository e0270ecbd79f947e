"""What a screen is given, and what it may answer."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlencode

from woodshed_schemas.errors import SettingsError

_T = TypeVar("_T")
_KEEP_BYTES = "surrogateescape"  # so that a file whose name isn't Unicode can still be named


class Values:
    """The fields of a request's address and of its form."""

    def __init__(self, query: bytes, form: bytes = b"", *, live: bool = False) -> None:
        text = (query + b"&" + form).decode("utf-8", _KEEP_BYTES)
        self._pairs = parse_qsl(text, keep_blank_values=True, errors=_KEEP_BYTES)
        self._last = dict(self._pairs)
        self.live = live  # whether an open page is being kept up to date, rather than asked for
        for name, value in self._last.items():
            if "\0" in value:
                raise SettingsError("That text holds a NUL character; remove it.", name)

    def __contains__(self, name: str) -> bool:
        return name in self._last

    def __getitem__(self, name: str) -> str:
        """Empty if it is absent."""
        return self._last.get(name, "").replace("\r\n", "\n")

    def every(self, name: str) -> list[str]:
        return [value for other, value in self._pairs if other == name]

    def count(self, name: str) -> int | None:
        text = without_thousands(self[name].strip())
        return int(text) if text.isdecimal() and len(text) < 19 else None

    def file_names(self, name: str) -> list[str]:
        """Of fields that were written with `as_field`."""
        return [unquote(value, errors=_KEEP_BYTES) for value in self.every(name)]


def without_thousands(text: str) -> str:
    """A whole number may be typed as the pages print it, as in 1,000."""
    return re.sub(r"\D", "", text) if re.fullmatch(r"[1-9]\d{0,2}([,\s]\d{3})+", text) else text


def with_point(text: str) -> str:
    """Much of the world writes 0.6 as 0,6. What may be thousands instead is left as it is."""
    is_decimal = re.fullmatch(r"-?\d+,\d+([eE]-?\d+)?", text) and without_thousands(text) == text
    return text.replace(",", ".") if is_decimal else text


def pasted_path(text: str) -> str:
    """Without the outer spaces, the quotes and the backslashes that Explorer and terminals add."""
    bare = text.strip()
    quoted = re.fullmatch(r"""(["'])(.*)\1""", bare)
    if quoted:
        return quoted[2]
    return bare if os.name == "nt" else re.sub(r"\\(\W)", r"\1", bare)


def as_field(file_name: str) -> str:
    """A file's name as a form can carry it back unchanged, whatever it holds."""
    return quote(file_name, errors=_KEEP_BYTES)


def link(route: str, /, **fields: object) -> str:
    given = {name: str(value) for name, value in fields.items() if value not in (None, "")}
    return f"{route}?{urlencode(given, errors=_KEEP_BYTES)}" if given else route


class Page:
    def __init__(self, template: str, /, **context: Any) -> None:
        self.template = template
        self.context = context


@dataclass(frozen=True)
class Go:
    """A form's answer: the page to open next. A form that answers None leaves its page open."""

    address: str


@dataclass(frozen=True)
class Saved:
    """The answer to an edit: the latest change, from which the form's next edit is made."""

    seen: int


class Paged(Generic[_T]):
    """One page of a long list."""

    def __init__(self, things: Sequence[_T], number: int | None, size: int) -> None:
        self.total = len(things)
        self.last = max(1, -(-len(things) // size))
        self.number = min(number or 1, self.last)
        self.start = (self.number - 1) * size
        self.shown = things[self.start : self.start + size]
