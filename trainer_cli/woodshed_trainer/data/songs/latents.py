"""Tensors from the official preprocessors. Only the latents and labels are taken; the conditioning is rebuilt."""

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import BaseModel

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.userfiles.labels.text import Unreadable, read_text
from woodshed_schemas.userfiles.labels.values import MAX_TIMED, label_named
from woodshed_schemas.userfiles.stand_ins import pointer_cause
from woodshed_schemas.userfiles.walking import is_readable

from ..labels.files import MAX_TABLE
from ..labels.typed_json import parse_json
from .decoders import Unusable
from .facts import FactCache
from .findings import printable

if TYPE_CHECKING:
    import torch

MAX_BYTES = 2**30
SILENCE = "silence.npy"  # what Stable Audio's preprocessor pads with; no song


class Encoded(BaseModel):
    digest: str  # of the latents alone, since the labels around them are no reason to encode again
    seconds: float
    fields: dict[str, str]
    origin: str  # the recording that it was made from, if it says


def read_latents(item: Item) -> "torch.Tensor":
    """Float32 [frames, channels] as the preprocessor stored them, less its padding."""
    import torch

    return torch.from_numpy(_load(Path(item.path))[0])


def examine(path: Path, fact_cache: FactCache) -> Encoded:
    """Raises Unusable."""

    def precheck() -> None:
        with path.open("rb") as file:
            cause = pointer_cause(file.read(64))
            if cause:
                raise Unusable(path, cause)
        if path.stat().st_size > MAX_BYTES:
            raise Unusable(path, f"it is over the limit of {MAX_BYTES // 2**30} GiB for one song; move it away")

    def make() -> Encoded:
        latents, metadata = _load(path)
        fields = {
            name: printable(str(value))[: MAX_TIMED + 1]
            for name, value in metadata.items()
            if isinstance(name, str) and label_named(name) and isinstance(value, str | int | float)
        }
        return Encoded(
            digest=hashlib.sha256(str(latents.shape).encode() + latents.tobytes()).hexdigest(),
            seconds=len(latents) / FORMATS[path.suffix.lower()].frames_per_second,
            fields=fields,
            origin=fields.get("audio_path") or fields.get("path") or "",
        )

    key = [fact_cache.digest(path, precheck)]
    if path.suffix.lower() == ".npy":
        key.append(fact_cache.digest(_description(path)))
    return fact_cache.get_or_make(Encoded, key, make)


def _load(path: Path) -> tuple[np.ndarray, dict[Any, Any]]:
    latents, mask, metadata = FORMATS[path.suffix.lower()].load(path)
    if latents.ndim != 2:
        raise Unusable(path, f"its latents have the shape {list(latents.shape)}, not two axes; preprocess it again")
    if mask is not None:
        if mask.dtype.kind not in "biuf" or mask.size != len(latents):
            raise Unusable(path, "its mask does not fit its latents; preprocess it again")
        latents = latents[: np.flatnonzero(mask).max(initial=-1) + 1]
    if not latents.size or not np.isfinite(latents).all():
        raise Unusable(path, "its latents are empty or not finite; preprocess it again")
    return np.array(latents, np.float32, order="C"), metadata if isinstance(metadata, dict) else {}


_Loaded = tuple[np.ndarray, np.ndarray | None, Any]  # [frames, channels], which frames are valid, the labels


def _load_pt(path: Path) -> _Loaded:
    import torch

    try:
        with warnings.catch_warnings(action="ignore"):
            saved = torch.load(path, map_location="cpu", weights_only=True)
        latents = saved.get("target_latents").detach().float()
        mask = saved.get("attention_mask")
        latents = latents[0] if latents.ndim == 3 and len(latents) == 1 else latents
        return latents.numpy(), None if mask is None else mask.float().numpy(), saved.get("metadata")
    except Exception:  # a file that is damaged, or holds anything else, fails in many ways
        raise Unusable(path, "it holds no target_latents that can be read safely; preprocess it again") from None


def _description(path: Path) -> Path:
    beside = path.with_suffix(".json")
    if not is_readable(beside) or not beside.is_file():
        raise Unusable(path, f"it has no {beside.name} beside it, as the preprocessor writes; copy that too")
    return beside


def _load_npy(path: Path) -> _Loaded:
    beside = _description(path)
    try:
        metadata = parse_json(read_text(beside, MAX_TABLE, lambda problem: None), lambda problem: None)
        # Mapped, so that a header which lies about its size allocates nothing.
        latents = np.lib.format.open_memmap(path, "r")
        mask = np.array(metadata["padding_mask"]) if "padding_mask" in metadata else None
        if latents.dtype.kind != "f":
            raise ValueError
    except Unreadable as error:
        raise Unusable(path, f"{beside.name} can't be read, as {error}") from None
    except (OSError, ValueError, TypeError, EOFError):
        raise Unusable(path, "it holds no array of latents with its mask; preprocess it again") from None
    return (latents[0] if latents.ndim == 3 and len(latents) == 1 else latents).T, mask, metadata


@dataclass(frozen=True)
class Format:
    family: str
    frames_per_second: float
    load: Callable[[Path], _Loaded]


FORMATS = {".pt": Format("acestep", 25, _load_pt), ".npy": Format("stable_audio", 44_100 / 4_096, _load_npy)}
