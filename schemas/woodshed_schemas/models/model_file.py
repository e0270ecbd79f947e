"""A model given as one safetensors file, judged by its header alone."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import SettingsError

Shapes = dict[str, list[int]]

_LONGEST_HEADER = 2**24
_UNQUANTISED = {"F64", "F32", "F16", "BF16"}


class Weights(NamedTuple):
    """Where one part's weights lie: a file or a folder, and the start of its keys if it shares a file."""

    path: Path
    prefix: str = ""


def read_header(file: Path) -> Any:
    """The JSON that opens a safetensors file. Raises OSError or ValueError."""
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        return json.loads(stream.read(min(length, _LONGEST_HEADER)))


@dataclass(frozen=True)
class ModelFile:
    path: Path
    shapes: Shapes
    dtypes: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        """Refuses a file that is damaged, or shorter than its header says."""
        try:
            tensors = {key: tensor for key, tensor in read_header(path).items() if key != "__metadata__"}
            shapes = {key: list(tensor["shape"]) for key, tensor in tensors.items()}
            dtypes = {key: str(tensor["dtype"]) for key, tensor in tensors.items()}
            with path.open("rb") as stream:
                start = 8 + int.from_bytes(stream.read(8), "little")
            whole = start + max((tensor["data_offsets"][1] for tensor in tensors.values()), default=0)
        except OSError as error:
            raise SettingsError(f"{path} can't be read ({error.strerror}); check the file.", "model") from None
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            message = f"{path} is damaged, cut short or not a safetensors file; download it again."
            raise SettingsError(message, "model") from None
        size = path.stat().st_size
        if size < whole:
            raise SettingsError(f"{path} is cut short, at {size:,} of {whole:,} bytes; download it again.", "model")
        return cls(path, shapes, dtypes)

    def prefixes(self, *markers: str) -> list[str]:
        """What comes before the keys of each part that has one of these keys."""
        return [
            key.removesuffix(marker) for key in self.shapes for marker in markers if f".{key}".endswith(f".{marker}")
        ]

    def under(self, prefix: str) -> Shapes:
        return {key.removeprefix(prefix): shape for key, shape in self.shapes.items() if key.startswith(prefix)}

    def depth(self, stack: str) -> int:
        """How many numbered layers follow `stack`, the start of their keys."""
        return len({key.partition(".")[0] for key in self.under(stack)})

    def refuse_quantised(self, prefix: str) -> None:
        for key, dtype in self.dtypes.items():
            if key.startswith(prefix) and key.endswith(".weight") and dtype not in _UNQUANTISED:
                raise SettingsError(f"{self.path} is quantised ({dtype}); give the bf16 or fp32 file.", "model")


def names_of(file: Path) -> list[str]:
    """All that may tell which variant a file is, in lower case, the surest first."""
    names = [file.stem, file.resolve().stem]
    if file.stem == "model":  # the official name, so its folder's tells; the hub's cache has two more between
        snapshot = file.parent.parent.name == "snapshots"
        names.append(file.parents[2].name if snapshot else file.parent.name)
    return [name.lower() for name in names]


Parts = dict[str, Weights | None]  # where each part of a model was found, by its title; None if the hub supplied it
