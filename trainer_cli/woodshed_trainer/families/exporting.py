"""The one path of `woodshed export`. A family only converts the weights, for each of its players."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Generic

from safetensors import SafetensorError

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.files import new_output
from woodshed_schemas.messages import joined
from woodshed_schemas.models.adapters import is_single_file
from woodshed_schemas.models.model_file import Parts
from woodshed_schemas.protocol.requests import Written

from ..adapters import Tensors
from ..runtime.watch import Watch
from .assignment import S
from .export_files import save_tensors
from .readme import Advice, Notes, write_readme


@dataclass(frozen=True)
class Export(Generic[S]):
    source: Path  # a folder that `Trainee.export` wrote, or a checkpoint
    settings: S
    parts: Parts | None  # of the model, as the run found them
    watch: Watch
    out: Path = Path()
    compact: bool = False

    def wrong_model(self) -> SettingsError:
        return SettingsError(f"{self.settings.model} is not the model that was trained; put that one back.", "run")

    def one_file(self, tensors: Tensors, notes: Notes, name: str = "", **metadata: str) -> Callable[[Path], None]:
        """A `Converted.save`. Within a folder the file has this `name`, or else the folder's."""

        def save(scratch: Path) -> None:
            file = scratch if is_single_file(self.out) else scratch / (name or f"{self.out.name}.safetensors")
            save_tensors(tensors, file, notes, **metadata)

        return save


@dataclass(frozen=True)
class Converted:
    save: Callable[[Path], None]  # into a scratch file or an empty folder, as `out` asks
    advice: Advice | None = None  # None if it has a README of its own
    remarks: Sequence[str] = ()  # what this form costs its user


@contextmanager
def _writing(out: Path) -> Iterator[Path]:
    """A scratch file or folder, as the name asks, which becomes `out` once it is whole."""
    try:
        with new_output(out, folder=not is_single_file(out)) as scratch:
            yield scratch
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise WoodshedError(f"{out} can't be written ({cause}); free some space or choose another place.") from None


def write(converted: Converted, export: Export[S], target: str) -> Written:
    (player,) = (player for player in export.settings.players if player.name == target)
    advice = converted.advice
    with _writing(export.out) as scratch:
        converted.save(scratch)
        if advice and not is_single_file(export.out):
            write_readme(scratch, advice, [player], [target], converted.remarks)
    sentences = [f"For {player.title}, {player.loading}"]
    if advice:
        sentences += filter(None, [advice.in_player.get(target), *advice.in_brief, *converted.remarks])
    if advice and advice.notes["trigger"]:
        sentences.append(f"Its trigger is {advice.notes['trigger']!r}.")
    return Written(path=str(export.out), message=joined(" ", sentences), instructions=sentences)
