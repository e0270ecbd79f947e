"""Finding out which pictures can be trained on, before any training. Needs no torch."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import listed
from woodshed_schemas.protocol.canvas import picture_files
from woodshed_schemas.protocol.items import Inspection, Item, LeftOutBy, Skipped
from woodshed_schemas.userfiles.formats import read_suffixes, why_not_read
from woodshed_schemas.userfiles.stand_ins import stood_in_for
from woodshed_schemas.userfiles.walking import hidden_among, walk

from ...runtime.watch import Watch
from ..catalogue.skips import Skips
from .viewing import BadPicture, read_picture

MAX_PICTURES = 200_000
_MASK = re.compile(r".+-masklabel\d*\.png", re.IGNORECASE)
_THUMBNAIL = 16
_ALIKE = 8  # of 255: how far resizing or recompressing a picture moves any value of its thumbnail


@dataclass(frozen=True)
class _Found:
    item: Item
    thumbnail: np.ndarray
    warning: str | None


def scan_pictures(
    folder: Path, workers: int | None, watch: Watch, skip: Sequence[str] = (), kept: Collection[str] = ()
) -> Inspection:
    """Decode every picture to its end, since nothing less finds one that was cut off."""
    files, skipped, warnings = _choose(folder, Skips(skip), kept)
    files += hidden_among(kept, folder, files)
    if len(files) > MAX_PICTURES:
        raise SettingsError(f"{folder} holds over {MAX_PICTURES:,} pictures, the limit; choose a part of it.", "data")
    results: list[_Found | Skipped] = []
    with ThreadPoolExecutor(workers) as pool:
        try:
            for path, result in zip(files, pool.map(lambda path: _examine(path, folder), files), strict=True):
                results.append(result)
                watch.phase("scan", len(results), len(files), path.name)
                watch.check()
        finally:
            pool.shutdown(cancel_futures=True)
    found = sorted((result for result in results if isinstance(result, _Found)), key=lambda one: one.item.name)
    skipped += [result for result in results if isinstance(result, Skipped)]
    warnings += [one.warning for one in found if one.warning]

    items = []
    for first, *copies in _alike(found):
        items += [item.model_copy(update={"group": first.digest}) for item in (first, *copies)]
        if copies:
            more = f" and {len(copies) - 3} more" if len(copies) > 3 else ""
            names = ", ".join(item.name for item in copies[:3])
            warnings.append(f"{first.name} has duplicates, which give it extra weight: {names}{more}.")
    return Inspection(
        items=sorted(items, key=lambda item: item.name),
        skipped=sorted(skipped, key=lambda one: one.name),
        warnings=warnings,
    )


def _choose(folder: Path, skips: Skips, kept: Collection[str]) -> tuple[list[Path], list[Skipped], list[str]]:
    """The files to decode, those that are skipped by their names alone, and the warnings."""
    offered = set(picture_files(folder))
    files = []
    skipped = []
    rejected = 0
    for found in sorted({*offered, *walk(folder)}):
        path, absence = stood_in_for(found) or (found, None)
        unread = why_not_read(path.suffix.lower(), "pictures")
        if not unread and path.suffix.lower() not in read_suffixes("pictures"):
            continue
        name = path.relative_to(folder).as_posix()
        reason = skips.reason(name)
        if reason:
            skipped.append(_skipped(path, folder, reason, "skip"))
        elif reason := absence or unread:
            skipped.append(_skipped(path, folder, reason))
        elif _MASK.fullmatch(path.name) and name not in kept:
            skipped.append(_skipped(path, folder, "it is another trainer's mask for a picture", "looks"))
        elif path in offered:
            files.append(path)
        else:
            rejected += 1
    warnings = skips.warnings()
    masks = [one.name for one in skipped if one.left_out_by == "looks"]
    if masks:
        warnings.append(f"These are another trainer's masks, and are left out: {listed(masks)}.")
    if rejected:
        warnings.append(f"Only the pictures in frames/ are used; the {rejected} outside it count as rejected frames.")
    return files, skipped, warnings


def _skipped(path: Path, folder: Path, reason: str, left_out_by: LeftOutBy | None = None) -> Skipped:
    return Skipped(path=str(path), name=path.relative_to(folder).as_posix(), reason=reason, left_out_by=left_out_by)


def _examine(path: Path, folder: Path) -> _Found | Skipped:
    try:
        picture = read_picture(path, at_least=8 * _THUMBNAIL)
    except BadPicture as error:
        return _skipped(path, folder, str(error))
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
    name = path.relative_to(folder).as_posix()
    width, height = picture.size
    mislabelled = Image.registered_extensions()[path.suffix.lower()] != picture.format
    return _Found(
        Item(path=str(path), name=name, digest=digest, group=digest, kind="picture", width=width, height=height),
        np.asarray(picture.image.resize((_THUMBNAIL, _THUMBNAIL), Image.Resampling.BILINEAR), np.int16),
        f"{name} is really a {picture.format} file, and is read as one." if mislabelled else None,
    )


def _alike(found: Sequence[_Found]) -> list[list[Item]]:
    """Each picture together with its copies, resized and recompressed ones included."""
    if not found:
        return []
    # The mean colours of the quarters narrow the search, so that not every pair is compared.
    half = _THUMBNAIL // 2
    quarters = np.array([one.thumbnail.reshape(2, half, 2, half, 3).mean((1, 3)).ravel() for one in found])
    tree = KDTree(quarters)
    first_of = dict[int, int]()
    for index, one in enumerate(found):
        if index not in first_of:
            for near in tree.query_ball_point(quarters[index], r=2, p=np.inf):
                if near not in first_of and np.abs(found[near].thumbnail - one.thumbnail).max() <= _ALIKE:
                    first_of[near] = index
    groups = defaultdict(list)
    for index, one in enumerate(found):
        groups[first_of[index]].append(one.item)
    return list(groups.values())
