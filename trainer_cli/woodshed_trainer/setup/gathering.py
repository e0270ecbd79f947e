"""For `woodshed pack`: all that a run takes from its files, so that it can go on without them.

Nothing is fitted to this machine, which may be far too small to train the run.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from woodshed_schemas.models.adapters import adapter_file
from woodshed_schemas.protocol.items import Item, Timing
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.runs.packed import ENCODINGS, START, Gathered, Manifest, silence_folder
from woodshed_schemas.settings import Settings

from ..data.order import split
from ..data.packed import reading_settings
from ..data.songs.latents import SILENCE
from ..families.assignment import Assignment
from ..runtime import hardware
from ..runtime.ranks import Ranks
from ..runtime.watch import Watch
from ..speech import teaching
from ..speech.listeners import hear
from ..state import checkpoints, continuing
from ..storage.cache import Cache
from .prompting import with_shared_trigger
from .resolving import Start, start_of
from .selecting import Saved


def gather(settings: Settings, watch: Watch) -> Gathered:
    hardware.tune_process(settings.threads)
    start, _ = start_of(settings, watch, Ranks(), _saved(settings, watch))
    family = start.family
    record = start.selection.record
    items = [item.model_copy() for item in start.selection.items]
    trained, _ = split(items, record.held_out)
    located = family.locate(settings, watch, weights=True, parts=record.parts)
    triggered = with_shared_trigger(settings, trained, record.history.previews)
    assignment = Assignment(located, triggered, start.hardware, items, trained)
    continuing.check_model(record, family.fingerprint(assignment, watch), settings)
    timings = _heard(start, assignment, watch)
    cache = Cache(settings.cache, watch)
    (family.encode_items or family.encode)(assignment, cache)

    read = start.selection.inspection
    unplaced = {
        "items": [item.model_copy(update={"path": ""}) for item in read.items],
        "skipped": [skipped.model_copy(update={"path": ""}) for skipped in read.skipped],
    }
    manifest = Manifest(
        inspection=read.model_copy(update=unplaced),
        label_files={name: file.digest for name, file in read.label_files.items()},
        read_with=reading_settings(settings),
        timings=timings,
        inherited=record.inherited,
    )
    files = {f"{ENCODINGS}/{name}": str(entry.path) for name, entry in cache.of_items.items() if entry.is_whole()}
    gathered = Gathered(manifest=manifest, files=files)
    _add_silences(gathered, items, settings.data)
    _add_start(gathered, start)
    return gathered


def _saved(settings: Settings, watch: Watch) -> Saved:
    """The run is only read, so a damaged checkpoint is passed over and not put aside."""
    if settings.out and RunFolder(settings.out).has_saved():
        return Saved(checkpoints.newest_elsewhere(settings.out, watch), is_own=True)
    return Saved(checkpoints.newest_elsewhere(settings.resume_from, watch) if settings.resume_from else None)


def _heard(start: Start, assignment: Assignment[Any, Any], watch: Watch) -> dict[str, Timing]:
    """Where the windows are still to be chosen, the shortest are assumed, since those cut the most songs."""
    selection = start.selection
    settings = assignment.settings
    items = assignment.items
    listen = partial(hear, settings=start.settings, hardware=start.hardware, watch=watch)
    timings = selection.record.timings | teaching.words(items, settings, listen, watch, selection.heard_before)
    teaching.relabel(items, timings)
    windows = start.family.costs(assignment).options()[0] | selection.record.fitted
    needs_lines = start.family.costs(assignment.having(windows)).needs_lines
    return timings | teaching.times(items, settings, needs_lines, listen, timings)


def _add_silences(gathered: Gathered, items: Sequence[Item], data: Path) -> None:
    numbers: dict[Path, int] = {}
    for item in items:
        files = [folder / SILENCE for folder in (Path(item.path).parent, data) if (folder / SILENCE).is_file()]
        if item.kind == "latents" and files:
            number = numbers.setdefault(files[0], len(numbers))
            gathered.manifest.silences[item.name] = number
            gathered.files[f"{silence_folder(number)}/{SILENCE}"] = str(files[0])


def _add_start(gathered: Gathered, start: Start) -> None:
    """A run that has not yet saved takes along the checkpoint or the adapter that it is to begin from."""
    if start.saved.is_own:
        return
    adapter = getattr(start.settings, "init_adapter", None)
    if start.saved.found:
        folder = start.saved.found[0]
        files = [file for file in folder.rglob("*") if file.is_file()]
        gathered.manifest.starts["resume_from"] = f"{START}/{folder.name}"
        folder = folder.parent
    elif adapter:
        weights = adapter_file(adapter)
        folder = weights.parent
        files = [weights, *folder.glob("adapter_config.json")]
        gathered.manifest.starts["init_adapter"] = START if adapter.is_dir() else f"{START}/{weights.name}"
    else:
        return
    gathered.files |= {f"{START}/{file.relative_to(folder).as_posix()}": str(file) for file in files}
