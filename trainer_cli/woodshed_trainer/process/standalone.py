"""With no host, the script keeps its own run folder: the lock, the status and the record of events."""

import json
import os
from collections import deque
from contextlib import ExitStack

import psutil
from filelock import FileLock, Timeout

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import FINAL, Done, Event, Stopped, parse_event
from woodshed_schemas.files import read_text, remove_created
from woodshed_schemas.inputs.resolve import begun, check_output
from woodshed_schemas.records.recorder import Recorder
from woodshed_schemas.run import RunFolder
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
        self._recorder: Recorder | None = None
        self._created: list[str] = []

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
            created = [str(path) for path in (run.path, *run.path.parents) if not path.exists()]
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
        run.log_file.touch()
        self._recorder = Recorder(run.status_file, run.events_file, read_text(run.status_file))
        self._recorder.publish(state="starting", pid=os.getpid(), pid_created=psutil.Process().create_time())

    def unsaved_stop(self) -> Stopped:
        """The ending of a run that was given no time to save."""
        saved = self._run.checkpoints() if self._run else []
        checkpoint = str(saved[-1]) if saved else None
        step = self._recorder.status["global_step"] if self._recorder else 0
        return Stopped(global_step=step, checkpoint=checkpoint, reason=self._watch.reason)

    def record(self, event: Event) -> None:
        if self._run is None or self._recorder is None:
            return
        fields = json.loads(event.as_json())
        if event.event not in FINAL:
            self._recorder.add(fields)
            self._recorder.publish(state="running")
        elif event.event != "error":
            self._recorder.close(fields, state=event.event)
        else:
            self._recorder.close(fields, state="failed", error=event.message)
            if event.refused and self._created and not self._run.checkpoints():  # a refusal leaves no folder behind
                self._stack.close()
                remove_created(self._created)
