"""The kind, rank and layers that a run of ACE-Step or its planner takes from its starting adapter."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..models.adapter_header import Described, read_description
from ..models.adapter_keys import acestep_layer
from ..models.adapters import FILLER
from ..models.model_file import read_header

LAYER_SETTINGS = ("targets", "include", "exclude")
SHAPE_SETTINGS = ("adapter", "rank", "lokr_factor", *LAYER_SETTINGS)
_IN_BLOCK = re.compile(r"layers\.(\d+)\.(.+)")


def starting_shape(path: Path, family: str) -> dict[str, Any]:
    """As settings. The trainer refuses an adapter that is for another model, and knows more of why."""
    described = read_description(path, "init_adapter")
    if described.family != family:
        return {}
    shape: dict[str, Any] = {"adapter": _kind(described), "rank": described.rank}
    small = [own["lokr_w1"] for own in described.layers.values() if own.get("lokr_w1")]
    if small:
        shape["lokr_factor"] = max(map(max, small))
        shape["rank"] = described.rank or max(max(own.get("lokr_w2") or [1]) for own in described.layers.values())
    shape["include"] = _patterns(described)
    if family == "acestep":
        has_mlp = any(re.search(r"mlp|(gate|up|down)_proj", pattern) for pattern in shape["include"])
        shape["targets"] = ("attention", "mlp") if has_mlp else ("attention",)
    return {name: value for name, value in shape.items() if value}


def _kind(described: Described) -> str:
    """A run's own -xs adapter is stored as the LoRA that it equals, so only its notes tell."""
    noted = described.notes.get("kind")
    return noted if isinstance(noted, str) and "for" not in described.notes else described.kind


def _patterns(described: Described) -> tuple[str, ...]:
    if not described.shapes:  # a pickle, of which only the config can be read here
        return _configured(described.config)
    layers = {acestep_layer(layer): layer for layer in described.layers}
    if described.notes and FILLER in layers and len(layers) > 1 and _is_zero(described.file, layers[FILLER]):
        del layers[FILLER]
    return layer_patterns(layers)


def _configured(config: Mapping[str, Any]) -> tuple[str, ...]:
    modules = config.get("target_modules")
    if not isinstance(modules, list):
        return ()
    return tuple(sorted(acestep_layer(str(module)) for module in modules))


def _is_zero(file: Path, layer: str) -> bool:
    tensor = read_header(file).get(f"{layer}.lora_A.weight")
    if tensor is None:
        return False
    start, end = tensor["data_offsets"]
    with file.open("rb") as stream:
        stream.seek(int.from_bytes(stream.read(8), "little") + start, 1)
        return not any(stream.read(end - start))


def layer_patterns(layers: Iterable[str]) -> tuple[str, ...]:
    """The `include` that picks just these layers, with each unbroken run of blocks as one range."""
    blocks: dict[str, list[int]] = {}
    for layer in layers:
        found = _IN_BLOCK.fullmatch(layer)
        if found:
            blocks.setdefault(found[2], []).append(int(found[1]))
    patterns = []
    for name, numbers in sorted(blocks.items()):
        firsts = sorted(number for number in numbers if number - 1 not in numbers)
        lasts = sorted(number for number in numbers if number + 1 not in numbers)
        patterns += [f"layers.[{first}-{last}].{name}" for first, last in zip(firsts, lasts, strict=True)]
    return tuple(patterns)
