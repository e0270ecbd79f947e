"""The step that was chosen: its adapter's folder, what it was trained with, and `woodshed export`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from woodshed_schemas.errors import SettingsError, first_line
from woodshed_schemas.inputs.kept_steps import Choice
from woodshed_schemas.requests import ExportRequest, Written
from woodshed_schemas.run import RunFolder
from woodshed_schemas.settings import SongSettings

from ..families import family_class
from ..families.export_files import read_notes
from ..runtime.hardware import CPU
from ..runtime.watch import Watch
from ..state import checkpoints

_DAMAGED = (OSError, ValueError, KeyError, TypeError, AttributeError)


@dataclass(frozen=True)
class Prompting:
    """How an adapter was prompted in training."""

    example: str = ""  # the previews' prompt, or a training song's
    trigger: str | None = None
    trigger_last: bool = False


def run_prompting(run: RunFolder) -> Prompting:
    """A trigger may come from the songs' labels, as in the official app's dataset. Only a checkpoint has those."""
    settings = run.read_settings()
    if not isinstance(settings, SongSettings):
        return Prompting()
    record = checkpoints.RunRecord()
    for checkpoint in run.checkpoints():
        with suppress(*_DAMAGED):
            record = checkpoints.read_state(checkpoint)
    labels = record.labels.trained if record.labels else {}
    songs = [own for name, own in labels.items() if name not in record.held_out]
    prompts = [own.get("prompt", "") for own in sorted(songs, key=lambda own: "caption" not in own)]
    previewed = [preview.prompt for preview in record.history.previews]
    example = next(filter(None, [settings.preview_prompt, *previewed, *prompts]), "")
    shared = {own.get("trigger") for own in songs}
    trigger = (settings.trigger or "").strip() or (shared.pop() if len(shared) == 1 else None)
    last = settings.tag_position == "append" or any(prompt.endswith(f", {trigger}") for prompt in prompts)
    return Prompting(example, trigger, last)


def file_prompting(adapter: Path) -> Prompting:
    """Of an adapter that has left its run, as far as its notes tell."""
    for file in sorted(adapter.glob("*.safetensors")) if adapter.is_dir() else [adapter]:
        with suppress(SafetensorError, *_DAMAGED):  # whoever plays the file says what is wrong with it
            if isinstance(trigger := read_notes(file).get("trigger"), str):
                return Prompting(trigger=trigger.strip() or None)
    return Prompting()


@contextmanager
def adapter_of(choice: Choice, watch: Watch, argument: str) -> Iterator[Path]:
    """The exported adapter. A checkpoint's is written into a scratch folder, since the run is only read."""
    if not choice.is_checkpoint:
        yield choice.path
        return
    try:
        record = checkpoints.verified(choice.path)
    except SettingsError:
        raise
    except _DAMAGED as error:
        raise SettingsError(f"{choice.path} is damaged ({first_line(error)}); choose another step.", argument) from None
    settings = choice.run.read_settings()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, choice.run.path.name, choice.path.name)  # the names that a sample's tags give
        folder.mkdir(parents=True)
        watch.phase("load", 0, 1, choice.path.name)
        family = family_class(settings.family)(settings, CPU, watch)
        family.export_checkpoint(choice.path, folder, record.progress.step)
        del family  # and with it the model
        watch.phase("load", 1, 1, choice.path.name)
        yield folder


def export(request: ExportRequest, choice: Choice, watch: Watch) -> Written:
    settings = choice.run.read_settings()
    if trigger := run_prompting(choice.run).trigger:  # whoever plays the file has no other way to learn it
        settings = settings.model_copy(update={"trigger": trigger})
    if choice.doubt:
        watch.warn(choice.doubt)
    with adapter_of(choice, watch, "run") as folder:
        written = family_class(settings.family).convert(request, folder, settings, watch)
    return written.model_copy(update={"message": f"{choice.words}\n{written.message}", "step": choice.step})
