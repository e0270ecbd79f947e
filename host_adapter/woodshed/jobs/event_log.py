"""Reads a job's events back from events.jsonl, so that those nobody asks for cost no memory."""

import os
from dataclasses import dataclass

from woodshed_schemas.events import Done, Error, Event, Stopped, parse_event
from woodshed_schemas.files import is_shortage
from woodshed_schemas.runs.folder import RunFolder, Status

from ..guard.splitter import LONGEST_EVENT

FinalEvent = Done | Stopped | Error
_BATCH = 32 * 1024


@dataclass(frozen=True)
class Ending:
    status: Status
    final: FinalEvent
    end_offset: int  # where this job's events end in the file; a later start's may follow
    rest: str = ""  # events that are not in the file, because the disk was full or the folder is gone


def size(run: RunFolder) -> int:
    try:
        return os.stat(run.events_file).st_size
    except OSError:
        return 0


def read(run: RunFolder, start: int, end: int) -> tuple[list[Event], int]:
    """A batch of the whole lines between two offsets, and the offset after them. A final event ends a batch.

    Raises OSError if this process is out of descriptors.
    """
    events: list[Event] = []
    at = start
    if start < end:
        try:
            with run.events_file.open("rb") as file:
                file.seek(start)
                while at < min(end, start + _BATCH) and not (events and isinstance(events[-1], FinalEvent)):
                    longest = 8 * LONGEST_EVENT
                    line = file.readline(longest)  # escaping may lengthen what the guard read
                    if not line.endswith(b"\n") and len(line) < longest:
                        break
                    at += len(line)
                    events += filter(None, [parse_event(line)])
        except OSError as error:
            if is_shortage(error):
                raise
    return events, at


def _last_event(run: RunFolder, start: int, end: int) -> tuple[Event | None, int]:
    """The last event between two offsets, and the offset at which whole lines end."""
    events: list[Event] = []
    at = max(start, end - LONGEST_EVENT)
    while (batch := read(run, at, end))[1] > at:
        events = batch[0] or events
        at = batch[1]
    return (events[-1] if events else None), at


def final_event(run: RunFolder, start: int, end: int) -> FinalEvent | None:
    """The event that the lines between two offsets end with, if it is a final one and no cut line follows it."""
    event, at = _last_event(run, start, end)
    return event if at == end and isinstance(event, FinalEvent) else None


def ended_by(final: FinalEvent, status: Status) -> Status:
    if isinstance(final, Error):
        return status.model_copy(update={"state": "failed", "error": final.message, "cause": final.cause})
    ended = {"state": final.event, "error": None, "global_step": final.global_step}
    return status.model_copy(update=ended | {"progress": 1.0 if isinstance(final, Done) else status.progress})


def ending_on_disk(run: RunFolder, status: Status, end: int) -> Ending:
    """The end of a job whose guard gave this process no final message."""
    final, _ = _last_event(run, status.events_from, end)
    if status.refusal and isinstance(final, Error):  # the state is still the run's earlier one
        return Ending(status, final, end)
    if status.state == "done" and not isinstance(final, Done):
        final = Done(global_step=status.global_step)
    elif status.state == "stopped" and not isinstance(final, Stopped):
        final = Stopped(global_step=status.global_step)
    elif not isinstance(final, FinalEvent) or (
        status.state in ("failed", "interrupted") and not isinstance(final, Error)
    ):
        final = Error(message=status.error or "")
    return Ending(status, final, end)
