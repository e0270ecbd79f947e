"""Showing events as they come: as bars on a terminal, as occasional lines in a log, or as JSON."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from woodshed_schemas.display.printing import printable
from woodshed_schemas.display.units import duration, size
from woodshed_schemas.events import Event, Note, Phase, Preview, Step, Validation, Warn

from .plain import Screen
from .screen import console, near, say, spoken

Show = Callable[[Event], None]

_LINE_SECONDS = 15


def describe(event: Phase | Step) -> tuple[str, str, str]:
    """What is being done, the time left, and the details."""
    left = "" if event.seconds_left is None else f"{duration(event.seconds_left)} left"
    if isinstance(event, Step):
        loss = "" if event.loss is None else f", loss {event.loss:.4f}"
        return "Training", left, f"step {event.global_step}/{event.total_steps}{loss}, epoch {event.epoch}"
    amount = f"{size(event.done)} of {size(event.total)}, " if event.phase == "download" else ""
    return printable(event.title), left, printable(amount + event.detail)


def print_notable(event: Event, screen: Screen) -> None:
    """The events that deserve a line of their own."""
    if isinstance(event, Note):
        say(event.message, on=screen)
    elif isinstance(event, Warn):
        say("Warning: " + event.message, style="yellow", on=screen)
    elif isinstance(event, Preview):
        say(f"Step {event.global_step}: preview {near(event.path)}", style="dim", on=screen)
    elif isinstance(event, Validation) and event.loss is not None:
        against = "the starting adapter" if event.from_adapter else "the base model"
        if event.global_step and event.base_loss:
            against = f"{event.loss / event.base_loss - 1:+.1%} on {against}" + (", best yet" * event.best)
        say(f"Step {event.global_step}: held-out loss {event.loss:.4f} ({against})", style="dim", on=screen)


class _Lines:
    """A line when a phase first begins, at each tenth of the steps, and otherwise a few times a minute."""

    def __init__(self, screen: Screen, announce: bool) -> None:
        self._screen = screen
        self._announce = announce
        self._printed_at = time.monotonic()
        self._seen = set[str]()

    def show(self, event: Event) -> None:
        if isinstance(event, Phase | Step):
            done, total = (
                (event.done, event.total) if isinstance(event, Phase) else (event.global_step, event.total_steps)
            )
            milestone = event.phase if isinstance(event, Phase) else f"tenth {10 * done // max(1, total)}"
            if (self._announce and milestone not in self._seen) or time.monotonic() - self._printed_at > _LINE_SECONDS:
                self._seen.add(milestone)
                self._printed_at = time.monotonic()
                what, left, detail = describe(event)
                parts = (f"{what} {done / total:.0%}" if total else what, detail, left)
                say(", ".join(filter(None, parts)), on=self._screen)
        print_notable(event, self._screen)


@contextmanager
def job_progress(as_json: bool, state: Callable[[], str]) -> Iterator[Show]:
    """For `train` and `resume`, whose progress is their output."""
    if as_json:
        yield lambda event: print(spoken(event).as_json(), flush=True)
    else:
        with _display(console(), state, announce=True) as show:
            yield show


@contextmanager
def side_progress() -> Iterator[Show]:
    """For a command that has an answer to give. It goes to stderr, and a log hears only of slow work."""
    with _display(console(stderr=True), lambda: "running", announce=False) as show:
        yield show


@contextmanager
def _display(screen: Screen, state: Callable[[], str], *, announce: bool) -> Iterator[Show]:
    if screen.is_interactive:
        from .bars import Bars

        with Bars(screen, state) as bars:
            yield bars.show
    else:
        yield _Lines(screen, announce).show
