"""The run folder: its names, its settings.json and its status.json."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..errors import SettingsError, why_unwritten
from ..files import check_unused, is_shortage, read_text, write_text
from ..protocol.report import Kind, Report
from ..protocol.text import Packed, Text
from ..settings import FAMILIES, Settings, validated
from ..settings.paths import model_settings, path_settings
from .migrations import migrated, settled, with_cause
from .progress import after_steps

FORMAT_VERSION = 3
AFTER_EPOCH = "after_epoch"  # the stop file's text; an empty one means after this clip
OR_RESUME = "choose another output folder, or resume it"  # the remedy for a run folder that exists
SPENT = "WOODSHED_JOB_SECONDS"  # the variable that tells a trainer how long its job ran before a release
STEP_FILE = ".step"  # in each adapter folder of a run, so that a folder and its step's number are replaced together
_CONTENT = re.compile(r"adapter|best|kept|previews|report\.html|checkpoint-\d+")
_EVENT_PATHS = ("path", "base_path", "preview_path", "adapter", "best", "checkpoint", "report")
_E = TypeVar("_E", bound=BaseModel)

State = Literal["starting", "running", "paused", "stopping", "done", "stopped", "failed", "interrupted"]
FINAL_STATES: tuple[State, ...] = ("done", "stopped", "failed", "interrupted")


class Refusal(BaseModel):
    """Why a run was not carried on, and what had been asked."""

    model_config = ConfigDict(defer_build=True)

    message: Text = ""
    argument: str | None = None
    retry: dict[str, Any] = {}  # as the error event gives it
    run: str
    changes: dict[str, Any] = {}


class Status(Packed):
    """status.json. A pid counts only together with its creation time, because pids are reused."""

    model_config = ConfigDict(extra="ignore", allow_inf_nan=False, defer_build=True)

    state: State = "starting"
    global_step: int = 0
    total_steps: int = 0
    progress: float = 0  # of the whole job, from 0 to 1, which never falls
    loss: float | None = None
    phase: str | None = None
    phase_done: int = 0  # of `phase_total`, which is 0 during the steps and where the amount is unknown
    phase_total: int = 0
    phase_seconds_left: float | None = None
    seconds_left: float | None = None
    pid: int | None = None  # the trainer's
    pid_created: float | None = None
    guard_pid: int | None = None  # None when the script runs with no host
    guard_created: float | None = None
    error: Text | None = None
    cause: str | None = None  # of the error, as its event gives it
    warnings: list[Text] = []  # the trainer's, over all the run's starts, each once
    refusal: Refusal | None = None  # of the latest resume, which left the state as it was
    released: bool = False  # paused with the memory given back, so that `pid` is no longer alive
    rung: str = "none"  # how far a stop had to go: none, request, terminate or kill
    folder: str | None = None  # where its trainer knows the run to be, which tells a folder that was moved meanwhile
    folder_inode: int | None = None  # which tells the run from a copy of its folder
    host_options: list[str] = []  # which of python, env and output_root it was given; their values stay off the disk
    clip_and_save_seconds: float = 0  # what a stop must allow for
    events_from: int = 0  # the byte of events.jsonl at which the latest start's events begin
    updated: float = Field(default_factory=time.time)

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, fields: Any) -> Any:
        return with_cause(fields, "error")

    @model_validator(mode="after")
    def _with_progress(self) -> Self:
        """A status that was lost, or never had it, has only the state and the steps to go by."""
        reached = max(self.progress, after_steps(self.global_step, self.total_steps))
        self.progress = 1.0 if self.state == "done" else reached
        return self


class Overview(Status):
    """A run's true status, with the files and the verdict that it has so far."""

    adapter: str | None = None
    best: str | None = None
    report: str | None = None
    checkpoint: str | None = None
    kept_steps: list[int] = []
    model: str | None = None
    verdict: Kind | None = None
    message: Text | None = None
    damage: list[Text] = []  # its damaged records, which are also the first of its warnings


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def settings_file(self) -> Path:
        return self.path / "settings.json"

    @property
    def status_file(self) -> Path:
        return self.path / "status.json"

    @property
    def events_file(self) -> Path:
        """One JSON object per line, without the prefix, over every start of the run."""
        return self.path / "events.jsonl"

    @property
    def log_file(self) -> Path:
        return self.path / "trainer.log"

    @property
    def stop_file(self) -> Path:
        return self.path / "stop"

    @property
    def lock_file(self) -> Path:
        """Held with `filelock` by whoever answers for the run: the guard, or the script alone."""
        return self.path / ".lock"

    @property
    def saved_mark(self) -> Path:
        """There once the run has had a checkpoint, so that having none is a loss and not a beginning."""
        return self.path / ".saved"

    @property
    def adapter(self) -> Path:
        return self.path / "adapter"

    @property
    def best(self) -> Path:
        return self.path / "best"

    @property
    def waiting_best(self) -> Path:
        """Where a better adapter waits while another program won't let go of best/."""
        return self.path / "best-waiting"

    @property
    def record(self) -> Path:
        """It has the last checkpoint's state.json, once the checkpoints have been tidied away."""
        return self.path / "record"

    @property
    def is_tidied(self) -> bool:
        return self.record.is_dir() and not self.checkpoints()

    @property
    def kept_folder(self) -> Path:
        return self.path / "kept"

    @property
    def previews(self) -> Path:
        return self.path / "previews"

    @property
    def report_json(self) -> Path:
        return self.path / "report.json"

    @property
    def report_html(self) -> Path:
        return self.path / "report.html"

    def save_request(self, name: str) -> Path:
        """An empty file that asks the trainer for a checkpoint. Each who asks has a name of their own."""
        return self.path / f".save-{name}"

    def save_requests(self) -> list[Path]:
        return list(self.path.glob(self.save_request("*").name))

    def checkpoint(self, step: int) -> Path:
        return self.path / f"checkpoint-{step}"

    def checkpoints(self) -> list[Path]:
        """Oldest first."""
        found = [path for path in self.path.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", path.name)]
        return sorted(found, key=lambda path: int(path.name.split("-")[1]))

    def kept(self, step: int) -> Path:
        """The adapter of a step that had a preview."""
        return self.kept_folder / f"step-{step}"

    def kept_steps(self) -> list[int]:
        found = (re.fullmatch(r"step-([1-9][0-9]*)", path.name) for path in self.kept_folder.glob("step-*"))
        return sorted(int(name[1]) for name in found if name)

    def own_path(self, recorded: str, origin: str | None) -> Path | None:
        """Where a path lies now that was recorded while the run lay at `origin`. None if it is no part of a run."""
        path = Path(os.path.normpath(Path(origin or self.path, recorded)))
        for folder in (Path(origin or self.path), self.path):
            if path.is_relative_to(folder):
                return self.path / path.relative_to(folder)
        # With no origin, the names that a run holds must tell.
        starts = [index for index, part in enumerate(path.parts) if _CONTENT.fullmatch(part)]
        return self.path.joinpath(*path.parts[starts[-1] :]) if starts else None

    def relocated(self, event: _E, origin: str | None = None) -> _E:
        """A recorded event, naming its files in this folder even if the run was moved or copied since."""
        recorded = {
            name: text for name in _EVENT_PATHS if (text := getattr(event, name, None)) and isinstance(text, str)
        }
        moved = {name: str(path) for name, text in recorded.items() if (path := self.own_path(text, origin))}
        return event.model_copy(update=moved) if moved else event

    def has_saved(self) -> bool:
        if self.checkpoints() or self.saved_mark.exists():
            return True
        with suppress(OSError), self.events_file.open("rb") as lines:  # a copy may leave hidden files behind
            return any(line.startswith(b'{"event": "checkpoint"') for line in lines)
        return False

    def lacks_results(self) -> bool:
        """Whether a finished run has lost files that its last checkpoint can give again."""
        results = (self.adapter, self.report_html, self.report_json)
        return any((path / "state.json").is_file() for path in self.checkpoints()) and not all(
            map(Path.exists, results)
        )

    def claim(self, settings: Settings) -> None:
        """Create the folder and record its settings. Of several that race, one succeeds."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.mkdir()
        except OSError as error:
            check_unused(self.path, OR_RESUME)
            raise SettingsError(
                f"{self.path} can't be created {why_unwritten(error, 'choose another output folder')}", "out"
            ) from None
        self.write_settings(settings)

    def write_settings(self, settings: Settings) -> None:
        write_text(self.settings_file, settings_text(settings))

    def read_settings(self) -> Settings:
        """The run's settings, with `out` wherever the folder now lies, and likewise what has moved along with it."""
        try:
            stored = json.loads(self.settings_file.read_text(encoding="utf-8-sig"))
            values = stored_values(stored, self.settings_file)
            kind = FAMILIES[values["family"]]
        except SettingsError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            if isinstance(error, OSError) and is_shortage(error):
                raise
            raise SettingsError(
                f"{self.path} is not a run folder, as it has no readable settings.json; check the path.",
                "run",
            ) from None
        return validated(kind, {**values, **self._moved_along(kind, values), "out": self.path})

    def read_report(self) -> Report | None:
        """None if there is none, or it is damaged."""
        try:
            return Report.model_validate(json.loads(read_text(self.report_json).removeprefix("\ufeff")))
        except (ValueError, RecursionError):
            return None

    def _moved_along(self, kind: type[Settings], values: dict[str, Any]) -> dict[str, str]:
        """The trainer compares contents, so a wrong guess here is refused there."""
        found: dict[str, str] = {}
        for name in (*path_settings(kind), *model_settings(kind)):
            with suppress(KeyError, TypeError, ValueError):
                if os.path.isabs(before := values[name]) and not os.path.exists(before):
                    now = os.path.normpath(self.path / os.path.relpath(before, values["out"]))
                    found |= {name: now} if os.path.exists(now) else {}
        return found


def settings_text(settings: Settings) -> str:
    stored = {"format_version": FORMAT_VERSION, "settings": settings.model_dump()}
    return json.dumps(stored, indent=2, default=str) + "\n"


def stored_values(stored: dict[str, Any], source: Path) -> dict[str, Any]:
    """The settings inside a settings.json or a checkpoint's state.json, as today's format would hold them."""
    if stored["format_version"] > FORMAT_VERSION:
        raise SettingsError(f"{source} was written by a newer Woodshed; upgrade to open it.", "run")
    values = migrated(dict(stored["settings"]), stored["format_version"])
    return settled(values, [stored] if "progress" in stored else _records(source.parent, values.get("resume_from")))


def _records(*folders: Path | str | None) -> Iterator[dict[str, Any]]:
    """Each readable state.json of these runs or checkpoints, with a run's latest first."""
    for run in (RunFolder(Path(folder)) for folder in folders if folder):
        for checkpoint in (*reversed(run.checkpoints()), run.record, run.path):
            with suppress(OSError, ValueError, TypeError):
                yield {**json.loads((checkpoint / "state.json").read_bytes())}
