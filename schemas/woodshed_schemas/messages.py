"""The sentences that reach a person, as data: text, and the settings and next steps that it mentions.

A `Message` is a string in Python's words, so it works wherever a string does. Each other way in calls `worded` on
what it shows. Join messages with `+` or `joined`, since an f-string keeps only the text.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any, Literal, NamedTuple, Self, TypeVar

T = TypeVar("T")

Action = Literal[
    "inspect",
    "label",
    "describe",
    "plan",
    "sample",
    "evaluate",
    "export",
    "resume",
    "doctor",
    "best",
    "adapter",
    "tidy",
    "clear_cache",
]
WORDINGS = "wordings"  # the entry of a JSON record that holds the parts of its messages


class Mention(NamedTuple):
    kind: Literal["setting", "action", "figure"]
    name: str
    value: Any = None  # that a setting should be given


Wording = Callable[[Mention], str]


def in_python(mention: Mention) -> str:
    kind, name, value = mention
    if kind == "setting":
        return name if value is None else f"{name}={value!r}"
    others = {"describe": "`woodshed.label`", "doctor": "`woodshed doctor`", "best": "best/", "adapter": "adapter/"}
    others["clear_cache"] = "`woodshed.cache(clear=True)`"
    return others.get(name, f"`woodshed.{name}`")


class Message(str):
    parts: tuple[str | Mention, ...]

    def __new__(cls, *given: str | Mention) -> Self:
        parts = [part for one in given for part in (one.parts if isinstance(one, Message) else [one])]
        message = super().__new__(cls, _spelled(parts, in_python))
        message.parts = tuple(parts)
        return message

    def __add__(self, other: str) -> str:
        return Message(self, other)

    def __radd__(self, other: str) -> str:
        return Message(other, self)

    def __str__(self) -> str:
        """So that `str(error)` still has its parts."""
        return self

    def __reduce__(self) -> tuple[type, tuple[str | Mention, ...]]:
        return Message, self.parts


def _spelled(parts: Iterable[str | Mention], wording: Wording) -> str:
    return "".join(["", *(part if isinstance(part, str) else _words(part, wording) for part in parts)])


def _words(mention: Mention, wording: Wording) -> str:
    return str(mention.value) if mention.kind == "figure" else wording(mention)


def _as_json_holds(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_as_json_holds, value))
    return str(value) if isinstance(value, PurePath) else value


def setting(name: str, value: Any = None) -> str:
    """The setting's name, and with a `value` how to give it that."""
    return Message(Mention("setting", name, _as_json_holds(value)))


def given(values: Mapping[str, Any]) -> str:
    """How to give several settings these values."""
    return joined(" and ", (setting(name, value) for name, value in values.items()))


def action(name: Action) -> str:
    """Something that the user can do next, or one of the two results that a run leaves. It reads as a noun."""
    return Message(Mention("action", name))


def figure(name: str, value: object) -> str:
    """A number that reads the same in every way in, and that one which knows better may replace."""
    return Message(Mention("figure", name, value))


def with_figure(text: str, name: str, value: object) -> str:
    if not isinstance(text, Message):
        return text
    return Message(*(figure(name, value) if part[:2] == ("figure", name) else part for part in text.parts))


def joined(separator: str, texts: Iterable[str]) -> str:
    parts = [part for text in texts for part in (separator, text)]
    return Message(*parts[1:])


def changed(text: str, change: Callable[[str], str]) -> str:
    """With `change` made to each stretch of text, and the mentions as they were."""
    if not isinstance(text, Message):
        return change(text)
    return Message(*(change(part) if isinstance(part, str) else part for part in text.parts))


def worded(value: T, wording: Wording) -> T:
    """A copy in which every message is plain text in that wording."""
    return _replaced(value, lambda text: _spelled(text.parts, wording) if isinstance(text, Message) else text)


def packed(record: Mapping[str, Any], source: object, wording: Wording = in_python) -> dict[str, Any]:
    """A JSON record, with the parts of the messages in `source` that it was made from in that wording."""
    wordings = {_spelled(message.parts, wording): list(message.parts) for message in _messages(source)}
    return {**record, WORDINGS: wordings} if wordings else dict(record)


def unpacked(record: T) -> T:
    """A JSON record with its messages as they were. Where their parts are absent or damaged, they are plain text."""
    if not isinstance(record, dict) or not isinstance(record.get(WORDINGS), dict):
        return record
    known = {text: _read(parts) for text, parts in record[WORDINGS].items()}
    rest = {name: value for name, value in record.items() if name != WORDINGS}
    return _replaced(rest, lambda text: known.get(text) or text)


def _read(parts: Any) -> Message | None:
    try:
        return Message(*(part if isinstance(part, str) else Mention(*part) for part in parts))
    except TypeError:
        return None


def _messages(value: Any) -> Iterator[Message]:
    if isinstance(value, Message):
        if any(isinstance(part, Mention) for part in value.parts):
            yield value
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _messages(inner)
    elif hasattr(value, "model_copy"):
        yield from _messages(vars(value))


def _replaced(value: Any, replace: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return replace(value)
    if isinstance(value, dict):
        return {name: _replaced(inner, replace) for name, inner in value.items()}
    if isinstance(value, list):
        return [_replaced(inner, replace) for inner in value]
    if hasattr(value, "model_copy"):
        copy = value.model_copy()
        vars(copy).update(_replaced(vars(value), replace))
        return copy
    return value


NAMED = 12  # things in one message; the rest are counted


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMED]) + (f" and {len(names) - NAMED:,} more" if len(names) > NAMED else "")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
