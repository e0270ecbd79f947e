"""A screen drawn by rich: in colour on a terminal, and with tables that fold to its width."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from .plain import Screen, Styled


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with a code of its own."""
        self.quiet = True
        raise BrokenPipeError


class ColourScreen(Screen):
    def __init__(self, stderr: bool) -> None:
        super().__init__(stderr)
        self.console = _Console(stderr=stderr, markup=False, emoji=False, highlight=False)
        if not self.console.is_terminal:
            self.console.width = 10_000  # a file or a pipe has no edge to fold a path at

    @property
    def is_interactive(self) -> bool:
        return self.console.is_interactive

    def line(self, line: Styled) -> None:
        """A long one is left for the terminal to wrap, so that a path can be copied whole."""
        self.console.print(Text(line.text, line.style), soft_wrap=True)

    def table(self, rows: Sequence[Sequence[Styled]], header: Sequence[str]) -> None:
        grid = Table(box=None, show_header=bool(header), pad_edge=False)
        for name in header or [""] * max(map(len, rows), default=0):
            grid.add_column(name, overflow="fold")
        for row in rows:
            grid.add_row(*(Text(cell.text, cell.style) for cell in row))
        for segments in self.console.render_lines(grid, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()  # cells are padded to the widest, which in a file can be very wide
            self.console.print(line, soft_wrap=True)
