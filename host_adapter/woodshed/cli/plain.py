"""A screen that needs no library: lines and aligned columns, without colour or bars."""

import sys
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple


class Styled(NamedTuple):
    text: str
    style: str = ""


class Screen:
    def __init__(self, stderr: bool) -> None:
        self.stderr = stderr

    @property
    def is_interactive(self) -> bool:
        """Whether bars can be drawn on it."""
        return False

    def line(self, line: Styled) -> None:
        print(line.text, file=sys.stderr if self.stderr else sys.stdout, flush=True)

    def table(self, rows: Sequence[Sequence[Styled]], header: Sequence[str]) -> None:
        texts = [[cell.text for cell in row] for row in rows]
        lines = [header, *texts] if header else texts
        widths = [max(map(len, column)) for column in zip_longest(*lines, fillvalue="")]
        for cells in lines:
            self.line(Styled("  ".join(map(str.ljust, cells, widths)).rstrip()))
