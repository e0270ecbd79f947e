"""Taking out of a report what would tell a stranger who wrote it, or what their folders are called."""

import getpass
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from pydantic import BaseModel

T = TypeVar("T")

# Only these fields are touched, or a user called `ok` would change the statuses.
_FREE_TEXT = ("text", "remedy", "message", "detail", "model")
_REST = r"(?:[^\s'\",;)]*[^\s'\",;).:])?"  # of a path or an address, without the punctuation that follows it
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_ADDRESS = re.compile(rf"\b\w+://(?!huggingface\.co/){_REST}")
_PATH = re.compile(rf"(?:<path>|(?<![\w:/<>])(?:~?/(?=[^\s>])|[A-Za-z]:[\\/]|\\\\)){_REST}")


def _spellings(paths: Iterable[str | Path]) -> set[str]:
    """As given, resolved, and with the doubled backslashes of an OSError's message."""
    whole = [Path(os.path.abspath(os.path.expanduser(path))) for path in paths]
    named = {str(form) for path in whole for form in (path, Path(os.path.realpath(path))) if form.name}
    return named | {repr(name)[1:-1] for name in named}


def _short_names(typed: str | None) -> set[str]:
    """As it was typed, and a file's own name. A bare word, such as `model`, would be found in every sentence."""
    if not typed:
        return set()
    path = Path(typed)
    return {name for name, telling in ((typed, len(path.parts) > 1), (path.name, path.suffix)) if telling}


def redactor(model: str | None, *others: str | None) -> Callable[[str], str]:
    """A local model's own files stay legible, as <model>/config.json. All other paths become <path>."""
    if model and not os.path.lexists(os.path.expanduser(model)) and _HUB_NAME.fullmatch(model):
        model = None
    # No pattern can tell where a path with spaces ends, so the folders that a message may name are listed.
    models = _spellings([model] if model else [])
    variables = [value for value in os.environ.values() if os.path.isabs(value)]
    places = _spellings([*models, *variables, "~", ".", tempfile.gettempdir(), sys.executable, *filter(None, others)])
    places |= _spellings(parent for place in places for parent in Path(place).parents)
    masks = dict.fromkeys(places.union(*map(_short_names, others)), "<path>")
    masks |= dict.fromkeys(models | _short_names(model), "<model>")
    known = re.compile(rf"(?<![\w/])(?:{'|'.join(map(re.escape, sorted(masks, key=len, reverse=True)))})(?![\w-])")
    users = {Path(os.path.expanduser("~")).name}
    with suppress(OSError, KeyError):  # a container may run under a number that has no name
        users.add(getpass.getuser())

    def redact(text: str) -> str:
        text = _ADDRESS.sub("<address>", text)
        text = _PATH.sub("<path>", known.sub(lambda found: masks[found[0]], text))
        for user in filter(None, users):
            text = re.sub(rf"(?<![\w<]){re.escape(user)}(?!\w)", "<user>", text, flags=re.IGNORECASE)
        return text

    return redact


def redacted(value: T, redact: Callable[[str], str]) -> T:
    """A copy of an answer or an event, with the free text at every depth redacted."""
    if isinstance(value, list):
        return cast(T, [redacted(inner, redact) for inner in value])
    if not isinstance(value, BaseModel):
        return value
    fields = {
        name: redact(inner) if name in _FREE_TEXT and isinstance(inner, str) else redacted(inner, redact)
        for name, inner in value
    }
    return value.model_copy(update=fields)
