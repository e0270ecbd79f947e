"""wakepy is told that this is a Mac, and given a scripted caffeinate that notes its pid."""

import os
from contextlib import suppress

import psutil
import pytest

from tests.host.scripted import LONG, eventually, posix
from woodshed.guard.tree import alive, frozen
from woodshed.jobs import guard_connection

pytestmark = posix


@pytest.fixture
def holders(tmp_path, monkeypatch):
    noted = tmp_path / "holders"
    noted.touch()
    (tmp_path / "caffeinate").write_text(f'#!/bin/sh\necho $$ >> "{noted}"\nexec "$@"\n')
    (tmp_path / "caffeinate").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    argv = guard_connection.guard_argv()
    program = argv.index("-c") + 1
    argv[program] = "import platform; platform.system = lambda: 'Darwin'; " + argv[program]
    monkeypatch.setattr(guard_connection, "guard_argv", lambda: argv)

    def living():
        found = []
        for pid in noted.read_text().split():
            with suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(int(pid)))
        return list(filter(alive, found))

    return living


@pytest.mark.parametrize("release", [False, True])
def test_the_computer_is_kept_awake_only_while_the_job_works(holders, running, release):
    eventually(holders)
    running.pause(release=release)
    eventually(lambda: not holders())
    running.resume()
    eventually(holders)
    (holder,) = holders()
    assert not frozen(holder)
    running.stop()
    assert running.wait(LONG).state == "stopped"
    eventually(lambda: not holders())
