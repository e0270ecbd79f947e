"""What `pack`, `unpack`, `disk` and `tidy` answer."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from .requests import CacheListing
from .text import Text


class PackedRun(BaseModel):
    path: Path
    bytes: int
    step: int
    items: int  # whose labels and encodings it holds
    left_out: list[str] = []  # what lay in the run's folder and is no part of the run


class UnpackedRun(BaseModel):
    path: Path
    step: int
    finished: bool
    left_behind: dict[str, Any] = {}  # the other machine's limits, by setting
    warnings: list[Text] = []  # of what a resume would lack here


class StoredModel(BaseModel):
    name: str
    path: Path
    bytes: int
    fetched_by_woodshed: bool  # other programs keep their models in the same place


class Stores(BaseModel):
    models: list[StoredModel]
    caches: list[CacheListing]


class StoredRun(BaseModel):
    path: Path
    state: str
    bytes: int
    tidy_bytes: int  # what `tidy` would free


class Disk(Stores):
    runs: list[StoredRun]
    models_bytes: int
    cache_bytes: int
    runs_bytes: int
    advice: list[Text]  # what is safe to remove


class Saving(BaseModel):
    path: Path
    bytes: int
    what: str
    same_as: Path | None = None  # if it stays, as another name for that file


class Tidying(BaseModel):
    run: Path
    savings: list[Saving]
    bytes: int
    loss: Text  # what can't be done with the run afterwards
    done: bool = False
