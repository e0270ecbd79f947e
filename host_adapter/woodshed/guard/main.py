"""The guard's loop: it tells the state machine what happens, and does what the machine answers."""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from . import orders
from .brief import ALREADY_RUNNING, Brief, Limits
from .machine import FINALS, Action, Death, Happening, Machine, Said, advance, judge, patience, public_state
from .records import HostLine, Records, read_text
from .trainer import Trainer, undelivered
from .tree import alive, own_tree, until
from .wire import Fields

_TICK = 0.065  # how soon an order is seen
_LOOK_AT_HOST = 0.25
_SILENCE, _BACKLOG = 1.0, 100  # seconds and batches: more than a dead trainer's pipes can still hold
_LAST_WORDS: dict[str, Said] = {"done": "said_done", "stopped": "said_stopped", "error": "said_error"}


class Guard:
    def __init__(self, brief: Brief, records: Records) -> None:
        self.brief, self.records, self.tree = brief, records, own_tree()
        self.machine = Machine()
        self.host: psutil.Process | None = None
        with suppress(psutil.Error):
            self.host = psutil.Process(brief.host_pid)
        self.signalled = False
        for name in ("SIGTERM", "SIGINT", "SIGHUP"):
            if hasattr(signal, name):
                signal.signal(getattr(signal, name), lambda *_: setattr(self, "signalled", True))
        if hasattr(signal, "SIGCHLD"):  # if the host ignored it, the trainer's exit code would be lost
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.checkpoint: object = None
        self.unanswered: list[str] = []
        self.clock = 0.0  # stands still during a pause
        self.entered = 0.0  # when the present mode began, on that clock
        self.under_way = False  # whether the job has done anything that a refusal would belie
        self.step_seconds = 0.0
        self.launch()

    def launch(self) -> None:
        Path(self.brief.stop_file).unlink(missing_ok=True)
        self.trainer = Trainer(self.brief, self.tree, self.clock)
        self.final: Fields = {}  # held back until the tree is reaped and the claim checked
        self.heard = self.saving = self.warned = False
        self.last_step: float | None = None
        self.last_sign, self.bytes_heard = self.clock, 0
        self.records.status |= {"pid": self.trainer.pid, "pid_created": self.trainer.created}

    def happen(self, happening: Happening) -> None:
        before = self.machine
        self.machine, actions = advance(before, happening)
        if self.machine.mode != before.mode or "kill" in actions:
            self.entered = self.clock
        for action in actions:
            self.act(action)

    def act(self, action: Action) -> None:
        if action == "launch":
            self.under_way = True
            self.launch()
        elif action in ("request", "request_after_epoch"):
            try:
                Path(self.brief.stop_file).write_text("" if action == "request" else self.brief.after_epoch)
            except OSError:  # the disk is full or the folder gone; the trainer takes this as a stop too
                self.machine = replace(self.machine, rung="terminate")
                self.tree.terminate()
        else:
            getattr(self.tree, action)()

    def hear(self, fields: Fields) -> None:
        kind, self.heard = fields["event"], True
        if said := _LAST_WORDS.get(kind):
            if self.machine.said is None or said == "said_error" != self.machine.said:
                self.final = fields
            self.happen(said)
            return
        self.under_way |= kind in ("step", "checkpoint")
        if kind == "step":
            self.step_seconds = 0 if self.last_step is None else self.clock - self.last_step
            self.last_step = self.clock
        elif kind == "checkpoint":
            self.checkpoint = fields.get("path")
        if kind in ("phase", "step"):
            self.saving = fields.get("phase") == "save"
        self.records.add(fields)

    def host_gone(self) -> bool:
        return self.host is None or not alive(self.host)

    def mind_home(self) -> None:
        """A living trainer's unsaved work waits for a folder that may be put back."""
        fate = self.records.home.fate()
        if fate == "deleted" or (fate != "here" and self.machine.mode == "released"):
            self.happen("leave")
        elif fate == "replaced":  # the trainer would write into someone else's folder, so it gets no chance to save
            raise OSError(f"another folder has taken the place of {self.brief.run}")

    def take_orders(self) -> list[str]:
        try:
            names = os.listdir(self.brief.run)
        except OSError:
            return []
        if self.machine.rung == "none" and os.path.basename(self.brief.stop_file) in names:
            time.sleep(0.25)  # someone else made it, and may not have written its text yet
            self.happen("after_epoch" if self.brief.after_epoch in read_text(self.brief.stop_file) else "leave")
        taken = orders.addressed_here(names)
        for name, order in taken:
            if name not in self.unanswered:
                self.happen(order)
        return [name for name, _ in taken]

    def mind_deadlines(self) -> None:
        limits = self.brief.limits
        work = self.records.status.get("clip_and_save_seconds", self.step_seconds)
        allowed = patience(self.machine, limits.grace, work, self.saving)
        if allowed is not None and self.clock - self.entered > allowed:
            self.happen("overdue")
        if self.trainer.bytes_heard != self.bytes_heard:
            self.last_sign, self.bytes_heard, self.warned = self.clock, self.trainer.bytes_heard, False
        silence = self.clock - self.last_sign
        if not self.warned and silence > max(limits.silence_warning, 10 * max(work, self.step_seconds)):
            self.warned = True
            message = f"The trainer has shown no sign of life for {silence:.0f} s; if it is stuck, stop and resume it."
            self.records.add({"event": "warning", "message": message})
        if limits.silence_limit is not None and silence > limits.silence_limit:
            self.happen("silent")

    def hear_out(self) -> None:
        """Whatever escaped the tree may hold a pipe open for good, so silence ends this too, and so does no end."""
        for _ in range(_BACKLOG):
            arrived: list[Fields] = []
            deadline = time.monotonic() + _SILENCE
            while not (arrived or self.trainer.drained() or time.monotonic() > deadline):
                arrived = self.trainer.events(0.005)
            if not arrived:
                return
            for fields in arrived:
                self.hear(fields)
            self.publish()

    def bury(self) -> None:
        """The trainer has exited: clear away its tree, hear it out, and decide what its end was."""
        self.tree.kill()
        self.hear_out()
        machine, kind = self.machine, self.trainer.death()
        if kind == "killed" and machine.said is None and machine.rung in ("none", "request"):
            until(self.host_gone, 0.5)  # whoever kills both may begin with either
        missing = undelivered(self.final, self.brief) if machine.said == "said_done" else []
        verdict = judge(machine, Death(kind, not missing, self.host_gone()))
        if verdict == "stopped" and machine.said is None:
            standing = {"global_step": self.records.status["global_step"], "checkpoint": self.checkpoint}
            self.final = {"event": "stopped", **standing, "reason": "the stop was forced"}
            if machine.mode in ("releasing", "restarting"):
                message = "The trainer did not save in time and was killed; it will go on from its last checkpoint."
                self.records.add({"event": "warning", "message": message})
        elif verdict in ("failed", "interrupted") and machine.said != "said_error":
            self.final = {"event": "error", "message": self.trainer.with_tail(self.cause(verdict, missing))}
        self.happen(verdict)
        if self.machine.mode == "released":
            self.records.add({"event": "note", "message": "Paused, with the trainer's memory given back."})

    def cause(self, verdict: str, missing: list[str]) -> str:
        if missing:
            return f"The trainer said that it was done, but {missing[0]} is missing or empty; resume to write it again."
        if self.machine.silenced:
            limit = self.brief.limits.silence_limit
            return (
                f"The trainer showed no sign of life for {limit:g} s and was ended; resume it, or raise silence_limit."
            )
        if verdict == "interrupted":
            return "The trainer was killed, and the program that started it is gone; resume the run to carry on."
        return self.trainer.cause()

    def publish(self) -> None:
        self.records.publish(state=public_state(self.machine, self.heard), released=self.machine.mode == "released")

    def run(self) -> None:
        ticked = looked = tended = time.monotonic()
        while self.machine.mode not in FINALS:
            arrived = self.trainer.events(_TICK)
            now = time.monotonic()
            if public_state(self.machine, self.heard) != "paused":
                self.clock += min(now - ticked, 1)  # a longer gap means that the whole machine slept
            ticked = now
            for fields in arrived:
                self.hear(fields)
            self.mind_home()
            self.unanswered = self.take_orders()
            if now - looked > _LOOK_AT_HOST:
                looked = now
                if self.signalled or (not self.brief.detach and self.host_gone()):
                    self.happen("leave")
            if now - tended > 1:
                tended = now
                self.tree.tend()
            if self.machine.mode not in ("released", *FINALS):
                self.bury() if self.trainer.exited() else self.mind_deadlines()
            if self.machine.mode not in FINALS:
                self.publish()
                self.answer()

    def answer(self) -> None:
        """An order is answered by removing it: a release, only once the memory is back."""
        for name in self.unanswered:
            if not (name.endswith("release") and self.machine.mode == "releasing"):
                with suppress(OSError):
                    Path(self.brief.run, name).unlink()


