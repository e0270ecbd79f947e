"""With no host, the script keeps its own run folder: the lock, the status and the record of events."""

import os
import shutil
import time
from collections import deque
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import FINAL, Done, Event, Stopped, parse_event
from woodshed_schemas.files import write_text
from woodshed_schemas.inputs.resolve import begun, check_output
from woodshed_schemas.run import RunFolder, Status
from woodshed_schemas.settings import Settings

from ..runtime import torchrun
from ..runtime.watch import Watch


def called_by_app(argv: list[str]) -> bool:
    return any(word.split("=")[0] == "--train_data_dir" for word in argv)


class StandaloneRun:
    """Does nothing until a run is opened, so under a host it stays idle."""

    def __init__(self, watch: Watch, stack: ExitStack) -> None:
        self.prints_events = True  # whether events go to stdout as well
        self._watch, self._stack = watch, stack
        self._run: RunFolder | None = None
        self._status = Status(pid=os.getpid(), pid_created=psutil.Process().create_time())
        self._written = 0.0
        self._created: list[Path] = []

    def open(self, settings: Settings, *, resume: bool) -> Done | None:
        """Claim the output folder, or take up the run that is there. If that has finished, returns its ending."""
        run = RunFolder(settings.out or check_output(None))
        self._watch.stop_file = run.stop_file
        if not torchrun.inside():
            return self._open(run, settings, resume)
        from ..runtime.ranks import join

        return join(settings.device).lead(lambda: self._open(run, settings, resume))

    def _open(self, run: RunFolder, settings: Settings, resume: bool) -> Done | None:
        if not (resume and begun(settings)):
            check_output(run.path)
            created = [path for path in (run.path, *run.path.parents) if not path.exists()]
            run.claim(settings)
            self._created = created
        elif run.events_file.exists():
            with run.events_file.open("rb") as lines:
                if isinstance(ending := parse_event(b"".join(deque(lines, 1))), Done):
                    return ending
        self._lock(run)
        run.stop_file.unlink(missing_ok=True)
        return None

    def adopt_for_app(self, argv: list[str]) -> Settings:
        """The assistant app makes the output folder itself, and names its own stop file."""
        from .app_flags import translate

        settings, stop_file, self.prints_events = translate(argv, self._watch)
        assert settings.out
        run = RunFolder(settings.out)
        run.path.mkdir(parents=True, exist_ok=True)
        self._lock(run)
        run.write_settings(settings)
        self._watch.stop_file = stop_file or run.stop_file
        return settings

    def _lock(self, run: RunFolder) -> None:
        try:
            # A moment's wait, because `woodshed status` tries the lock to learn whether the run is alive.
            self._stack.enter_context(FileLock(run.lock_file, timeout=0.5))
        except Timeout:
            raise SettingsError(f"{run.path} is already being trained; stop that run first.", "out") from None
        self._run = run
        run.events_file.touch()
        with suppress(OSError, ValueError):  # until its first step, a resumed run stands where it stood
            before = Status.model_validate_json(run.status_file.read_bytes())
            self._status = self._status.model_copy(
                update=before.model_dump(include={"global_step", "total_steps", "loss"})
            )
        self._status.events_from = run.events_file.stat().st_size
        run.log_file.touch()
        write_text(run.status_file, self._status.model_dump_json(), durable=False)

    def unsaved_stop(self) -> Stopped:
        """The ending of a run that was given no time to save."""
        saved = self._run.checkpoints() if self._run else []
        checkpoint = str(saved[-1]) if saved else None
        return Stopped(global_step=self._status.global_step, checkpoint=checkpoint, reason=self._watch.reason)

    def record(self, event: Event) -> None:
        if self._run is None:
            return
        if event.event == "error" and event.refused and self._created and not self._run.checkpoints():
            return self._remove_run(self._run)
        status, before = self._status, self._status.state
        for name in ("global_step", "total_steps", "loss", "seconds_left"):
            setattr(status, name, getattr(event, name, getattr(status, name)))
        status.state = "running"
        if event.event == "phase":
            status.phase = event.phase
        elif event.event == "step":
            status.phase = "train"
        elif event.event == "error":
            status.state, status.error = "failed", event.message
        elif event.event == "done" or event.event == "stopped":
            status.state = event.event
        # A full disk must fail the run where it matters, at a save, with the right words.
        with suppress(OSError):
            with self._run.events_file.open("a", encoding="ascii", newline="\n") as events:
                events.write(event.as_json() + "\n")
            if event.event in FINAL or before == "starting" or time.monotonic() - self._written > 0.2:
                status.updated, self._written = time.time(), time.monotonic()
                write_text(self._run.status_file, status.model_dump_json(), durable=event.event in FINAL)

    def _remove_run(self, run: RunFolder) -> None:
        """A refusal leaves no folder behind."""
        self._stack.close()
        self._run = None
        shutil.rmtree(run.path, ignore_errors=True)
        for parent in self._created[1:]:
            with suppress(OSError):
                parent.rmdir()
