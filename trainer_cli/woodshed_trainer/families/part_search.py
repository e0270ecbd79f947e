"""Putting together a model that is here in part: from the files around it first, and from the hub for the rest."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.model_file import ModelFile, Parts, Shapes, Weights
from woodshed_schemas.models.weight_files import STEMS
from woodshed_schemas.settings.paths import read_beside
from woodshed_schemas.userfiles.walking import is_readable

from ..runtime.watch import Watch
from ..storage import hub
from ..storage.locating import Located

T = TypeVar("T")

_MODEL_FOLDERS = ("diffusion_models", "unet", "checkpoints")  # ComfyUI's, which may have subfolders
TEXT_FOLDERS = ("text_encoders", "clip")

NO_PARTS: Parts = {}
_NOTHING = "(?!)"  # a pattern that no name matches


@dataclass(frozen=True)
class Part:
    """How to know one part of a model among other people's files."""

    title: str
    folders: Sequence[str]  # where it is kept, beside the model's folder; the official folder comes first
    markers: Sequence[str]  # it has one of these keys
    published_name: str  # a pattern for "folder/file", under which its makers or ComfyUI publish it
    usual_name: str = _NOTHING  # a looser one, for its file's name or the start of its keys, which only guides a guess
    other_name: str = _NOTHING  # the same, for other models that can have its shapes


def _has_published_name(file: Path, part: Part) -> bool:
    names = (f"{path.parent.name}/{path.name}" for path in (file, file.resolve()))
    return any(re.search(part.published_name, name, re.IGNORECASE) for name in names)


class PartSearch:
    """It fetches only configs, and notes in `lacking` the size of each other file that a repository must supply.

    `before` are the parts that a run began with. If they are not known, it may have taken any of the right shapes.
    """

    def __init__(self, model: Path, watch: Watch, before: Parts | None = NO_PARTS) -> None:
        self._before = before
        self.parts: Parts = {}
        self.model = model
        self.watch = watch
        self.lacking: dict[str, dict[str, int]] = {}

    def _roots(self) -> list[Path]:
        """The folders that may hold the other parts' folders. A link has them on either side."""
        roots = []
        for path in (self.model, self.model.resolve()):
            roots += [path.parent, path.parent.parent] if path.is_file() else [path.parent]
            roots += [folder.parent for folder in path.parents if folder.name in _MODEL_FOLDERS][:1]
        return list(dict.fromkeys(roots))

    def _in_bounds(self, path: Path) -> bool:
        """A host may confine reading to some folders. A model outside them is its own choice, parts and all."""
        if is_readable(path) or not is_readable(self.model):
            return True
        # An official folder's siblings are a part of it, even where only that folder was allowed.
        return any(path.resolve().is_relative_to(part) for part in read_beside(self.model.resolve()) if part.is_dir())

    def _may_use(self, folder: Path) -> bool:
        """Its weights are judged one by one, in `_files`."""
        if not folder.is_dir():
            return False
        small = [path for path in folder.iterdir() if path.suffix in (".json", ".txt", ".model")]
        usable = all(map(self._in_bounds, (folder, *small)))
        if not usable:
            self.watch.warn(f"{folder} is passed over, as it leads outside the folders that may be read.")
        return usable

    def _folders(self, names: Sequence[str]) -> list[Path]:
        return [root / name for root in self._roots() for name in names if self._may_use(root / name)]

    def config_folder(self, part: Part, is_its_own: Callable[[Path], bool]) -> Path | None:
        """One of the official name. A config or a tokenizer in a folder that many models share may be anyone's."""
        title = f"{part.title}'s config"
        before = (self._before or {}).get(title)
        names = part.folders if self._before is None else [before.path.name] if before else part.folders[:1]
        came_from_hub = title in (self._before or {}) and before is None
        folder = None if came_from_hub else next(filter(is_its_own, self._folders(names)), None)
        self.parts[title] = Weights(folder) if folder else None
        return folder

    def _files(self, part: Part) -> list[Path]:
        beside = sorted(self.model.parent.glob("*.safetensors"))
        kept = [file for folder in self._folders(part.folders) for file in sorted(folder.rglob("*.safetensors"))]
        all_in_one = [file for root in self._roots() for file in sorted(root.glob("checkpoints/*.safetensors"))]
        files = [file for file in (self.model, *kept, *beside, *all_in_one) if file.is_file() and self._in_bounds(file)]
        return list(dict.fromkeys(files))

    def _fitting(self, part: Part, fits: Callable[[Shapes], bool]) -> Iterator[Weights]:
        for path in self._files(part):
            try:
                file = ModelFile.read(path)
                for prefix in file.prefixes(*part.markers):
                    if fits(file.under(prefix)):
                        file.refuse_quantised(prefix)
                        yield Weights(path, prefix)
            except SettingsError as error:
                if _has_published_name(path, part):
                    self.watch.warn(f"A file that may be the {part.title} is passed over: {error}")

    def nearby(self, part: Part, fits: Callable[[Shapes], bool], config_folder: Path | None = None) -> Weights | None:
        """The part's weights, where they are known to be it. `fits` judges a candidate's shapes, which prove nothing.

        They are known in the model's own file, under a published name, and as the official file beside the part's
        own config, which lies in `config_folder`.
        """
        if self._before is None:
            found = self._guess(part, fits)
        elif part.title in self._before:
            found = self._again(part, fits, self._before[part.title])
        else:
            found = self._known(part, fits, config_folder)
        self.parts[part.title] = found
        return found

    def _again(self, part: Part, fits: Callable[[Shapes], bool], before: Weights | None) -> Weights | None:
        """By its name if it has moved, and else wherever it is known to be. The run checks what it holds."""
        if before is None:
            return None
        alike = [found for found in self._fitting(part, fits) if found.path.name == before.path.name]
        if before in alike:
            return before
        return next((found for found in alike if found.prefix == before.prefix), None) or self._known(part, fits, None)

    def _known(self, part: Part, fits: Callable[[Shapes], bool], config_folder: Path | None) -> Weights | None:
        official = [config_folder / f"{stem}.safetensors" for stem in STEMS] if config_folder else []
        for weights in self._fitting(part, fits):
            if re.search(part.other_name, weights.prefix, re.IGNORECASE):
                continue
            if weights.path in (self.model, *official) or _has_published_name(weights.path, part):
                return weights
        return None

    def _guess(self, part: Part, fits: Callable[[Shapes], bool]) -> Weights | None:
        """Stored runs depend on this order."""
        unnamed = None
        for weights in self._fitting(part, fits):
            name = f"{weights.path.parent.name}/{weights.path.name} {weights.prefix}"
            if re.search(part.other_name, weights.prefix if weights.path == self.model else name, re.IGNORECASE):
                continue
            if weights.path == self.model or re.search(part.usual_name, name, re.IGNORECASE):
                return weights
            unnamed = unnamed or weights
        if unnamed:
            self.watch.warn(f"This run keeps {unnamed.path} as its {part.title}, which may not be the official one.")
        return unnamed

    def from_hub(self, title: str, repo: str, folder: str, names: Sequence[str]) -> Path:
        """The hub cache's copy of the repository's `folder`. If these files are not all there, its configs are."""
        paths = [Path(folder, name).as_posix() for name in names]
        try:
            lacking = hub.still_to_download(repo, paths, self.watch)
            deferred = {path: size for path, size in lacking.items() if not path.endswith("config.json")}
            now = [path for path in paths if path not in deferred]
            root = hub.download(repo, now, self.watch) if now else Path(repo)
        except SettingsError as error:
            raise SettingsError(f"{self.model} comes without its {title}. {error}", "model") from error
        absent = [path for path in now if not (root / path).is_file()]
        if absent:
            message = f"{self.model} comes without its {title}, and {absent[0]} could not be had from {repo}"
            raise SettingsError(f"{message}; check the connection.", "model")
        if deferred:
            self.lacking.setdefault(repo, {}).update(deferred)
        return root / folder


