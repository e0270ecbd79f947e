"""Keeping the computer from sleeping where no guard does it: in a standalone run, and in the slow commands."""

from contextlib import AbstractContextManager, nullcontext


def awake() -> AbstractContextManager[object]:
    try:
        from wakepy import keep
    except ImportError:  # another program's interpreter, lent for its torch
        return nullcontext()
    return keep.running(on_fail="pass")  # a server has no desktop to ask, and doesn't sleep
