"""Which layers to adapt."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from torch import nn

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import setting

from .layer import Layer

T = TypeVar("T")
_RANGE = re.compile(r"\[(\d{1,9})-(\d{1,9})\]")


def adaptable(model: nn.Module) -> dict[str, Layer]:
    """The Linear and ungrouped Conv1d layers, by their names in `model`, which may be on the meta device."""
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv1d) and layer.groups == 1)
    }


def matches(pattern: str, name: str) -> bool:
    """Whether `name` holds `pattern`, in which `[0-3]` stands for any whole number from 0 to 3.

    Whole, so that `layers.[0-1]` leaves layer 10 alone.
    """
    parts = _RANGE.split(pattern)
    bounds = [sorted(map(int, pair)) for pair in zip(parts[1::3], parts[2::3], strict=True)]
    expression = r"(?<!\d)(\d+)(?!\d)".join(map(re.escape, parts[::3]))
    return any(
        all(low <= int(number) <= high for number, (low, high) in zip(found.groups(), bounds, strict=True))
        for found in re.finditer(f"(?={expression})", name)
    )


def choose(layers: Mapping[str, T], include: Sequence[str] = (), exclude: Sequence[str] = ()) -> dict[str, T]:
    """Those whose names match any of `include` (all, if it is empty) and none of `exclude`.

    A pattern that matches no layer is a mistake, and is refused.
    """

    def matching(argument: str, patterns: Sequence[str]) -> set[str]:
        found = set()
        for pattern in patterns:
            names = {name for name in layers if matches(pattern, name)}
            if not names:
                example = list(layers)[len(layers) // 2]
                raise SettingsError(
                    f"The {argument} pattern {pattern[:80]!r} matches no layer; use part of a name such as {example}, "
                    "or " + setting("skip") + " if it is files that you want to leave out.",
                    argument,
                )
            found |= names
        return found

    kept = (matching("include", include) if include else set(layers)) - matching("exclude", exclude)
    if not kept:
        raise SettingsError("The exclude patterns leave no layer to adapt; exclude fewer.", "exclude")
    return {name: layer for name, layer in layers.items() if name in kept}
