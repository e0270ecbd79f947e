"""A trainer and all of its descendants. This is the seam between POSIX and Windows."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_SUSPENDED = (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


def alive(process: psutil.Process) -> bool:
    try:
        running = process.is_running()
        if not running or sys.platform == "win32":  # which has no zombies, and lists every process to give a status
            return running
        # On Linux the first thread shows as a zombie while the others are still on their way out.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False
    except OSError:  # out of descriptors, which is no sign of its death
        return True


def exists(pid: int | None) -> bool:
    with suppress(psutil.Error, ValueError, OverflowError):
        return bool(pid) and alive(psutil.Process(pid))
    return False


def living(pid: int) -> psutil.Process | None:
    """For a pid that is known to be current. One that was recorded needs `find`."""
    with suppress(psutil.Error):
        return psutil.Process(pid)
    return None


def frozen(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() in _SUSPENDED
    return False


def find(pid: int | None, created: float | None) -> psutil.Process | None:
    """The living process that was recorded so, and never another that has its pid now."""
    if pid and created is not None:
        with suppress(psutil.Error, ValueError, OverflowError):
            process = psutil.Process(pid)
            if abs(process.create_time() - created) < 0.005 and alive(process):
                return process
    return None


def until(condition: Callable[[], object], seconds: float, pause: float = 0.002) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


class Tree:
    """The processes found by walking down from `root`, and any found so before. psutil never signals a reused pid."""

    def __init__(self, root: psutil.Process | None = None) -> None:
        self._known = {root} if root else set()

    def _extra_members(self) -> set[psutil.Process]:
        """Members that a walk from the known ones might miss."""
        return set()

    def members(self) -> set[psutil.Process]:
        members = self._extra_members()
        for process in self._known - members:
            with suppress(psutil.Error):
                members |= set() if process in members else {process, *process.children(recursive=True)}
        self._known = set(filter(alive, members))
        return self._known

    def _each(self, act: Callable[[psutil.Process], None], processes: set[psutil.Process]) -> None:
        for process in processes:
            with suppress(psutil.Error):
                act(process)

    def freeze(self) -> None:
        """One pass would miss a child forked during it, so walk again until nothing is new."""
        held: set[psutil.Process] = set()
        while new := self.members() - held:
            self._suspend(new)
            held |= new

    def _suspend(self, processes: set[psutil.Process]) -> None:
        # Windows counts suspensions, so a second one would need a second resume.
        self._each(psutil.Process.suspend, {process for process in processes if not frozen(process)})
        until(lambda: all(frozen(process) or not alive(process) for process in processes), 1)

    def thaw(self) -> None:
        self._each(psutil.Process.resume, self.members())

    def terminate(self) -> None:
        """Windows has no polite signal: there the stop file has to do until the kill."""
        if sys.platform != "win32":
            self._each(psutil.Process.terminate, self.members())

    def kill(self) -> None:
        """Return once all are dead. A process stuck in the kernel can't be waited for forever."""

        def none_left() -> bool:
            self._each(psutil.Process.kill, members := self.members())
            return not members

        until(none_left, 10)

    def refresh(self) -> None:
        """Housekeeping, to be done about once a second."""
        self.members()


class OwnTree(Tree):
    """The tree of a trainer that this process launches."""

    def launch(self, argv: list[str], environment: dict[str, str], **options: Any) -> "subprocess.Popen[bytes]":
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(
            argv, env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, bufsize=0, **options
        )
        self._known = {psutil.Process(self._child.pid)}
        return self._child


if sys.platform != "win32":

    def _is_guards_helper(process: psutil.Process) -> bool:
        """Such as macOS's caffeinate, which must be neither frozen nor waited for. The trainer has its own group."""
        with suppress(OSError):
            return os.getpgid(process.pid) == os.getpgrp()
        return False

    class PosixTree(OwnTree):
        """A process group, and a walk for those that leave it, as torchrun's workers do.

        The group lies within the guard's session. Should the guard be killed while the group is
        frozen, the kernel therefore wakes it and sends it SIGHUP.
        """

        def __init__(self) -> None:
            super().__init__()
            # Orphans then come to this process instead of to init, so not even a daemon gets away.
            self._adopts = sys.platform == "linux" and not ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

        def launch(self, argv: list[str], environment: dict[str, str], **options: Any) -> "subprocess.Popen[bytes]":
            return super().launch(argv, environment, process_group=0)

        def _extra_members(self) -> set[psutil.Process]:
            found = set(psutil.Process().children(recursive=True))
            for pid in () if self._adopts else psutil.pids():
                with suppress(OSError, psutil.Error):
                    if pid and pid != os.getpid() and os.getsid(pid) == os.getpid():
                        found.add(psutil.Process(pid))
            return {process for process in found if not _is_guards_helper(process)}

        def _signal_group(self, number: int) -> None:
            if self._child.returncode is None:  # once it is reaped, its number may be another group's
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._child.pid, number)

        def freeze(self) -> None:
            self._signal_group(signal.SIGSTOP)
            super().freeze()

        def kill(self) -> None:
            self._signal_group(signal.SIGKILL)
            super().kill()
            self.refresh()

        def refresh(self) -> None:
            if not self._adopts:
                super().refresh()
                return
            # Reap adopted orphans. The trainer is left to its Popen, which would otherwise lose the exit code.
            with suppress(ChildProcessError):
                while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    if dead.si_pid != self._child.pid or self._child.returncode is not None:
                        os.waitpid(dead.si_pid, 0)
                    elif self._child.poll() is None:
                        break
