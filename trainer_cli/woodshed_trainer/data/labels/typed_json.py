"""JSON as people type it.

Libraries that repair JSON guess where a string ends, and can shorten one. Here a string ends at its closing
quote, only what lies between strings is mended, and whatever that does not cure is an error.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from woodshed_schemas.userfiles.labels.text import Unreadable, Warn

MAX_TOKENS = 2_000_000  # the official app's dataset takes about 60 a song

_TOKEN = re.compile(
    r"""(?P<skip> (?: [\s,]++ | //[^\n]*+ | \#[^\n]*+ | /\*.*?(?:\*/|\Z) | ```\w* )++ )
      | (?P<string> "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+' | [“„](?:[^“”\\]|\\.)*+[”“] )
        (?![\w\#/`.+-])  # Any of these shows that the quote stood inside the text, unescaped.
      | (?P<word> [\w.+-]++ )
      | .""",
    re.VERBOSE | re.DOTALL,
)
_WORDS = {"True": "true", "False": "false", "None": "null"}


def parse_json(text: str, warn: Warn, first_line: int = 1) -> Any:
    if not text.strip():
        raise Unreadable("it is empty; fill it in or remove it")
    _refuse_too_many_tokens(text)
    repeated: list[str] = []

    def fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        repeated.extend(name for name, value in pairs if found[name] is not value and found[name] != value)
        return found

    try:
        try:
            value = json.loads(text, object_pairs_hook=fields)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno + first_line - 1}, column {error.colno}"
            try:
                value = json.loads(_mended(text), object_pairs_hook=fields, strict=False)
            except json.JSONDecodeError:
                raise Unreadable(f"it is not valid JSON at {place}; check the quotes and brackets there") from None
            warn(f"it is not strict JSON at {place}, and was read with its punctuation mended and its text as it is")
    except (RecursionError, ValueError):
        raise Unreadable("it is nested too deeply or holds an enormous number; simplify it") from None
    if repeated:
        warn(f"it gives {repeated[0][:40]!r} twice, and the last is used; remove one")
    return value


def _refuse_too_many_tokens(text: str) -> None:
    """Counted before parsing, since a value of two characters takes a hundred bytes of memory."""
    with suppress(json.JSONDecodeError):  # parsing stops there too
        if len(text) > MAX_TOKENS and next(islice(_tokens(text), MAX_TOKENS, None), None):
            raise Unreadable(f"it is over the limit of {MAX_TOKENS:,} values and brackets; shorten or split it")


def _tokens(text: str) -> Iterator[re.Match[str]]:
    for match in _TOKEN.finditer(text):
        if match[0] in ('"', "'", "“", "„"):
            raise json.JSONDecodeError("a string is never closed", text, match.start())
        if match.lastgroup != "skip":
            yield match


def _mended(text: str) -> str:
    """The same tokens, with a comma wherever one value follows another and nowhere else."""
    tokens: list[str] = []
    for match in _tokens(text):
        token = match[0]
        if match["string"]:
            token = _double_quoted(token)
        elif token == ":" and tokens and tokens[-1].isidentifier():
            tokens[-1] = f'"{tokens[-1]}"'
        if tokens and tokens[-1] not in ("{", "[", ":") and token not in ("}", "]", ":"):
            tokens.append(",")
        tokens.append(_WORDS.get(token, token))
    return "".join(tokens)


def _double_quoted(token: str) -> str:
    """A backslash that begins no escape, as in AC\\DC, is kept. So are all in a Windows path typed with single ones."""
    body = token[1:-1]
    if re.match(r"[A-Za-z]:\\[^\\]", body):
        try:
            json.loads(f'"{body}"', strict=False)
        except ValueError:
            return json.dumps(body)
    escaped = {'"': '\\"', "\\'": "'", "\\": "\\\\"}
    pattern = r"""\\(?:["'\\/bfnrt]|u[0-9a-fA-F]{4})|["\\]"""
    return '"' + re.sub(pattern, lambda match: escaped.get(match[0], match[0]), body) + '"'
