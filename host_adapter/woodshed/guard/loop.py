"""The guard's loop: it tells the state machine what happens, and does what the machine answers."""

import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from woodshed_schemas.files import read_text, remove_file
from woodshed_schemas.runs.recorder import RESTORE_SECONDS, Fields, Recorder

from . import orders
from .awake import Awake
from .config import GuardConfig
from .host_pipe import HostPipe
from .machine import FINALS, Action, Death, Happening, Machine, Said, advance, judge, patience, public_state
from .trainer import Trainer, missing_outputs
from .tree import alive, until

if sys.platform == "win32":
    from .windows import WindowsTree as SystemTree
else:
    from .tree import PosixTree as SystemTree


_TICK_SECONDS = 0.065  # how soon an order is seen
_HOST_CHECK_SECONDS = 0.25
_DRAIN_SECONDS = 1.0
_DRAIN_BATCHES = 100  # more than a dead trainer's pipes can still hold
_FINAL_EVENTS: dict[str, Said] = {"done": "said_done", "stopped": "said_stopped", "error": "said_error"}


class Guard:
    def __init__(self, config: GuardConfig, recorder: Recorder, host_pipe: HostPipe) -> None:
        self.host_pipe = host_pipe
        self.config = config
        self.recorder = recorder
        self.tree = SystemTree()
        self.machine = Machine()
        self.awake = Awake()
        self.host: psutil.Process | None = None
        with suppress(psutil.Error):
            self.host = psutil.Process(config.host_pid)
        self.signalled = False
        for name in ("SIGTERM", "SIGINT", "SIGHUP"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda *_: setattr(self, "signalled", True))
        if hasattr(signal, "SIGCHLD"):  # if the host ignored it, the trainer's exit code would be lost
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.checkpoint: object = None
        self.unacknowledged: list[str] = []
        self.clock = 0.0  # stands still during a pause
        self.mode_began = 0.0  # when the present mode began, on that clock
        self.has_trained = False  # whether the job has done anything that a refusal would belie
        self.step_seconds = 0.0
        self.last_sent: tuple[str, bool, int] | None = None
        self.launch()
        if config.warning:
            recorder.add({"event": "warning", "message": config.warning})

    def launch(self) -> None:
        remove_file(Path(self.config.stop_file))
        self.trainer = Trainer(self.config, self.tree, self.clock)
        self.stop_text: str | None = None  # what the stop file should hold, once a stop was requested
        self.final: Fields = {}  # held back until the tree is reaped and the claim checked
        self.sent_event = self.saving = self.warned = False
        self.last_step: float | None = None
        self.last_output = self.clock
        self.bytes_read = 0
        self.recorder.status |= {"pid": self.trainer.pid, "pid_created": self.trainer.created}

    def advance(self, happening: Happening) -> None:
        before = self.machine
        self.machine, actions = advance(before, happening)
        if self.machine.mode != before.mode or "kill" in actions:
            self.mode_began = self.clock
        for action in actions:
            self.perform(action)

    def perform(self, action: Action) -> None:
        if action == "launch":
            self.has_trained = True
            self.launch()
        elif action in ("request", "request_after_epoch"):
            self.stop_text = "" if action == "request" else self.config.after_epoch
            try:
                Path(self.config.stop_file).write_text(self.stop_text)
            except OSError:  # the disk is full or the folder gone; the trainer takes this as a stop too
                self.machine = replace(self.machine, rung="terminate")
                self.tree.terminate()
        else:
            getattr(self.tree, action)()

    def receive_event(self, fields: Fields) -> None:
        kind = fields["event"]
        self.sent_event = True
        said = _FINAL_EVENTS.get(kind)
        if said:
            if self.machine.said is None or said == "said_error" != self.machine.said:
                self.final = fields
            self.advance(said)
            return
        self.has_trained |= kind in ("step", "checkpoint")
        if kind == "step":
            self.step_seconds = 0 if self.last_step is None else self.clock - self.last_step
            self.last_step = self.clock
        elif kind == "checkpoint":
            self.checkpoint = fields.get("path")
        if kind in ("phase", "step"):
            self.saving = fields.get("phase") == "save"
        self.recorder.add(fields)

    def host_gone(self) -> bool:
        return self.host is None or not alive(self.host)

    def check_folder(self) -> None:
        """A living trainer's unsaved work waits for a folder that may be put back."""
        location = self.recorder.folder.location()
        if location == "deleted" or (location != "here" and self.machine.mode == "released"):
            self.advance("leave")
        elif location == "replaced":
            # The trainer would write into someone else's folder, so it gets no chance to save.
            raise OSError(f"another folder has taken the place of {self.config.run}")

    def take_orders(self) -> list[str]:
        try:
            names = os.listdir(self.config.run)
        except OSError:
            return []
        has_stop_file = os.path.basename(self.config.stop_file) in names
        if self.stop_text is not None and not has_stop_file and self.machine.mode != "released":
            with suppress(OSError):  # it was deleted, and the trainer may not have seen it
                Path(self.config.stop_file).write_text(self.stop_text)
        elif self.machine.rung == "none" and has_stop_file:
            time.sleep(0.25)  # someone else made it, and may not have written its text yet
            self.advance("after_epoch" if self.config.after_epoch in read_text(self.config.stop_file) else "leave")
        taken = orders.addressed_here(names)
        for name, order in taken:
            if name not in self.unacknowledged:
                self.advance(order)
        return [name for name, _ in taken]

    def check_deadlines(self) -> None:
        timeouts = self.config.timeouts
        work = self.recorder.status.get("clip_and_save_seconds", self.step_seconds)
        allowed = patience(self.machine, timeouts.grace, work, self.saving)
        if allowed is not None and self.clock - self.mode_began > allowed:
            self.advance("overdue")
        if self.trainer.bytes_read != self.bytes_read:
            self.last_output = self.clock
            self.bytes_read = self.trainer.bytes_read
            self.warned = False
        silence = self.clock - self.last_output
        if not self.warned and silence > max(timeouts.silence_warning, 10 * max(work, self.step_seconds)):
            self.warned = True
            message = f"The trainer has shown no sign of life for {silence:.0f} s; if it is stuck, stop and resume it."
            self.recorder.add({"event": "warning", "message": message})
        if timeouts.silence_limit is not None and silence > timeouts.silence_limit:
            self.advance("silent")

    def read_remaining_events(self) -> None:
        """Whatever escaped the tree may hold a pipe open for good, so silence ends this too, and so does no end."""
        for _ in range(_DRAIN_BATCHES):
            arrived: list[Fields] = []
            deadline = time.monotonic() + _DRAIN_SECONDS
            while not (arrived or self.trainer.drained() or time.monotonic() > deadline):
                arrived = self.trainer.events(0.005)
            if not arrived:
                return
            for fields in arrived:
                self.receive_event(fields)
            self.publish()

    def handle_exit(self) -> None:
        """The trainer has exited: kill its tree, read its last events, and decide what its end was."""
        self.tree.kill()
        self.read_remaining_events()
        machine = self.machine
        kind = self.trainer.death()
        if kind == "killed" and machine.said is None and machine.rung in ("none", "request"):
            until(self.host_gone, 0.5)  # whoever kills both may begin with either
        missing = missing_outputs(self.final, self.config) if machine.said == "said_done" else []
        verdict = judge(machine, Death(kind, not missing, self.host_gone()))
        if verdict == "stopped" and machine.said is None:
            standing = {"global_step": self.recorder.status["global_step"], "checkpoint": self.checkpoint}
            self.final = {"event": "stopped", **standing, "reason": "the stop was forced"}
            if machine.mode in ("releasing", "restarting"):
                message = "The trainer did not save in time and was killed; it will go on from its last checkpoint."
                self.recorder.add({"event": "warning", "message": message})
        elif verdict in ("failed", "interrupted") and machine.said != "said_error":
            self.final = {"event": "error", "message": self.trainer.with_tail(self.cause(verdict, missing))}
        self.advance(verdict)
        if self.machine.mode == "released":
            self.recorder.add({"event": "note", "message": "Paused, with the trainer's memory given back."})

    def cause(self, verdict: str, missing: list[str]) -> str:
        if missing:
            return f"The trainer said that it was done, but {missing[0]} is missing or empty; resume to write it again."
        if self.machine.silenced:
            limit = self.config.timeouts.silence_limit
            return (
                f"The trainer showed no sign of life for {limit:g} s and was ended; resume it, or raise silence_limit."
            )
        if verdict == "interrupted":
            return "The trainer was killed, and the program that started it is gone; resume the run to carry on."
        return self.trainer.cause()

    def publish(self) -> None:
        state = public_state(self.machine, self.sent_event)
        self.awake.hold(state != "paused")
        released = self.machine.mode == "released"
        wrote_events = self.recorder.publish(state=state, released=released)
        # The host is sent each change of state, so that it knows even while it can't read the folder.
        standing = (state, released, self.trainer.pid)
        if standing != self.last_sent:
            self.last_sent = standing
            self.host_pipe.send({"status": {**self.recorder.status, "updated": time.time()}})
        elif wrote_events:
            self.host_pipe.notify()

    def run(self) -> None:
        last_tick = host_checked = restored = tree_refreshed = time.monotonic()
        while self.machine.mode not in FINALS:
            arrived = self.trainer.events(_TICK_SECONDS)
            now = time.monotonic()
            if public_state(self.machine, self.sent_event) != "paused":
                self.clock += min(now - last_tick, 1)  # a longer gap means that the whole machine slept
            last_tick = now
            for fields in arrived:
                self.receive_event(fields)
            self.check_folder()
            self.unacknowledged = self.take_orders()
            if now - host_checked > _HOST_CHECK_SECONDS:
                host_checked = now
                if self.signalled or (not self.config.detach and self.host_gone()):
                    self.advance("leave")
            if now - restored > RESTORE_SECONDS:
                restored = now
                self.recorder.restore()
            if now - tree_refreshed > 1:
                tree_refreshed = now
                self.tree.refresh()
            if self.machine.mode not in ("released", *FINALS):
                self.handle_exit() if self.trainer.exited() else self.check_deadlines()
            if self.machine.mode not in FINALS:
                self.publish()
                self.acknowledge_orders()

    def acknowledge_orders(self) -> None:
        """An order is acknowledged by removing it: a release, only once the memory is back."""
        for name in self.unacknowledged:
            if not (name.endswith("release") and self.machine.mode == "releasing"):
                with suppress(OSError):
                    Path(self.config.run, name).unlink()
