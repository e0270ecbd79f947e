"""What a family is given to make one take, and how it tells of its progress."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from woodshed_schemas.display.units import clock, duration
from woodshed_schemas.events import Phase
from woodshed_schemas.messages import setting

from ..runtime.hardware import Hardware
from ..runtime.watch import Watch, now
from .shelf import Shelf

T = TypeVar("T")

SLOW_SECONDS = 30  # a shorter wait needs no announcing


class Turn(NamedTuple):
    """A take's place among those that were asked for together."""

    phase: str = "sample"
    title: str = ""
    before: int = 0
    takes: int = 1


@dataclass(frozen=True)
class Rig:
    hardware: Hardware
    watch: Watch
    shelf: Shelf = field(default_factory=Shelf)
    turn: Turn = field(default_factory=Turn)

    def part(self, name: str, identity: Hashable, size: Callable[[], float], load: Callable[[], T]) -> T:
        """From the shelf, or loaded onto it. `identity` tells its files from any others, and `size` gives its bytes."""

        def announced() -> T:
            self.watch.check()
            self.watch.phase("load", 0, 1, name)
            part = load()
            self.watch.phase("load", 1, 1, name)
            return part

        return self.shelf.part((name, identity), self.hardware, size, announced)


class Progress:
    """One measure for all the takes, which moves with each pass of the network and once more for the sound."""

    def __init__(self, rig: Rig, passes: int, *, decoding: float = 0, fast_passes: int | None = None) -> None:
        """`decoding` is its time in passes. `fast_passes` are those of the few-step model, if there is another."""
        self._rig = rig
        self._passes = passes
        self._decoding = decoding
        self._fast_passes = fast_passes
        self._starts: list[float] = []
        self._pass_seconds: float | None = None

    def before_pass(self) -> None:
        self._time_pass()
        done = len(self._starts) - 1
        self._report(done, self._passes - done + self._decoding, f"shaping it, pass {done + 1} of {self._passes}")
        self._rig.watch.check()

    def after_passes(self) -> None:
        self._time_pass()
        self._report(self._passes, self._decoding, "finishing it")
        self._rig.watch.check()

    def decoded(self, seconds: float, length: float) -> None:
        share = min(1, seconds / length)
        detail = f"turning it into sound, {clock(share * length)} of {clock(length)}"
        self._report(self._passes, (1 - share) * self._decoding, detail)
        self._rig.watch.check()

    def finished(self) -> None:
        self._report(self._passes + 1, 0, "done")

    def _time_pass(self) -> None:
        """The first pass also pays for reading the weights and for choosing kernels, so the second gives the pace."""
        self._rig.hardware.synchronize()
        self._starts.append(now())
        timed = self._starts[1:] if len(self._starts) > 2 else self._starts
        if len(timed) > 1:
            self._pass_seconds = (timed[-1] - timed[0]) / (len(timed) - 1)
        if self._pass_seconds and len(self._starts) == 3 and not self._rig.turn.before:
            self._announce(self._pass_seconds)

    def _announce(self, pass_seconds: float) -> None:
        takes = self._rig.turn.takes
        seconds = takes * pass_seconds * (self._passes + self._decoding)
        if seconds < SLOW_SECONDS:
            return
        message = f"{'This' if takes == 1 else f'These {takes}'} will take about {duration(seconds)}."
        if self._fast_passes and self._fast_passes < self._passes:
            fast = takes * pass_seconds * (self._fast_passes + self._decoding)
            message = message + " With " + setting("fast", True) + f" it would take about {duration(fast)}."
        self._rig.watch.note(message)

    def _report(self, done: int, passes_left: float, detail: str) -> None:
        turn = self._rig.turn
        passes_left += (turn.takes - turn.before - 1) * (self._passes + self._decoding)
        self._rig.watch.emit(
            Phase(
                phase=turn.phase,
                done=turn.before * (self._passes + 1) + done,
                total=turn.takes * (self._passes + 1),
                detail=f"{turn.title}: {detail}" if turn.title else detail,
                seconds_left=None if self._pass_seconds is None else self._pass_seconds * passes_left,
            )
        )
