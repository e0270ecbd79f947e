"""Writing through libsndfile, which calls any failed write a "System error", and in some formats reports none."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import soundfile


class _File(io.FileIO):
    """It keeps its first failure, since an exception can't pass through the library's C code."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(data)


@contextmanager
def new_sound(path: Path, rate: int, channels: int, container: str, subtype: str) -> Iterator[soundfile.SoundFile]:
    """Raises the system's own error if any of it was not written."""
    with _File(path, "w+") as file:
        try:
            with soundfile.SoundFile(file, "w", rate, channels, subtype, format=container) as sound:
                yield sound
        finally:
            if file.failure:
                raise file.failure
