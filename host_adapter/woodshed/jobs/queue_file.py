"""The queue of jobs that wait for a free place. It is a file under the output root, so it outlasts a server."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.files import write_text
from woodshed_schemas.run import RunFolder


class Entry(BaseModel):
    """A job that has not been launched. Only a queued one is ever picked."""

    settings: dict[str, Any] | None  # None carries on a run that exists
    state: Literal["queued", "paused", "stopped", "failed"] = "queued"
    error: str | None = None
    since: float = Field(default_factory=time.time)
    seen: int = 0  # `last_change` of the run when the entry was made


Entries = dict[str, Entry]  # by job id, in the order of their turns
_FORMAT = TypeAdapter(Entries)
_FILE = ".woodshed-queue.json"


def last_change(run: Path) -> int:
    """When a run was last claimed or heard from; 0 if there is none."""
    for file in (RunFolder(run).status_file, RunFolder(run).settings_file):
        with suppress(OSError):
            return file.stat().st_mtime_ns
    return 0


def read_queue(root: Path) -> Entries:
    """The queue as it stands. The file is replaced whole, so a reader needs no lock."""
    try:
        stored = _FORMAT.validate_json((root / _FILE).read_bytes())
    except FileNotFoundError:
        return {}
    except ValidationError:
        raise WoodshedError(f"The queue {root / _FILE} is damaged; delete it, and queue its jobs again.") from None
    # A run that has stirred since was launched: by hand, or by a server that died before it could say so.
    return {name: entry for name, entry in stored.items() if entry.seen == last_change(root / name)}


@contextmanager
def locked_queue(root: Path) -> Iterator[Entries]:
    """The queue, to change. Its lock also makes counting the running jobs and starting one a single act."""
    file = root / _FILE
    with FileLock(file.with_suffix(".lock")):
        queue = read_queue(root)
        before = _FORMAT.dump_json(queue, indent=2)
        yield queue
        if not queue:
            file.unlink(missing_ok=True)
        elif (after := _FORMAT.dump_json(queue, indent=2)) != before:
            write_text(file, after.decode())
