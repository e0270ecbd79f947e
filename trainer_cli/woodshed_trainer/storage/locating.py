"""From a model's name to its files: in a folder, in the hub's cache, or downloaded."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from woodshed_schemas.models.model_file import Parts

from ..runtime.watch import Watch
from . import hub

L = TypeVar("L")


@dataclass(frozen=True)
class Located(Generic[L]):
    layout: L  # its folder, or all that its family reads from its configs
    download: int = 0  # bytes that are still to come
    sources: str = ""  # a sentence on where its parts lie, or will once they are downloaded
    parts: Parts = field(default_factory=dict)  # of a model that was put together from the files around it


class Wanted(NamedTuple):
    """Patterns for the files of one repository."""

    configs: Sequence[str]  # enough to plan a run
    everything: Sequence[str]


def fetch(wanted: Mapping[str, Wanted], watch: Watch, *, weights: bool) -> Located[dict[str, Path]]:
    """Each repository's folder in the hub's cache. Without `weights`, only the configs are downloaded."""
    if weights:
        return Located(hub.download_all({repo: files.everything for repo, files in wanted.items()}, watch))
    folders = hub.download_all({repo: files.configs for repo, files in wanted.items()}, watch)
    lacking = [hub.still_to_download(repo, files.everything, watch) for repo, files in wanted.items()]
    return Located(folders, sum(sum(sizes.values()) for sizes in lacking))


def locate(
    name: str,
    is_whole: Callable[[Path], bool],
    choose: Callable[[Mapping[str, int]], Wanted],
    watch: Watch,
    *,
    weights: bool,
) -> Located[Path]:
    """`name` is a folder or a repository. A snapshot that `is_whole` needs no connection.

    `choose` picks from the repository's files, and refuses one that holds another kind of model.
    """
    folder = Path(name) if os.path.isdir(name) else hub.local_copy(name, is_whole, watch)
    if folder:
        return Located(folder)
    fetched = fetch({name: choose(hub.repo_files(name, watch))}, watch, weights=weights)
    return Located(fetched.layout[name], fetched.download)
