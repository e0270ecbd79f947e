"""Splits the trainer's stdout into events and everything else, in bounded memory."""

import json
import math
import re
from collections.abc import Iterator

from woodshed_schemas.runs.recorder import Fields

LONGEST_EVENT = 256 * 1024
_LINE_END = re.compile(rb"[\r\n]")
_TRIES = 16  # at finding an event in one damaged line; more would let such a line cost quadratic time


def _finite(text: str) -> float | None:
    number = float(text)
    return number if math.isfinite(number) else None


_DECODER = json.JSONDecoder(parse_constant=_finite, parse_float=_finite, strict=False)


def _decode(text: str) -> tuple[Fields, str] | None:
    """The event at the start of `text`, and what follows it."""
    try:
        fields, end = _DECODER.raw_decode(text)
    except (ValueError, RecursionError):
        return None
    return (fields, text[end:]) if isinstance(fields, dict) and isinstance(fields.get("event"), str) else None


def _leading_fields(text: str) -> Fields | None:
    """The leading fields of an event too long to hold."""
    head = text[:4096]
    cuts = [head[: comma.start()] + "}" for comma in re.finditer(",", head)]
    return next((found[0] for cut in (head + '"}', *reversed(cuts)) if (found := _decode(cut))), None)


class Splitter:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._held = b""

    def feed(self, chunk: bytes) -> Iterator[Fields | bytes]:
        """Yield each event, and the bytes between them. An empty chunk is the end of the stream."""
        data = self._held + chunk
        mark = self._prefix.encode()
        at = 0
        while (start := data.find(mark, at)) >= 0:
            if start > at:
                yield data[at:start]
            end = _LINE_END.search(data, start, start + LONGEST_EVENT)
            if end is None and chunk and len(data) - start < LONGEST_EVENT:
                self._held = data[start:]
                return
            at = end.start() if end else min(len(data), start + LONGEST_EVENT)
            yield from self._read(data[start:at].decode("utf-8", "replace"), cut=end is None and bool(chunk))
            at += 2 if data.startswith(b"\r\n", at) else 1 if end else 0
        # The chunk may end within a prefix.
        keep = next((n for n in range(len(mark) - 1, 0, -1) if chunk and data.endswith(mark[:n], at)), 0)
        self._held = data[len(data) - keep :]
        rest = data[at : len(data) - keep]
        if rest:
            yield rest

    def _read(self, line: str, cut: bool) -> Iterator[Fields | bytes]:
        """A line that begins with the prefix. Other writers may have glued text, or more events, onto it."""
        other = ""
        for _ in range(_TRIES):
            before, found, after = line.partition(self._prefix)
            if not found:
                break
            other += before
            event = _decode(after.lstrip())
            if event:
                yield event[0]
                line = event[1]
                continue
            if cut and (salvaged := _leading_fields(after.lstrip())):
                yield salvaged
            other = other + found
            line = after
        rest = other + line
        if rest:
            yield rest.encode() + (b"" if cut else b"\n")
