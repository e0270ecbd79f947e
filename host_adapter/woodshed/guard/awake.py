"""Keeping the computer from sleeping while a job works. The guard does it, since a paused trainer can't let go."""

import threading
from contextlib import suppress


class Awake:
    def __init__(self) -> None:
        self._release: threading.Event | None = None

    def hold(self, wanted: bool) -> None:
        """Returns at once, because a desktop can take seconds to answer. The hold also ends with this process."""
        if wanted and not self._release:
            self._release = threading.Event()
            threading.Thread(target=_hold_until, args=(self._release,), daemon=True).start()
        elif self._release and not wanted:
            self._release.set()
            self._release = None


def _hold_until(release: threading.Event) -> None:
    with suppress(ImportError):  # `woodshed doctor` names a missing library; no job should fail for this one
        from wakepy import keep

        with keep.running(on_fail="pass"):  # a server has no desktop to ask, and doesn't sleep
            release.wait()
