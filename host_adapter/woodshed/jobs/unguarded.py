"""Orders for a trainer with no guard: the script run alone, or one whose guard was killed."""

import os
from contextlib import suppress

import psutil

from woodshed_schemas.errors import WoodshedError
from woodshed_schemas.files import read_text
from woodshed_schemas.runs.folder import AFTER_EPOCH, RunFolder, Status

from ..guard.machine import KILL_AFTER, Machine, Order, patience
from ..guard.tree import Tree, alive, find, until
from .status import trainer_of


def _request(run: RunFolder, tree: Tree, text: str = "") -> None:
    try:
        run.stop_file.write_text(text)
    except OSError:
        tree.terminate()
    tree.thaw()


def _force(trainer: psutil.Process, tree: Tree) -> None:
    tree.terminate()
    until(lambda: not alive(trainer), KILL_AFTER, 0.02)
    tree.kill()


def force(status: Status) -> None:
    trainer = find(status.pid, status.pid_created)
    if trainer:
        _force(trainer, Tree(trainer))


def carry_out(run: RunFolder, status: Status, order: Order) -> None:
    trainer = trainer_of(run, status)
    if not trainer:
        return
    tree = Tree(trainer)
    stopping = run.stop_file.exists() and AFTER_EPOCH not in read_text(run.stop_file)
    if order == "release":
        raise WoodshedError("No host is there to restart this run; stop it to give its memory back, then resume it.")
    if order == "resume":
        tree.thaw()
    elif order in ("pause", "after_epoch"):
        if not stopping:
            tree.freeze() if order == "pause" else _request(run, tree, AFTER_EPOCH)
    else:
        _request(run, tree)
        if order == "force":
            _force(trainer, tree)
        elif order == "stop" and stopping:
            tree.terminate()


def stop_and_wait(run: RunFolder, status: Status, grace: float) -> None:
    """Climb the whole ladder, and return when nothing of the tree is left."""
    trainer = trainer_of(run, status)
    if trainer:
        tree = Tree(trainer)
        _request(run, tree)
        allowed = patience(Machine("stopping"), grace, status.clip_and_save_seconds, saving=False)
        until(lambda: not alive(trainer), allowed or grace, 0.02)
        _force(trainer, tree)
    if psutil.POSIX:
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                # Orphans keep the guard's session, whose number can't be reused while one of them lives.
                if os.getsid(process.pid) == status.guard_pid and not psutil.pid_exists(status.guard_pid):
                    Tree(process).kill()
