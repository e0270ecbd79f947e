"""The queue of jobs that wait for a free place. It is a file under the output root, so it outlasts a server."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.files import write_text
from woodshed_schemas.run import RunFolder


class Ticket(BaseModel):
    """A job that has not been launched. Only a queued one is ever picked."""

    settings: dict[str, Any] | None  # None carries on a run that exists
    state: Literal["queued", "paused", "stopped", "failed"] = "queued"
    error: str | None = None
    since: float = Field(default_factory=time.time)
    seen: int = 0  # `last_change` of the run when the ticket was made


Tickets = dict[str, Ticket]  # by job id, in the order of their turns
_FORMAT = TypeAdapter(Tickets)


def last_change(run: Path) -> int:
    try:
        return os.stat(RunFolder(run).status_file).st_mtime_ns
    except OSError:
        return 0


@contextmanager
def tickets(root: Path) -> Iterator[Tickets]:
    """The queue, to read and change. Its lock also makes counting the running jobs and starting one a single act."""
    file = root / ".woodshed-queue.json"
    with FileLock(file.with_suffix(".lock")):
        try:
            stored = _FORMAT.validate_json(file.read_bytes())
        except FileNotFoundError:
            stored = {}
        except ValidationError:
            raise WoodshedError(f"The queue {file} is damaged; delete it, and queue the waiting jobs again.") from None
        # A run that has stirred since was launched: by hand, or by a server that died before it could say so.
        current = {name: t.model_copy() for name, t in stored.items() if t.seen == last_change(root / name)}
        yield current
        if current != stored:
            write_text(file, _FORMAT.dump_json(current, indent=2).decode())
