"""A run's warnings as its status holds them: each once over all its starts, and bounded however many there are."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..messages import unpacked

_MOST = 100
_LONGEST = 1000  # characters of one
_LONGEST_LINE = 2**20  # bytes
_REMEMBERED = 20_000  # of those that were seen, so that a resume does not give the ones left out again
_LEFT_OUT = "More warnings are left out here; the run's events.jsonl has them all."


def abridged(warnings: Sequence[str], most: int) -> list[str]:
    """The first are about the data as a whole and the last about training. Between them lie those of single files."""
    if len(warnings) <= most:
        return list(warnings)
    first = (most - 1) // 2
    last = most - 1 - first
    return [*warnings[:first], _LEFT_OUT, *warnings[-last:]]


class RunWarnings:
    def __init__(self, events_file: Path) -> None:
        """Begins with those of the run's earlier starts."""
        self.messages: list[str] = []  # replaced and never changed, so that a published status stays as it was
        self._seen: set[int] = set()
        if not os.path.isfile(events_file) or os.path.islink(events_file):
            return
        with suppress(OSError), events_file.open("rb") as file:
            for line in iter(lambda: file.readline(_LONGEST_LINE), b""):
                if b'"warning"' in line:  # parsing every step would take seconds
                    with suppress(ValueError, TypeError, RecursionError):
                        self.add({**json.loads(line)})

    def add(self, event: dict[str, object]) -> None:
        """Any other kind of event is passed over."""
        message = unpacked(event).get("message")
        if event.get("event") != "warning" or not isinstance(message, str):
            return
        if len(message) > _LONGEST:
            message = message[: _LONGEST - 3] + "..."
        if hash(message) in self._seen or message in self.messages:
            return
        if len(self._seen) < _REMEMBERED:
            self._seen.add(hash(message))
        self.messages = abridged([*self.messages, message], _MOST)
