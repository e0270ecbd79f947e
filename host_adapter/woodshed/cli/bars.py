"""Progress bars, for a terminal."""

from collections.abc import Callable, Iterable

from rich.console import RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column
from rich.text import Text

from woodshed_schemas.events import Event, Pace, Phase, Step

from .colour import ColourScreen
from .plain import Screen
from .progress import describe, print_notable

_STATES = {
    "paused": "Paused. `woodshed resume` wakes it.",
    "stopping": "Saving and stopping. Ctrl-C forces it, and loses the work since the last checkpoint.",
}


class Bars(Progress):
    """A bar for the steps, and one for whatever else is going on."""

    def __init__(self, screen: Screen, state: Callable[[], str]) -> None:
        assert isinstance(screen, ColourScreen)
        self._screen = screen
        self._state = state
        super().__init__(
            TextColumn("{task.description}", markup=False, table_column=Column(width=11, no_wrap=True)),
            BarColumn(12),
            TaskProgressColumn(table_column=Column(width=4)),
            TextColumn("{task.fields[left]}", markup=False, table_column=Column(width=16, no_wrap=True)),
            TextColumn("{task.fields[detail]}", markup=False, table_column=Column(ratio=1, no_wrap=True)),
            console=screen.console,
            refresh_per_second=2,
            transient=True,
            expand=True,
        )
        self._steps = self.add_task("Training", visible=False, left="", detail="")
        self._other = self.add_task("Starting", total=1, left="", detail="")

    def get_renderables(self) -> Iterable[RenderableType]:
        yield from super().get_renderables()
        notice = _STATES.get(self._state())
        if notice:
            yield Text(notice, "yellow")

    def show(self, event: Event) -> None:
        if isinstance(event, Step):
            self.update(self._other, visible=False)
            self._draw(event, event.global_step, event.total_steps)
        elif isinstance(event, Phase):
            self._draw(event, event.done, event.total)
        elif isinstance(event, Pace) and event.clip_seconds > 1 and event.total:
            # On a CPU one step can take minutes, so its clips get a bar too.
            left = (event.total - event.done) * event.clip_seconds
            self._draw(Phase(phase="this step", seconds_left=left), event.done, event.total)
        print_notable(event, self._screen)

    def _draw(self, event: Phase | Step, done: int, total: int) -> None:
        what, left, detail = describe(event)
        task = self._steps if isinstance(event, Step) else self._other
        self.update(task, description=what, completed=done, total=total or 1, visible=True, left=left, detail=detail)