def with_parts(
    model: Path, watch: Watch, find_parts: Callable[[PartSearch], T], parts: Parts | None, *, whole: bool
) -> Located[T]:
    """What `gather` finds. With `whole`, all that it lacks is downloaded in one go."""
    search = PartSearch(model, watch, parts)
    found = find_parts(search)
    if whole and search.lacking:
        hub.download_all({repo: list(files) for repo, files in search.lacking.items()}, watch)
        return with_parts(model, watch, find_parts, parts, whole=False)
    download = sum(size for files in search.lacking.values() for size in files.values())
    return Located(found, download, parts=search.parts)


def check_fit(file: Path, config: Path, sizes: Mapping[str, tuple[Any, Any]]) -> None:
    """`sizes` has each dimension as the file's shapes give it, and as the config does."""
    for name, (found, configured) in sizes.items():
        if configured is not None and found != configured:
            raise SettingsError(
                f"{file} has a {name} of {found} where {config} says {configured}, so it is not the variant that its "
                "name says; rename it, or give a folder that holds it with its own config.",
                "model",
            )


def describe_sources(parts: Mapping[str, Path]) -> str:
    """One sentence that says where each part lies, by its title."""
    titles: dict[Path, list[str]] = {}
    for title, path in parts.items():
        titles.setdefault(path, []).append(title)
    places = []
    for path, names in titles.items():
        listed = f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]
        cached = any(folder.name.startswith("models--") for folder in path.parents)
        places.append(f"the {listed} from {path}{' (the hub cache)' if cached else ''}")
    return f"Using {'; '.join(places)}."
