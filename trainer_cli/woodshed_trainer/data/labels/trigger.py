"""The trigger: adding it to a prompt, and finding the one that a run or an adapter was trained with."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from woodshed_schemas.models.adapter_header import read_description
from woodshed_schemas.models.adapters import adapter_file
from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs.kept_steps import run_around
from woodshed_schemas.settings import Settings, SongSettings
from woodshed_schemas.userfiles.labels.text import tidy
from woodshed_schemas.userfiles.walking import is_readable

from ...state.looking_back import DAMAGED, latest_record, trained_songs


class Trigger(NamedTuple):
    word: str
    last: bool = False  # whether it follows the caption
    parts: tuple["Trigger", ...] = ()  # of a blend, whose word names them all


def with_trigger(prompt: str, trigger: Trigger | None) -> str:
    """A prompt that holds the trigger anywhere, as a word of its own, stays as it is."""
    if trigger and trigger.parts:
        first = [part for part in trigger.parts if not part.last]
        last = [part for part in trigger.parts if part.last]
        return reduce(with_trigger, [*reversed(first), *last], prompt)
    if trigger is None or re.search(rf"(?<!\w){re.escape(trigger.word)}(?!\w)", prompt):
        return prompt
    parts = (prompt, trigger.word) if trigger.last else (trigger.word, prompt)
    return ", ".join(filter(None, parts))


def _named(word: object, position: object) -> Trigger | None:
    if isinstance(word, str) and tidy(word):
        return Trigger(tidy(word), last=position == "append")
    return None


def shared_trigger(settings: SongSettings, songs: Iterable[Item]) -> Trigger | None:
    """The trigger of a run on these songs, whether it came from the settings, their labels or a starting adapter."""
    songs = list(songs)
    words = {song.trigger for song in songs}
    word = settings.trigger or (words.pop() if len(words) == 1 else None)
    first = sum(song.prompt.startswith(f"{word}, ") for song in songs)
    last = sum(song.prompt.endswith(f", {word}") for song in songs)
    return _named(word, settings.tag_position or ("append" if last > first else "prepend"))


def settings_with_trigger(settings: Settings, trigger: Trigger | None) -> Settings:
    """As a family is given them, so that what it exports names the trigger wherever that came from."""
    if trigger is None:
        return settings
    position = "append" if trigger.last else "prepend"
    return settings.model_copy(update={"trigger": trigger.word, "tag_position": position})


def adapter_trigger(path: Path) -> Trigger | None:
    """Of a run, or an adapter's folder or file. The run is asked first, since earlier releases' files may lack it."""
    noted = _noted_trigger(path)
    run = run_around(path)
    if run is None or (noted and noted.parts):  # a blend may have been put in a run's folder
        return noted
    settings = run.read_settings()
    if not isinstance(settings, SongSettings):
        return None
    record = latest_record(run.path)
    return shared_trigger(settings, trained_songs(record) if record else []) or noted


def _noted_trigger(path: Path) -> Trigger | None:
    with suppress(*DAMAGED):  # whoever loads the file says what is wrong with it
        if not is_readable(adapter_file(path)):
            return None
        described = read_description(path)
        notes = described.notes
        named = (_named(*part) for part in notes.get("triggers", ()))
        word = notes.get("trigger") or described.metadata.get("modelspec.trigger_phrase")
        return all_of(filter(None, named)) or _named(word, notes.get("tag_position"))
    return None


def all_of(triggers: Iterable[Trigger]) -> Trigger | None:
    """One trigger that stands for several, each once."""
    parts = {part.word: part for trigger in triggers for part in trigger.parts or [trigger]}
    return Trigger(", ".join(parts), parts=tuple(parts.values())) if parts else None


def inherited_trigger(settings: SongSettings) -> Trigger | None:
    """That of the starting adapter. A run that has saved keeps what it began with, even if that was none."""
    if settings.init_adapter is None or settings.trigger is not None:
        return None
    for folder in filter(None, (settings.out, settings.resume_from)):
        record = latest_record(folder)
        if record:
            return shared_trigger(settings, trained_songs(record))
    return adapter_trigger(settings.init_adapter)
