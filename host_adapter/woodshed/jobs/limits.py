"""What the host lets a language model reach. A path is judged by where it really leads, after `..` and links."""

import os
from collections.abc import Iterable
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.items import walk
from woodshed_schemas.run import RunFolder
from woodshed_schemas.settings import FAMILIES, Settings

from .commands import Place
from .overview import RUN_DEPTH


def _real(path: Place) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _model_path(path: Place) -> str:
    """A file keeps its own name, which tells its variant, where a link's target may be named for its digest."""
    given = Path(os.path.expanduser(path))
    return str(_real(given.parent) / given.name if os.path.isfile(given) else _real(given))


class Limits:
    def __init__(self, output_root: Place, allow: Iterable[Place], models: Iterable[Place] | None) -> None:
        self.root = _real(output_root)
        # The root is readable too, so that one run's model can be the start of the next.
        self.readable = [*map(_real, allow), self.root]
        for folder in self.readable[:-1]:
            if not os.path.isdir(folder):
                raise SettingsError(f"The allowed folder {folder} does not exist; check the path.", "allow")
        self.short_names = [name for kind in FAMILIES.values() for name in kind.short_names]
        self.models = None if models is None else [self._canonical(os.fspath(model)) for model in models]
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            message = f"The output root {self.root} can't be created ({error.strerror}); choose another."
            raise SettingsError(message, "output_root") from None

    @property
    def environment(self) -> dict[str, str]:
        """Makes the trainer keep to the readable folders too: a dataset JSON can name any path."""
        return {"WOODSHED_READABLE": os.pathsep.join(map(str, self.readable))}

    def describe(self) -> str:
        models = ", ".join(self.models) if self.models is not None else ", ".join(self.short_names) + ", or a path"
        return f"Readable folders: {', '.join(map(str, self.readable))}. Models: {models}."

    def job_id(self, name: str, argument: str) -> str:
        """A run's name below the root, spelled one way however it was given."""
        path = _real(self.root / os.path.expanduser(name))
        if self.root not in path.parents:
            raise SettingsError(f"{argument} must name a folder inside {self.root}, such as 'my-run'.", argument)
        relative = path.relative_to(self.root)
        if len(relative.parts) > RUN_DEPTH or any(part.startswith(".") for part in relative.parts):
            message = f"{argument} can't be hidden, or over {RUN_DEPTH} folders deep; use a plain name."
            raise SettingsError(message, argument)
        for parent in relative.parents[:-1]:
            if os.path.exists(RunFolder(self.root / parent).settings_file):
                raise SettingsError(f"{argument} lies inside the run {parent}; name a folder beside it.", argument)
        return relative.as_posix()

    def source(self, name: str, argument: str) -> str:
        """A file or folder to read. A relative name is looked for in each readable folder."""
        given = os.path.expanduser(name)
        places = [Path(os.path.abspath(folder / given)) for folder in self.readable]
        inside = [path for path in places if self._may_read(path)]
        if not inside:  # said before looking, so that nothing is learned about what lies outside
            raise SettingsError(f"{argument} must lie inside a readable folder. {self.describe()}", argument)
        path = next((path for path in inside if os.path.exists(path)), None)
        if path is None:
            raise SettingsError(f"There is nothing at {inside[0]}; change {argument}. {self.describe()}", argument)
        for inner in walk(path):
            if not self._may_read(inner):
                message = f"{path} holds a link that leads outside the readable folders; change {argument}."
                raise SettingsError(message, argument)
        return str(path)

    def model(self, name: str) -> str:
        """No hub id passes unless the host listed it, since that is a download of the model's choosing."""
        if self.models is None:
            return name if name in self.short_names else self.source(name, "model")
        for spelling in (name, *(_model_path(folder / name) for folder in self.readable)):
            if spelling in self.models:
                return spelling
        raise SettingsError(f"model must be one of: {', '.join(self.models)}.", "model")

    def check(self, settings: Settings) -> None:
        """Judge settings that were stored, perhaps under other limits or by another program."""
        self.model(settings.model)
        for name, value in settings:
            if isinstance(value, Path) and name not in ("out", "cache"):
                self.source(str(value), name)
        if settings.cache and not self._may_read(settings.cache):
            raise SettingsError("Its cache lies outside the readable folders.", "cache")
        if "." in settings.optimizer:
            raise SettingsError("Its optimizer is a class to import, which no tool may name.", "optimizer")

    def _may_read(self, path: Path) -> bool:
        return any(_real(path).is_relative_to(folder) for folder in self.readable)

    def _canonical(self, model: str) -> str:
        return _model_path(model) if model not in self.short_names and os.path.exists(_real(model)) else model
