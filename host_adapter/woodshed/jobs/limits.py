"""What the host lets a language model reach. A path is judged by where it really leads, after `..` and links."""

import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from woodshed_schemas.errors import SettingsError, why_unwritten
from woodshed_schemas.messages import setting
from woodshed_schemas.models.few_step import few_step_model
from woodshed_schemas.protocol.requests import SampleRequest
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.resolve import detect_family
from woodshed_schemas.settings import FAMILIES, Settings, StableAudioSettings
from woodshed_schemas.settings.paths import model_settings, path_settings, read_beside
from woodshed_schemas.userfiles.walking import confinement

from .commands import Place, hub_lister
from .links import MAX_FILES, TooManyFiles, way_out
from .overview import RUN_DEPTH, is_run

SAMPLES = "samples"  # the folder of a run in which the tools keep what they play
# These have no short names, since nobody trains them, but they pass wherever their bases' short names do.
_OFFICIAL_DISTILLED = {
    few_step_model("stable_audio", repo) for repo in StableAudioSettings.short_names.values() if repo
}


def _real(path: Place) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))


def _model_path(path: Place) -> str:
    """A file keeps its own name, which tells its variant, where a link's target may be named for its digest."""
    given = Path(os.path.expanduser(path))
    return str(_real(given.parent) / given.name if os.path.isfile(given) else _real(given))


def _is_hidden(entry: "os.DirEntry[str]") -> bool:
    """Windows and macOS hide by a flag, as they do AppData and Library in every home folder."""
    found = entry.stat(follow_symlinks=False)
    on_windows = getattr(found, "st_file_attributes", 0) & stat.FILE_ATTRIBUTE_HIDDEN
    on_macos = getattr(found, "st_flags", 0) & stat.UF_HIDDEN
    return entry.name.startswith(".") or bool(on_windows or on_macos)


def _check_links(
    top: Path, inside: Callable[[Path], bool], argument: str, bounds: str = "the readable folders", hidden: bool = False
) -> None:
    try:
        link = way_out(top, inside, hidden=hidden)
    except TooManyFiles:
        raise SettingsError(f"{top} holds more than {MAX_FILES:,} files; give a smaller folder.", argument) from None
    if link:
        raise SettingsError(f"{link} is a link that leads outside {bounds}; put a copy in its place.", argument)


