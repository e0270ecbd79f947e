"""What a page may say. It is made to be sent alone, so it holds no path, user name or lyric."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath

from woodshed_schemas.display.private import redactor
from woodshed_schemas.errors import SettingsError
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings.paths import model_settings, path_settings

# From the first quotation mark to the last, since an apostrophe in a file's name would upset any pairing.
_QUOTED = re.compile(r"""(?<![^\s(])['"].*['"](?![^\s,;.:)])""", re.DOTALL)


def _places(run: RunFolder) -> Iterator[str]:
    yield str(run.path)
    with suppress(SettingsError):  # the page is written even while the settings are damaged
        settings = run.read_settings()
        for name in (*path_settings(type(settings)), *model_settings(type(settings))):
            place = str(getattr(settings, name))
            if os.path.isabs(place):
                yield place


class Privacy:
    def __init__(self, run: RunFolder, files: Iterable[str] = ()) -> None:
        """`files` are the names that the page may show. One outside the data folder is a whole path."""
        self._outside = sorted({name for name in files if os.path.isabs(name)}, key=len, reverse=True)
        folders = {os.path.dirname(name) for name in self._outside}
        self._redact = redactor(None, *_places(run), *folders)

    def text(self, text: str) -> str:
        """A file keeps its own name, so that its owner can still tell which is meant."""
        for name in self._outside:
            text = text.replace(name, PurePath(name).name)
        return self._redact(text)

    def message(self, message: str) -> str:
        """What a message quotes from a user's file may be a lyric."""
        return _QUOTED.sub("'…'", self.text(message))
