"""Reading a run's record from outside the run, for what it says and not to carry it on."""

from contextlib import suppress
from pathlib import Path

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.userfiles.walking import is_readable

from .checkpoints import RunRecord, read_state

DAMAGED = (OSError, ValueError, KeyError, TypeError, AttributeError)  # what reading a damaged record may raise


def latest_record(folder: Path) -> RunRecord | None:
    """The newest that can be read, of a run or of a lone checkpoint."""
    run = RunFolder(folder)
    for checkpoint in (*reversed(run.checkpoints()), run.record, folder):
        with suppress(*DAMAGED):
            if is_readable(checkpoint / "state.json"):
                return read_state(checkpoint)
    return None


def trained_songs(record: RunRecord) -> list[Item]:
    """The songs that a run trains on, as far as its record has their labels."""
    labelled = {name: stored for name, stored in record.data.items.items() if stored.labels}
    songs = [stored.as_item(name) for name, stored in labelled.items() if name not in record.held_out]
    for song in songs:
        if song.name in record.timings:
            song.adopt(record.timings[song.name])
    return songs