def _new_lock(path: str) -> Any:
    # filelock imports hashlib, whose OpenSSL backend would be a sixth of the guard. Python's own hashes will do.
    if find_spec("_sha2") or find_spec("_sha512"):
        sys.modules.setdefault("_hashlib", None)  # type: ignore[arg-type]
    from filelock import FileLock

    return FileLock(path)


def _take_lock(lock: Any, brief: Brief) -> bool:
    """Wait out an earlier holder's last moments, but give way to any start that has come in between."""

    def settled() -> bool:
        with suppress(TimeoutError):
            lock.acquire(blocking=False)
        return lock.is_locked or read_text(brief.status_file) != brief.seen_status

    return until(settled, 10, 0.01) and read_text(brief.status_file) == brief.seen_status


def supervise(brief: Brief, host: HostLine) -> Fields:
    """See the run through, and return the farewell."""
    lock = _new_lock(brief.lock_file)
    try:
        if not _take_lock(lock, brief):
            return {"refusal": ALREADY_RUNNING.format(brief.run), "argument": "run"}
        orders.clear(Path(brief.run))
        records = Records(brief, host)
        records.status |= {"guard_pid": os.getpid(), "guard_created": psutil.Process().create_time()}
        guard = Guard(brief, records)
    except OSError as error:
        culprit = error.filename or brief.argv[0]
        argument = "python" if culprit == brief.argv[0] else "out"
        return {"refusal": f"The job can't start with {culprit} ({error.strerror}); check it.", "argument": argument}
    try:
        guard.publish()
        host.say({"status": records.status.copy()})
        guard.run()
        state, final = guard.machine.mode, guard.final
    except Exception as error:  # whatever it was, the tree must not outlive its guard, nor the status mislead
        guard.tree.kill()
        state, final = "failed", {"event": "error", "message": f"Supervision failed ({error}); resume to try again."}
    if guard.under_way and final.get("refused"):  # such as changed data, found by the trainer after a release
        final = {**final, "refused": False}
    failure = str(final.get("message") or "The trainer reported an error.") if final["event"] == "error" else None
    farewell = records.close(
        final, state=state, error=failure, rung=guard.machine.rung, released=False, seconds_left=None
    )
    if records.home.fate() != "here":  # whatever lies at its path now is not this job's to touch
        return farewell
    orders.clear(Path(brief.run))
    lock.release()
    # A detached job's folder is the only place where anyone could learn why it was refused.
    refused = final.get("refused") is True and brief.created and not brief.detach
    return records.withdraw(farewell) if refused and not any(Path(brief.run).glob("checkpoint-*")) else farewell


def main() -> None:
    values = json.loads(sys.stdin.buffer.readline())
    host = HostLine()
    host.say(supervise(Brief(**{**values, "limits": Limits(**values["limits"])}), host))
    host.close()
    os._exit(0)  # a reader may still be blocked on a pipe that an escaped process holds
