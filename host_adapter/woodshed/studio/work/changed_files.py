"""Whether a run's files have changed, as far as names and times can tell.

The trainer is the judge of that, but its refusal comes once the new run exists, and leaves that as a failed one.
"""

import os
from collections.abc import Iterator

from pydantic import BaseModel

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings import Settings
from woodshed_schemas.userfiles.formats import read_suffixes
from woodshed_schemas.userfiles.walking import walk

from ...jobs.limits import Limits
from ...jobs.records import read_record


class _Names(BaseModel):
    items: dict[str, object] = {}
    label_files: dict[str, object] = {}
    passed_over: list[str] | None = None


class _State(BaseModel):
    """What a checkpoint says of the files that its run has seen."""

    data: _Names = _Names()


def refuse_changed_files(run: RunFolder, settings: Settings, limits: Limits, remedy: str) -> None:
    change = next(_changes(run, settings, limits), None)
    if change:
        raise SettingsError(f"{change} since this run began; {remedy}.", "accept_changed_data")


def _changes(run: RunFolder, settings: Settings, limits: Limits) -> Iterator[str]:
    began = run.settings_file.stat().st_mtime
    labels = getattr(settings, "labels", None)
    places = [place for place in (settings.data, labels) if place and limits.may_read(place)]
    for place in places:
        for file in walk(place):
            if file.suffix and file.is_file() and file.stat().st_mtime > began:
                yield f"{file.name} has changed"
    if settings.data in places and settings.data.is_dir():
        yield from _gone_or_come(run, settings, limits, began)


def _gone_or_come(run: RunFolder, settings: Settings, limits: Limits, began: float) -> Iterator[str]:
    """A file that is deleted, or that is moved or copied in, leaves no later time of writing."""
    states = [path / "state.json" for path in run.checkpoints()[-1:]]
    state = read_record(states[0], _State) if states and limits.may_read(states[0]) else None
    if state is None or not state.data.items:
        return
    for name in (*state.data.items, *state.data.label_files):
        file = settings.data / name
        if limits.may_read(file) and not os.path.lexists(file):
            yield f"{file.name} has gone"
    seen = {*state.data.items, *(state.data.passed_over or ())}
    for file in walk(settings.data):
        is_unseen = file.relative_to(settings.data).as_posix() not in seen
        if is_unseen and file.suffix.lower() in read_suffixes(settings.medium) and file.lstat().st_ctime > began:
            yield f"{file.name} has come"
