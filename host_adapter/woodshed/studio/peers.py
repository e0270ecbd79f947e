"""Whose program is at the other end of a loopback connection."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

import psutil

Address = tuple[str, int]

_ROOT = 0  # can read the token anyway, and relays the connections of a Windows browser to WSL


def is_this_user(client: Address, server: Address) -> bool:
    if sys.platform == "win32":  # where only an administrator can read another user's command lines
        return True
    owner = _owner_on_linux(client, server)
    if owner is not None:
        return owner in (os.getuid(), _ROOT)
    return any(_holds(process, client, server) for process in psutil.process_iter())


def _owner_on_linux(client: Address, server: Address) -> int | None:
    """The kernel's table names a socket's user even where a sandbox hides the browser's descriptors."""
    ends = [_as_listed(*client), _as_listed(*server)]
    with suppress(OSError):
        for row in Path("/proc/net/tcp").read_text().splitlines():
            _, local, remote, _, _, _, _, user, _, inode, *_ = row.split()
            if [local, remote] == ends and inode != "0":  # a closed socket has no inode, and is listed as root's
                return int(user)
    return None


def _as_listed(host: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"


def _holds(process: psutil.Process, client: Address, server: Address) -> bool:
    """Whether it is this user's process, and has that connection open."""
    with suppress(psutil.Error, OSError):
        if process.uids().real == os.getuid():
            return any((held.laddr, held.raddr) == (client, server) for held in process.net_connections("tcp4"))
    return False
