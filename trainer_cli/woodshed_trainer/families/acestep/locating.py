"""From a model's name to its files: on this computer, in the hub's cache, or downloaded."""

from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.acestep import MAIN_REPO, SILENCE, TEXT_ENCODER, VAE, Folders
from woodshed_schemas.models.model_file import Parts
from woodshed_schemas.models.weight_files import STEMS
from woodshed_schemas.settings import AceStepSettings

from ...runtime.watch import Watch
from ...storage import hub
from ...storage.locating import Located, Wanted, fetch
from ..part_search import NO_PARTS, PartSearch, with_parts
from .layout import Layout, read_layout
from .parts import find_parts

_WEIGHTS = [f"{stem}{end}" for stem in STEMS for end in (".safetensors*", "-*.safetensors")]
_ALL = ["config.json", "tokenizer.json", SILENCE, *_WEIGHTS]


def _hub_layout(repo: str, files: list[str]) -> tuple[list[str], Folders]:
    """The repository that holds each part, and the part's folder within it."""
    if "condition_encoder/config.json" in files:
        return [repo] * 5, Folders.of_diffusers(Path())
    variants = sorted(Path(name).parent for name in files if Path(name).name == SILENCE)
    if not variants:
        raise SettingsError(f"{repo} holds no ACE-Step 1.5 model; name one that does, such as acestep.", "model")
    shared = repo if {f"{VAE}/config.json", f"{TEXT_ENCODER}/config.json"} <= set(files) else MAIN_REPO
    return [repo, repo, shared, shared, shared], Folders.of_official(variants[0], Path())


def _wanted(repos: list[str], parts: Folders) -> dict[str, Wanted]:
    """By repository. It leaves out the planning language model, the covers' parts and all code."""

    def patterns(repo: str, names: list[str]) -> list[str]:
        own = [part for holder, part in zip(repos, parts, strict=True) if holder == repo]
        return [(part / name).as_posix() for part in own for name in names]

    return {repo: Wanted(patterns(repo, ["config.json"]), patterns(repo, _ALL)) for repo in repos}


def _placed(repos: list[str], parts: Folders, roots: dict[str, Path]) -> Folders:
    return Folders(*(roots[repo] / part for repo, part in zip(repos, parts, strict=True)))


def _here(model: str, watch: Watch) -> Folders | None:
    """A folder, or snapshots that hold the model in full and so need no connection."""
    if Path(model).is_absolute():
        return Folders.around(Path(model))
    repo = AceStepSettings.repository(model)
    for root in hub.snapshots(repo, watch):
        files = [path.relative_to(root).as_posix() for path in root.rglob("*")]
        for shared in chain(hub.snapshots(MAIN_REPO, watch), [root]):
            with suppress(SettingsError):
                folders = _placed(*_hub_layout(repo, files), {MAIN_REPO: shared, repo: root})
                folders.check()
                return folders
    return None


def _from_hub(model: str, watch: Watch, weights: bool) -> Located[Layout]:
    files = hub.repo_files(AceStepSettings.repository(model), watch)
    repos, parts = _hub_layout(AceStepSettings.repository(model), list(files))
    fetched = fetch(_wanted(repos, parts), watch, weights=weights)
    folders = _placed(repos, parts, fetched.layout)
    if weights:
        folders.check()
    layout = replace(read_layout(folders, model), listed_bytes=hub.weight_bytes(files, parts.transformer))
    return Located(layout, fetched.download)


def _is_in_part(model: str) -> bool:
    """Whether it is one file, or a variant's folder without its siblings."""
    path = Path(model)
    return path.is_absolute() and (not path.is_dir() or bool(Folders.around(path).absent))


def _find_parts(search: PartSearch) -> Layout:
    folders, sources, variant = find_parts(search)
    return replace(read_layout(folders, variant or str(search.model)), sources=sources, assumed=variant)


def locate(model: str, watch: Watch, *, weights: bool = True, parts: Parts | None = NO_PARTS) -> Located[Layout]:
    """Without `weights`, only its configs are downloaded. `parts` are those that a run began with."""
    if _is_in_part(model):
        found = with_parts(Path(model), watch, _find_parts, parts, whole=weights)
    else:
        folders = _here(model, watch)
        if folders and weights:
            folders.check()
        found = Located(read_layout(folders, model)) if folders else _from_hub(model, watch, weights)
    return replace(found, sources=found.layout.sources_note)
