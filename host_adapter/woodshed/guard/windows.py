"""The tree on Windows: a job object, which no descendant leaves and which dies with the guard."""

import ctypes
import subprocess
import sys
from contextlib import suppress
from ctypes import wintypes
from typing import Any

import psutil

from .tree import OwnTree

assert sys.platform == "win32"

_CREATE_SUSPENDED = 0x4
_KILL_ON_JOB_CLOSE = 0x2000
_PROCESS_ID_LIST = 3
_EXTENDED_LIMITS = 9
_SET_QUOTA_AND_TERMINATE = 0x101

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE


class _BasicLimits(ctypes.Structure):
    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("classes", wintypes.DWORD * 2),
    )


class _ExtendedLimits(ctypes.Structure):
    _fields_ = (("basic", _BasicLimits), ("io", ctypes.c_uint64 * 6), ("memory", ctypes.c_size_t * 4))


class _ProcessIds(ctypes.Structure):
    _fields_ = (("assigned", wintypes.DWORD), ("listed", wintypes.DWORD), ("pids", ctypes.c_size_t * 4096))


def _checked(result: int | None) -> int:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


class WindowsTree(OwnTree):
    def __init__(self) -> None:
        super().__init__()
        self._suspended: set[psutil.Process] = set()
        self._job = wintypes.HANDLE(_checked(_kernel.CreateJobObjectW(None, None)))
        timeouts = _ExtendedLimits(_BasicLimits(flags=_KILL_ON_JOB_CLOSE))
        size = ctypes.sizeof(timeouts)
        _checked(_kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, ctypes.byref(timeouts), size))

    def launch(self, argv: list[str], environment: dict[str, str], **options: Any) -> "subprocess.Popen[bytes]":
        # Born suspended, so that it is in the job before it can start a child of its own.
        child = super().launch(argv, environment, creationflags=_CREATE_SUSPENDED)
        try:
            handle = wintypes.HANDLE(_checked(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, child.pid)))
            try:
                _checked(_kernel.AssignProcessToJobObject(self._job, handle))
            finally:
                _kernel.CloseHandle(handle)
        except OSError:
            child.kill()
            raise
        psutil.Process(child.pid).resume()
        return child

    def _extra_members(self) -> set[psutil.Process]:
        ids = _ProcessIds()
        found = set()
        _kernel.QueryInformationJobObject(self._job, _PROCESS_ID_LIST, ctypes.byref(ids), ctypes.sizeof(ids), None)
        for pid in ids.pids[: ids.listed]:
            with suppress(psutil.Error):
                found.add(psutil.Process(pid))
        return found

    def _suspend(self, processes: set[psutil.Process]) -> None:
        self._each(psutil.Process.suspend, processes - self._suspended)
        self._suspended |= processes

    def thaw(self) -> None:
        self._each(psutil.Process.resume, self._suspended)
        self._suspended = set()

    def kill(self) -> None:
        _kernel.TerminateJobObject(self._job, 1)
        super().kill()

    def refresh(self) -> None:
        """The job object keeps track by itself."""
