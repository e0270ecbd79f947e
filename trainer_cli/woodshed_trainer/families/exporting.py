"""The one path of `woodshed export`. A family only converts the weights, for each of its players."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from safetensors import SafetensorError

from woodshed_schemas.errors import SettingsError, WoodshedError, why_unwritten
from woodshed_schemas.files import new_output
from woodshed_schemas.messages import joined, setting
from woodshed_schemas.models.adapter_header import describe
from woodshed_schemas.models.adapters import is_single_file
from woodshed_schemas.models.model_file import Parts
from woodshed_schemas.protocol.requests import Written
from woodshed_schemas.settings import Settings, SongSettings

from ..runtime.watch import Watch
from .export_files import save_tensors, settings_notes
from .readme import Advice, Card, Notes, write_readme

if TYPE_CHECKING:  # a plain export does without torch
    from ..adapters import Adapters, Tensors

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Export(Generic[S]):
    source: Path  # an adapter's folder or file, or a checkpoint
    settings: S
    parts: Parts | None  # of the model, as the run found them
    watch: Watch
    out: Path = Path()
    compact: bool = False
    without_base: bool = False  # whether to do without the model where that can be done, as it is not at hand
    known: Notes = field(default_factory=dict)  # what outranks the settings and the file's notes
    card: Card | None = None

    def notes(self) -> dict[str, Any]:
        """As they are written today. Earlier releases noted a training song's caption, and not always the trigger."""
        assert isinstance(self.settings, SongSettings)
        noted = {name: value for name, value in describe(self.source, "run").notes.items() if name != "caption"}
        trigger = self.settings.model_dump(include={"trigger", "tag_position"})
        return {**settings_notes(self.settings), **noted, **trigger, **self.known}

    def checkpoint_adapters(self, scale: float, official: Callable[[str], str]) -> "Adapters":
        """From a checkpoint alone, which suffices for all but the -xs kinds. `official` names a layer."""
        from ..adapters import Adapter, Adapters
        from .trainee import saved_weights

        layers: dict[str, Tensors] = {}
        for key, tensor in saved_weights(self.source).items():
            layer, _, part = key.rpartition(".adapter.")
            layers.setdefault(official(layer), {})[part] = tensor
        return Adapters({}, {name: Adapter(own, scale) for name, own in layers.items()})

    def wrong_model(self) -> SettingsError:
        problem = f"{self.settings.model} is not the model that was trained"
        return SettingsError(f"{problem}; put that one back, or name it with " + setting("model") + ".", "run")

    def one_file(
        self, tensors: Mapping[str, Any], notes: Notes, name: str = "", **metadata: str
    ) -> Callable[[Path], None]:
        """A `Converted.save`. Within a folder the file has this `name`, or else the folder's."""

        def save(scratch: Path) -> None:
            file = scratch if is_single_file(self.out) else scratch / (name or f"{self.out.name}.safetensors")
            save_tensors(tensors, file, notes, **metadata)

        return save


Terms = Sequence[tuple[Export[S], float]]  # adapters, each with its strength in a blend


@dataclass(frozen=True)
class Converted:
    save: Callable[[Path], None]  # into a scratch file or an empty folder, as `out` asks
    advice: Advice | None = None  # None if it has a README of its own
    remarks: Sequence[str] = ()  # what this form costs its user


@contextmanager
def writing(out: Path) -> Iterator[Path]:
    """A scratch file or folder, as the name asks, which becomes `out` once it is whole."""
    try:
        with new_output(out, folder=not is_single_file(out)) as scratch:
            yield scratch
    except (OSError, SafetensorError) as error:
        raise WoodshedError(f"{out} can't be written {why_unwritten(error)}") from None


def write(converted: Converted, export: Export[S], target: str) -> Written:
    (player,) = (player for player in export.settings.players if player.name == target)
    advice = converted.advice
    with writing(export.out) as scratch:
        converted.save(scratch)
        if advice and not is_single_file(export.out):
            write_readme(scratch, advice, [player], [target], converted.remarks, export.card)
    sentences = [f"For {player.title}, {player.loading}"]
    if advice:
        sentences += filter(None, [advice.in_player.get(target), *advice.in_brief, *converted.remarks])
    if advice and advice.notes["trigger"]:
        sentences.append(f"Its trigger is {advice.notes['trigger']!r}.")
    return Written(path=str(export.out), message=joined(" ", sentences), instructions=sentences)
