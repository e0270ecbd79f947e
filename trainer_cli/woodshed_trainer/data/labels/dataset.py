"""The dataset JSON that the official ACE-Step app saves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from woodshed_schemas.userfiles.labels.text import Warn
from woodshed_schemas.userfiles.labels.values import Labels, parse_truth, read_labels

from ..songs.findings import Findings


@dataclass(frozen=True)
class Sample:
    place: str
    file: str
    labels: Labels
    labeled: bool


@dataclass(frozen=True)
class Dataset:
    path: Path
    samples: list[Sample]


def as_dataset(value: Any, path: Path, findings: Findings) -> Dataset | None:
    """None if `value` is some other JSON. What the metadata says of all songs is folded into each one's labels."""
    top = _lower_keys(value)
    samples = top.get("samples")
    if not isinstance(samples, list) or not (any(isinstance(one, dict) for one in samples) or not samples):
        return None
    metadata = _lower_keys(top.get("metadata"))
    shared = _shared(metadata, findings.about(path))
    dataset = Dataset(path, [])
    for number, sample in enumerate(samples, 1):
        findings.check()
        place = f"sample {number}"
        fields = _lower_keys(sample)
        warn = findings.about(path, place)
        labels = shared | read_labels(fields.items(), warn)
        if not labels.keys() & {"lyrics", "instrumental"} and _truth(metadata.get("all_instrumental"), False):
            labels["instrumental"] = True
        if "file" in labels:
            dataset.samples.append(Sample(place, labels["file"], labels, _truth(fields.get("labeled"), True)))
        else:
            warn("it names no song and is not used; give it an audio_path")
    return dataset


def _lower_keys(value: Any) -> dict[str, Any]:
    return {name.strip().lower(): inner for name, inner in value.items()} if isinstance(value, dict) else {}


def _truth(value: Any, default: bool) -> bool:
    try:
        return parse_truth(str(value).strip())
    except ValueError:
        return default


def _shared(metadata: dict[str, Any], warn: Warn) -> Labels:
    shared = read_labels([("custom_tag", metadata.get("custom_tag"))], warn)
    position = str(metadata.get("tag_position") or "prepend").strip().lower()
    if position in ("prepend", "append", "replace"):
        shared["tag_position"] = position
    else:
        warn(f"the tag_position {position[:40]!r} is not used; write prepend, append or replace")
    ratio = str(metadata.get("genre_ratio") or 0).strip(" %")
    if ratio.removesuffix(".0") in map(str, range(101)):
        shared["genre_ratio"] = int(float(ratio))
    else:
        warn(f"the genre_ratio {ratio[:40]!r} is not used; write a whole percentage from 0 to 100")
    return shared
