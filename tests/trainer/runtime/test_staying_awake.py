import os
import subprocess
import sys

from tests.host.scripted import LONG, posix

_AS_A_MAC = """
import platform, sys
platform.system = lambda: "Darwin"
from woodshed_trainer.process.script import main
main(sys.argv[1:])
"""


@posix
def test_a_trainer_with_no_guard_keeps_the_computer_awake_until_it_exits(tmp_path):
    (tmp_path / "caffeinate").write_text('#!/bin/sh\necho held >&2\nexec "$@"\n')
    (tmp_path / "caffeinate").chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = [sys.executable, "-c", _AS_A_MAC, "--command", "inspect", "--spec", "-"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=pipe) as trainer:
        assert trainer.stderr.readline() == b"held\n"
        trainer.communicate(b"{}", timeout=LONG)  # caffeinate shares stderr, so this waits for its end too
