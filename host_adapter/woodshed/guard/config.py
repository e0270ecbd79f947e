"""What a host tells its guard, as one line of JSON on the guard's stdin."""

from dataclasses import dataclass
from typing import Any

ALREADY_RUNNING = "{} is already being trained by another job; wait for that one, or stop it first."


@dataclass(frozen=True)
class Timeouts:
    """Seconds, none of which pass while the job is paused."""

    grace: float = 30.0
    silence_warning: float = 120.0
    silence_limit: float | None = None


@dataclass(frozen=True)
class GuardConfig:
    argv: list[str]
    environment: dict[str, str]
    timeouts: Timeouts
    host_pid: int
    detach: bool
    created: list[str]  # the folders that this start made, the run's first; a refusal takes them away again
    seen_status: str  # status.json as the host found it; if it has changed since, another start came first
    option_names: list[str]  # for the status's `host_options`
    # The schemas' names.
    run: str
    status_file: str
    events_file: str
    log_file: str
    stop_file: str
    lock_file: str
    adapter: str
    prefix: str
    after_epoch: str
    spent: str | None = None
    warning: str | None = None  # of the host's, to go among the events
    resumed: str | None = None  # the run that this job carries on, in place or in a new folder
    changes: dict[str, Any] | None = None  # what that resume was given
