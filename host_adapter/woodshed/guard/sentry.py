"""The sentry's process: it ends a short command's trainer, and clears its scratch files, when the host can't.

It is a process of its own because a trainer inside one long operation runs no Python, and so can notice nothing.
"""

import json
import os
import sys
import threading
from pathlib import Path

from woodshed_schemas.scratch import clear

from .tree import Tree, alive, living

_LOOK_SECONDS = 0.25
DISMISSAL = b"\n"  # the host's last word, after which it clears the folder itself


def main() -> None:
    """The first line of stdin names the folder and the host, and the second the trainer."""
    first = sys.stdin.buffer.readline()
    if not first:
        return
    given = json.loads(first)
    host = living(given["host"])
    second = sys.stdin.buffer.readline()
    trainer = living(int(second)) if second.strip() else None
    over = threading.Event()
    dismissed = threading.Event()

    def listen() -> None:
        if second == DISMISSAL or sys.stdin.buffer.readline() == DISMISSAL:
            dismissed.set()
        over.set()

    threading.Thread(target=listen, daemon=True).start()
    tree = Tree(trainer)
    # The end of stdin is not enough, since a process that the host forked may hold the pipe open.
    while host and alive(host) and not over.is_set():
        tree.refresh()  # a worker can't be found once its parent has gone
        if not (trainer and alive(trainer)):
            tree.kill()
        over.wait(_LOOK_SECONDS)
    tree.kill()
    if not dismissed.is_set():
        clear(Path(given["scratch"]))
    os._exit(0)  # the thread may still be reading
