"""The `skip` setting: patterns, as .gitignore takes them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any

from pathspec import GitIgnoreSpec
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting

MAX_ANY_DEPTH = 3  # times that one pattern may hold `**/`, since each multiplies the ways to match a path
# In the library's expression: a star, and what stands between it and the next star in the same name.
_INNER_STAR = re.compile(r"\[\^/\]\*((?:\[\^/\](?!\*)|[^/])*?)(?=\[\^/\]\*)")


class _Pattern(GitIgnoreSpecPattern):
    """Each star but a name's last takes as little as it can and is never tried again, as in Python's fnmatch.

    That matches the same names, where trying every split of a name among the stars takes exponential time.
    """

    @classmethod
    def pattern_to_regex(cls, pattern: Any) -> tuple[Any, bool | None]:
        expression, include = super().pattern_to_regex(pattern)
        return expression and _INNER_STAR.sub(r"(?>[^/]*?\1)", expression), include


def composed(text: str) -> str:
    """macOS stores an accented letter otherwise than a keyboard types it."""
    return unicodedata.normalize("NFC", text)


def _compiled(patterns: Iterable[str]) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines([composed(pattern) for pattern in patterns], _Pattern, backend="simple")


class Skips:
    def __init__(self, patterns: Sequence[str] = ()) -> None:
        # The library counts only the lines that are patterns.
        self._patterns = [pattern for pattern in patterns if pattern]
        for pattern in self._patterns:
            if pattern.count("**/") > MAX_ANY_DEPTH:
                limit = f" is over the limit of {MAX_ANY_DEPTH} times **/ in one pattern; use fewer."
                raise SettingsError(setting("skip", pattern) + limit, "skip")
            try:
                _compiled([pattern])
            except (ValueError, re.error):
                message = (
                    setting("skip") + f" can't take {pattern!r}; write it as in .gitignore, with / between folders."
                )
                raise SettingsError(message, "skip") from None
        self._for_files = _compiled(self._patterns)
        self._for_folders = _compiled(re.sub("(?<=[^!])/$", "", pattern) for pattern in self._patterns)
        self._asked: set[str] = set()
        self._deciding: set[int] = set()

    def reason(self, name: str) -> str | None:
        """Why the file of this name is left out, if it is."""
        if not self._patterns:
            return None
        self._asked.add(name := composed(name))
        # As in git, nothing is brought back from a folder that is left out whole.
        folders = [self._for_folders.check_file(str(folder)) for folder in reversed(PurePosixPath(name).parents[:-1])]
        for result in (*folders, self._for_files.check_file(name)):
            if result.index is not None:
                self._deciding.add(result.index)
                if result.include:
                    return "it matches " + setting("skip", self._patterns[result.index])
        return None

    def warnings(self) -> list[str]:
        """Of the patterns that made no difference to any name so far."""
        found = []
        for index, pattern in enumerate(self._patterns):
            if index in self._deciding or any(_compiled([pattern]).match_files(self._asked)):
                continue
            remedy = "a pattern is relative to the data folder, with / between folders and a flag of its own"
            if pattern.startswith("!"):
                remedy = "to bring a file back from a folder, skip folder/* and not the folder itself"
            elif name := min(self._in_any_case(pattern), default=None):
                remedy = f"capitals count, so spell it as in {name}"
            found.append(setting("skip", pattern) + f" matches no file; {remedy}.")
        return found

    def _in_any_case(self, pattern: str) -> list[str]:
        try:
            spec = _compiled([pattern.lower()])
        except re.error:  # [Z-a] is a range, and [z-a] is none
            return []
        return [name for name in self._asked if spec.match_file(name.lower())]
