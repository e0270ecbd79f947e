"""With no host, the script keeps its own run folder: the lock, the status, the events and the log."""

import json
import os
import sys
import threading
from collections import deque
from contextlib import ExitStack, suppress
from typing import Any

import psutil
from filelock import FileLock, Timeout

from woodshed_schemas.display.flags import as_typed
from woodshed_schemas.display.printing import shell_line
from woodshed_schemas.display.wordings import in_terminal
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import FINAL, Done, Error, Event, Stopped, parse_event
from woodshed_schemas.files import read_text, remove_created, remove_file
from woodshed_schemas.messages import worded
from woodshed_schemas.runs.folder import FINAL_STATES, RunFolder, State, Status
from woodshed_schemas.runs.recorder import RESTORE_SECONDS, Recorder
from woodshed_schemas.runs.remedies import find_remedy
from woodshed_schemas.runs.resolve import begun, check_output
from woodshed_schemas.settings import Settings
from woodshed_schemas.settings.changes import changed_in_place

from ..runtime import torchrun
from ..runtime.watch import Watch
from .commands import hub_files
from .log_copy import copied_to


def _still_trains(run: RunFolder, status_text: str) -> bool:
    """Whether an earlier start lives on. Its lock would say so too, unless that file was deleted during a pause."""
    with suppress(ValueError, psutil.Error):
        earlier = Status.model_validate_json(status_text)
        if earlier.pid and earlier.state not in FINAL_STATES and earlier.folder_inode == run.path.stat().st_ino:
            process = psutil.Process(earlier.pid)
            return process.create_time() == earlier.pid_created and process.status() != psutil.STATUS_ZOMBIE
    return False


def called_by_app(argv: list[str]) -> bool:
    return any(word.split("=")[0] == "--train_data_dir" for word in argv)


class StandaloneRun:
    """Does nothing until a run is opened, so under a host it stays idle."""

    def __init__(self, watch: Watch, stack: ExitStack) -> None:
        self.prints_events = True  # whether events go to stdout as well
        self._watch = watch
        self._stack = stack
        self._run: RunFolder | None = None
        self._recorder: Recorder | None = None
        self._created: list[str] = []
        self._resumed_with: dict[str, Any] | None = None  # the changes in place, if the run had begun before
        self._has_trained = False
        self._recording = threading.Lock()
        self._ended = threading.Event()
        self._state: State = "starting"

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
            self._lock_and_record(run)
            return None
        if run.events_file.exists() and not run.lacks_results():
            with run.events_file.open("rb") as lines:
                ending = parse_event(b"".join(deque(lines, 1)))
                if isinstance(ending, Done):
                    return run.relocated(ending)
        changes = changed_in_place(run.read_settings(), settings)
        self._resumed_with = json.loads(json.dumps(changes, default=str))
        self._lock_and_record(run)
        return None

    def adopt_for_app(self, argv: list[str]) -> Settings:
        """The assistant app makes the output folder itself, and names its own stop file."""
        from .app_flags import translate

        settings, stop_file, self.prints_events = translate(argv, self._watch)
        assert settings.out
        run = RunFolder(settings.out)
        run.path.mkdir(parents=True, exist_ok=True)
        self._lock_and_record(run)
        run.write_settings(settings)
        self._watch.stop_file = stop_file or run.stop_file
        return settings

    def _lock_and_record(self, run: RunFolder) -> None:
        # A moment's wait, because `woodshed status` tries the lock to learn whether the run is alive.
        lock = FileLock(run.lock_file, timeout=0.5, thread_local=False)
        with suppress(Timeout):
            self._stack.enter_context(lock)
        earlier_status = read_text(run.status_file)
        if not lock.is_locked or _still_trains(run, earlier_status):
            raise SettingsError(f"{run.path} is already being trained; stop that run first.", "out")
        remove_file(run.stop_file)
        self._stack.enter_context(copied_to(run.log_file))
        self._run = run
        self._recorder = Recorder(run.status_file, run.events_file, lock, earlier_status)
        self._recorder.status |= {"pid": os.getpid(), "pid_created": psutil.Process().create_time()}
        self._publish(self._recorder)
        threading.Thread(target=self._keep_current, args=(self._recorder,), daemon=True, name="records").start()

    def _publish(self, recorder: Recorder) -> None:
        stop_file = self._watch.stop_file
        if self._watch.reason or (stop_file and os.path.exists(stop_file)):
            recorder.publish(state="stopping", rung="request")
        else:
            recorder.publish(state=self._state)

    def _keep_current(self, recorder: Recorder) -> None:
        """Minutes may pass between two events, and a stop or a deleted file must not wait for the next."""
        while not self._ended.wait(RESTORE_SECONDS):
            with self._recording:
                if not self._ended.is_set():
                    self._publish(recorder)
                    recorder.restore()

    def unsaved_stop(self) -> Stopped:
        """The ending of a run that was given no time to save."""
        saved = self._run.checkpoints() if self._run else []
        checkpoint = str(saved[-1]) if saved else None
        step = self._recorder.status["global_step"] if self._recorder else 0
        return Stopped(global_step=step, checkpoint=checkpoint, reason=self._watch.reason)

    def worded(self, error: Error) -> str:
        """For a person. A refused resume ends with a command that works."""
        standing = Status.model_validate(self._recorder.status) if self._recorder else Status()
        if self._run is None or standing.refusal is None:
            return error.message
        remedy = find_remedy(standing.refusal, standing, hub_files)
        continued = {"resume_from": self._run.path} if "out" in remedy.changes and self._run.has_saved() else {}
        flags = as_typed({"spec": self._run.settings_file, **continued, **remedy.changes})
        return f"{worded(error.message, in_terminal)} {remedy.lead} {shell_line([sys.executable, sys.argv[0], *flags])}"

    def record(self, event: Event) -> None:
        with self._recording:
            if self._run is None or self._recorder is None or self._ended.is_set():
                return
            fields = json.loads(event.as_json())
            if event.event not in FINAL:
                self._state = "running"
                self._has_trained |= event.event == "step"
                self._recorder.add(fields)
                self._publish(self._recorder)
                return
            self._ended.set()
            if event.event != "error":
                self._recorder.close(fields, state=event.event)
                return
            if event.refused and self._resumed_with is not None and not self._has_trained:
                self._recorder.close(fields, **self._recorder.refused(fields, self._resumed_with))
                return
            self._recorder.close(fields, state="failed", error=event.message)
            if event.refused and self._created and not self._run.checkpoints():  # a refusal leaves no folder behind
                self._stack.close()
                remove_created(self._created)
