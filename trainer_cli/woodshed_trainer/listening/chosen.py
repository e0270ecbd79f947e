"""The adapter that was chosen, whoever made it: a path that plays, and `woodshed export`."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from woodshed_schemas.errors import SettingsError, first_line
from woodshed_schemas.models.adapter_header import describe
from woodshed_schemas.protocol.requests import ExportRequest, Written
from woodshed_schemas.runs.any_adapter import Found
from woodshed_schemas.runs.kept_steps import Choice
from woodshed_schemas.runs.starting_shape import starting_shape
from woodshed_schemas.settings import FAMILIES, SongSettings

from ..data.labels.trigger import adapter_trigger, settings_with_trigger
from ..families import exporting, family_named
from ..families.export_files import model_name
from ..families.exporting import Export
from ..families.plain_export import plainly_converted
from ..families.readme import Card
from ..runtime.watch import Watch
from ..state import checkpoints
from ..state.looking_back import DAMAGED, latest_record


def _of_run(choice: Choice, record: checkpoints.RunRecord, model: str | None, watch: Watch) -> Export[Any]:
    """`model` takes the place of the run's own if that is gone. While it is there, only it gives the same weights."""
    settings = settings_with_trigger(choice.run.read_settings(), adapter_trigger(choice.path))
    is_gone = os.path.isabs(settings.model) and not os.path.exists(settings.model)
    without_base = is_gone or model not in (None, settings.model)
    source = Export(choice.path, settings, record.parts, watch, without_base=without_base)
    return _on_model(source, model) if is_gone else source


def _on_model(source: Export[Any], model: str | None) -> Export[Any]:
    if model in (None, source.settings.model):
        return source
    return replace(source, settings=source.settings.model_copy(update={"model": model}), parts=None)


@contextmanager
def playable(found: Found, watch: Watch, argument: str, model: str | None = None) -> Iterator[Path]:
    """Any adapter as a path that its family's reader takes, once any doubt of it is said. `model` is to play it."""
    doubt = found.choice.doubt if found.choice else describe(found.path, argument).doubt
    if doubt:
        watch.warn(doubt)
    if found.choice is None:
        yield found.path
        return
    with adapter_of(found.choice, watch, argument, model) as folder:
        yield folder


@contextmanager
def adapter_of(choice: Choice, watch: Watch, argument: str, model: str | None = None) -> Iterator[Path]:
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
    source = _of_run(choice, record, model, watch)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, choice.run.path.name, choice.path.name)  # the names that a sample's tags give
        folder.mkdir(parents=True)
        watch.phase("load", 0, 1, choice.path.name)
        family_named(source.settings.family).export_checkpoint(source, folder, record.progress.step)
        watch.phase("load", 1, 1, choice.path.name)
        yield folder


@contextmanager
def exportable(found: Found, watch: Watch, argument: str, model: str | None) -> Iterator[Export[Any]]:
    """Any adapter, with the settings that a family's converters go by. `model` is where its base now lies."""
    with playable(found, watch, argument, model) as path:
        source = _with_its_run(found.choice, watch) if found.choice else _with_no_run(found, model, watch)
        yield replace(_on_model(source, model), source=path)


def _with_its_run(choice: Choice, watch: Watch) -> Export[Any]:
    source = _of_run(choice, latest_record(choice.run.path) or checkpoints.RunRecord(), None, watch)
    if not isinstance(source.settings, SongSettings):
        return source
    report = choice.run.read_report()
    return replace(source, card=Card(source.settings, report.verdict if report else None))


def _with_no_run(found: Found, model: str | None, watch: Watch) -> Export[Any]:
    """Such settings have no data, so they are not checked as a run's are."""
    described = describe(found.path)
    shape: dict[str, Any] = {"rank": described.rank or 1}
    if found.family != "stable_audio":
        shape |= starting_shape(found.path, found.family)
    shape["adapter"] = described.kind
    settings = FAMILIES[found.family].model_construct(family=found.family, model=found.model, **shape)
    base = model_name(model) if model else described.base
    known = {"kind": shape["adapter"], "rank": shape["rank"], "model": base and model_name(base)}
    return Export(found.path, settings_with_trigger(settings, adapter_trigger(found.path)), None, watch, known=known)


def export(request: ExportRequest, found: Found, watch: Watch) -> Written:
    with exportable(found, watch, "run", request.model) as source:
        asked = replace(source, out=request.out, compact=request.compact)
        converted = plainly_converted(asked, request.target)
        converted = converted or family_named(found.family).converters[request.target](asked)
        written = exporting.write(converted, asked, request.target)
    if found.choice is None:
        return written
    message = found.choice.words + "\n" + written.message
    return written.model_copy(update={"message": message, "step": found.choice.step})
