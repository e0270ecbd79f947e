"""What the studio may read. A person chooses here, not a language model, so a hub id is allowed too."""

import os
from collections.abc import Iterable
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.names import HUB_ID
from woodshed_schemas.runs.resolve import detect_family

from ...jobs.commands import Place, hub_lister
from ...jobs.limits import Limits


class OutOfBounds(SettingsError):
    """Something that the studio may not read or serve."""


class Absent(SettingsError):
    """A run, folder or file that an address names, and that is not there."""


class StudioLimits(Limits):
    def __init__(
        self, output_root: Place, allow: Iterable[Place], models: Iterable[Place], python: Place | None
    ) -> None:
        detected = [detect_family(os.fspath(model), hub_lister(python)) for model in models]
        self.offered = [model for _, model in detected]  # named when the studio started, so they may lie anywhere
        self._families = {model: family for family, model in detected}
        super().__init__(output_root, allow, None, python)

    def describe(self) -> str:
        return f"The studio reads only {', '.join(map(str, self.readable))}; start it with --allow to add a folder."

    def inside(self, path: Place, argument: str | None = None) -> Path:
        """Where `path` really leads. It is judged before it is looked at, so nothing is learned of what is outside."""
        real = Path(os.path.realpath(os.path.expanduser(path)))
        if not self.may_read(real):
            raise OutOfBounds(f"{path} lies outside the allowed folders. {self.describe()}", argument)
        return real

    def writable(self, path: Path) -> None:
        """Refuse a place that a link takes out of the output root, since the allowed folders are only read."""
        if not Path(os.path.realpath(path)).is_relative_to(self.root):
            raise OutOfBounds(f"{path} leads outside {self.root} by a link; remove that link.")

    def model(self, name: str, argument: str = "model") -> str:
        if name in self.offered or (HUB_ID.fullmatch(name) and not os.path.lexists(name)):
            return name
        return super().model(name, argument)

    def family(self, model: str) -> str:
        """Remembered, since finding it may mean asking the hub."""
        if model not in self._families:
            self._families[model], _ = detect_family(self.model(model), self.hub_files)
        return self._families[model]