class Limits:
    def __init__(
        self, output_root: Place, allow: Iterable[Place], models: Iterable[Place] | None, python: Place | None = None
    ) -> None:
        self.hub_files = hub_lister(python)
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
            message = f"The output root {self.root} can't be created {why_unwritten(error, 'choose another')}"
            raise SettingsError(message, "output_root") from None

    @property
    def environment(self) -> dict[str, str]:
        """Makes the trainer keep to the readable folders too: a dataset JSON can name any path."""
        return confinement(self.readable)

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
            if is_run(self.root / parent):
                raise SettingsError(f"{argument} lies inside the run {parent}; name a folder beside it.", argument)
        return relative.as_posix()

    def source(self, name: str, argument: str) -> str:
        """A file or folder to read, with all that is in it."""
        path = self.place(name, argument)
        _check_links(path, self.may_read, argument)
        return str(path)

    def place(self, name: str, argument: str) -> Path:
        """Its insides are not looked at. A relative name is looked for in each readable folder."""
        given = os.path.expanduser(name)
        places = [Path(os.path.abspath(folder / given)) for folder in self.readable]
        inside = [path for path in places if self.may_read(path)]
        if not inside:  # said before looking, so that nothing is learned about what lies outside
            raise SettingsError(f"{argument} must lie inside a readable folder. {self.describe()}", argument)
        path = next((path for path in inside if os.path.exists(path)), None)
        if path is None:
            raise SettingsError(f"There is nothing at {inside[0]}; change {argument}. {self.describe()}", argument)
        return path

    def model(self, name: str, argument: str = "model") -> str:
        """No hub id passes unless the host listed it, since that is a download of the model's choosing."""
        if self.models is None and name in self.short_names:
            return name
        for spelling in (name, *(_model_path(folder / name) for folder in self.readable)):
            if spelling in (self.models or ()):
                return spelling
        if name in self._listed_as_stored():
            return name
        # The list is of what may be trained, so a model that only helps may be any that can be read.
        if self.models is not None and (argument == "model" or not os.path.isabs(name)):
            raise SettingsError(f"{argument} must be one of: {', '.join(self.models)}.", argument)
        path = Path(self.source(name, argument))
        for part in filter(os.path.lexists, read_beside(path)):
            self._check_beside(part, argument)
        return str(path)

    def check_fast(self, request: SampleRequest) -> None:
        """The few-step model was found and not named, so it may lie anywhere, or be a download that is not listed."""
        model = request.codes_model or request.model
        if not request.fast or (self.models is None and model in _OFFICIAL_DISTILLED):
            return
        short_names = {repo: name for kind in FAMILIES.values() for name, repo in kind.short_names.items()}
        try:
            self.model(model if model in (self.models or ()) else short_names.get(model, model), "fast")
        except SettingsError:
            # A path is not given, so that nothing is learned about what lies outside.
            which = "beside this run's model" if os.path.isabs(model) else model
            remedy = "leave " + setting("fast") + " out, or have that model allowed. "
            message = f"The few-step model {which} may not be used here; " + remedy + self.describe()
            raise SettingsError(message, "fast") from None

    def _listed_as_stored(self) -> list[str]:
        """A listed folder may hold its model further down, and that is the path which a run stores."""
        found = []
        for model in filter(os.path.isabs, self.models or ()):
            with suppress(SettingsError):
                _, stored = detect_family(model, self.hub_files)
                found.append(stored)
        return found

    def _check_beside(self, part: Path, argument: str) -> None:
        """A model's sibling folder may lie outside the readable ones, but a link in its place may not lead there."""
        own_place = _real(part.parent) / part.name

        def inside(path: Path) -> bool:
            return self.may_read(path) or _real(path).is_relative_to(own_place)

        if not inside(part):
            raise SettingsError(
                f"{part} is a link that leads outside the readable folders; change {argument}.", argument
            )
        _check_links(part, inside, argument)

    def check(self, settings: Settings) -> None:
        """Judge every path that a job reads. Its settings may have been stored under other limits, or by hand."""
        kind = type(settings)
        for name in (*model_settings(kind), *path_settings(kind)):
            value = getattr(settings, name)
            if name != "out" and value != kind.model_fields[name].default:
                for one in value if isinstance(value, tuple | list) else [value]:
                    self._check_stored(one, name)
        if "." in settings.optimizer:
            raise SettingsError("Its optimizer is a class to import, which no tool may name.", "optimizer")

    def check_run(self, folder: Path) -> None:
        """A run's files are written to, so a link among them may not lead even to a readable folder."""
        run = _real(folder)
        _check_links(run, lambda path: _real(path).is_relative_to(run), "out", bounds="the run", hidden=True)

    def playable(self, run: RunFolder) -> Settings:
        """The run's settings, once all that playing it reads and writes is known to be within the limits."""
        self.check_run(run.path)
        settings = run.read_settings()
        kind = type(settings)
        for name in model_settings(kind):
            model = getattr(settings, name)
            if model and model != kind.model_fields[name].default:
                self._check_stored(model, name)
        return settings

    def folders_in(self, folder: Path) -> list[Path]:
        """Those that are visible and may be read, by name."""
        with os.scandir(folder) as entries:
            visible = [Path(entry) for entry in entries if os.path.isdir(entry) and not _is_hidden(entry)]
        return sorted(filter(self.may_read, visible), key=lambda inner: inner.name.casefold())

    def _check_stored(self, value: Path | str, name: str) -> None:
        if name == "cache":  # which is made if it is missing
            if not self.may_read(Path(value)):
                raise SettingsError("Its cache lies outside the readable folders.", name)
            _check_links(Path(value), self.may_read, name)
        elif name != "model" and os.path.isabs(value) and not os.path.exists(value):
            return  # nothing can be read there, and the trainer knows whether the run still needs it
        elif isinstance(value, Path):
            self.source(str(value), name)
        elif self.model(value, name) != value and not os.path.isabs(value):
            # The trainer would take it from its working folder, or from the hub.
            raise SettingsError(f"Its {name} {value} is neither a listed model nor a whole path.", name)

    def is_rendering(self, path: Place) -> bool:
        """Whether this is really a preview or a sample of a run under the root."""
        real = _real(path)
        run = real.parent.parent
        if self.root not in run.parents or real.parent not in (RunFolder(run).previews, run / SAMPLES):
            return False
        return os.path.isfile(real) and is_run(run)

    def may_read(self, path: Path) -> bool:
        real = _real(path)
        return any(real.is_relative_to(folder) for folder in self.readable)

    def _canonical(self, model: str) -> str:
        return _model_path(model) if model not in self.short_names and os.path.exists(_real(model)) else model
