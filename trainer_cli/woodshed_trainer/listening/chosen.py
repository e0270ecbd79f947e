"""The step that was chosen: its adapter's folder, and `woodshed export`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from woodshed_schemas.errors import SettingsError, first_line
from woodshed_schemas.protocol.requests import ExportRequest, Written
from woodshed_schemas.runs.kept_steps import Choice
from woodshed_schemas.settings import Settings

from ..data.labels.trigger import adapter_trigger, settings_with_trigger
from ..families import exporting, family_named
from ..families.exporting import Export
from ..runtime.watch import Watch
from ..state import checkpoints
from ..state.looking_back import DAMAGED, latest_record


def _settings_of(choice: Choice) -> Settings:
    return settings_with_trigger(choice.run.read_settings(), adapter_trigger(choice.path))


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
    except DAMAGED as error:
        raise SettingsError(f"{choice.path} is damaged ({first_line(error)}); choose another step.", argument) from None
    settings = _settings_of(choice)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, choice.run.path.name, choice.path.name)  # the names that a sample's tags give
        folder.mkdir(parents=True)
        watch.phase("load", 0, 1, choice.path.name)
        source = Export(choice.path, settings, record.parts, watch)
        family_named(settings.family).export_checkpoint(source, folder, record.progress.step)
        watch.phase("load", 1, 1, choice.path.name)
        yield folder


def export(request: ExportRequest, choice: Choice, watch: Watch) -> Written:
    settings = _settings_of(choice)
    if choice.doubt:
        watch.warn(choice.doubt)
    record = latest_record(choice.run.path) or checkpoints.RunRecord()
    with adapter_of(choice, watch, "run") as folder:
        asked = Export(folder, settings, record.parts, watch, request.out, request.compact)
        converted = family_named(settings.family).converters[request.target](asked)
        written = exporting.write(converted, asked, request.target)
    return written.model_copy(update={"message": choice.words + "\n" + written.message, "step": choice.step})
