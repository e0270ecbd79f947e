"""The trainer's short commands. Each imports what it needs when it runs, so `inspect` never waits for torch."""

import importlib
from collections.abc import Callable, Collection
from typing import Any

from pydantic import BaseModel

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.events import Done
from woodshed_schemas.messages import packed
from woodshed_schemas.models.names import HUB_ID
from woodshed_schemas.protocol.requests import HubListing, Prepared
from woodshed_schemas.runs.any_adapter import with_local_adapters
from woodshed_schemas.runs.blending import resolve_blend
from woodshed_schemas.runs.early_refusals import refuse_early
from woodshed_schemas.runs.evaluating import resolve_evaluate
from woodshed_schemas.runs.listening import resolve_compare, resolve_export
from woodshed_schemas.runs.resolve import resolve_sample, resolve_settings
from woodshed_schemas.settings import Settings, SongSettings

from ..data.scan import layer_hints, scan
from ..families.shelf import Shelf
from ..listening.words import with_words_read
from ..runtime.importing import heavy_imports
from ..runtime.watch import Stop, Watch, now

Values = dict[str, Any]
Command = Callable[[Values, Watch], BaseModel]

_LISTING_SECONDS = 60  # no run exists yet, so whoever waits for a listing sees no progress and has nothing to stop


def hub_files(repo: str) -> Collection[str]:
    from ..storage.hub import repo_files

    watch = Watch()
    watch.deadline = now() + _LISTING_SECONDS
    try:
        return repo_files(repo, watch)
    except Stop:
        message = f"The hub was too busy to list {repo} within {_LISTING_SECONDS} s; try again in a few minutes."
        raise SettingsError(message, "model") from None


def with_hub_adapters(values: Values, watch: Watch) -> Values:
    """For the script. A host downloads them before it asks."""

    def fetch(name: str) -> str:
        from ..storage.hub_adapter import fetch_adapter

        return fetch_adapter(name, watch)

    return with_local_adapters(values, fetch)


def inspect(values: Values, watch: Watch) -> BaseModel:
    settings = resolve_settings(values, hub_files)
    found = scan(settings, watch)
    found.warnings[:0] = layer_hints(settings)
    if isinstance(settings, SongSettings):
        from .inspecting import lyric_warnings

        found.warnings += lyric_warnings(found.items, settings)
    return found


def _require_hub(settings: Settings, watch: Watch) -> None:
    """A hub that is down is found out before the seconds that torch takes to import."""
    repo = settings.repository(settings.model)
    if HUB_ID.fullmatch(repo):
        from ..storage.hub import require_reachable

        require_reachable(repo, watch)


def plan(values: Values, watch: Watch) -> BaseModel:
    settings = resolve_settings(values, hub_files)
    _require_hub(settings, watch)
    with heavy_imports():
        from ..setup import planning

    return planning.plan(planning.resolve_alone(settings, watch), watch)


def prepare(values: Values, watch: Watch) -> BaseModel:
    settings = resolve_settings(values, hub_files)
    for hint in layer_hints(settings):
        watch.warn(hint)
    _require_hub(settings, watch)
    with heavy_imports():
        from ..runtime.ranks import Ranks
        from ..setup.opening import open_setup
        from ..setup.planning import resolve_alone

    setup, _, cache = open_setup(resolve_alone(settings, watch), watch, Ranks())
    return Prepared(
        items=len(setup.assignment.items),
        skipped=len(setup.start.selection.inspection.skipped),
        cache=str(cache.folder),
        encoded=cache.encoded,
        reused=cache.reused,
        peak_memory_bytes=setup.start.hardware.peak_memory(),
    )


def gather(values: Values, watch: Watch) -> BaseModel:
    settings = resolve_settings(values, hub_files)
    with heavy_imports():
        from ..setup import gathering

    return gathering.gather(settings, watch)


def sample(values: Values, watch: Watch, shelf: Shelf | None = None) -> BaseModel:
    request = with_words_read(resolve_sample(values, hub_files), watch)
    refuse_early(request)
    with heavy_imports():
        from ..listening import sampling

    return sampling.sample(request, watch, shelf)


def compare(values: Values, watch: Watch, shelf: Shelf | None = None) -> BaseModel:
    asked = resolve_compare(values, hub_files)
    shared = with_words_read(asked.sample, watch)
    with heavy_imports():
        from ..listening import comparing

    return comparing.compare(asked, shared, watch, shelf)


def evaluate(values: Values, watch: Watch) -> BaseModel:
    asked = resolve_evaluate(values, hub_files)
    with heavy_imports():
        from ..listening import evaluating

    return evaluating.evaluate(asked, watch)


def export(values: Values, watch: Watch) -> BaseModel:
    request, found = resolve_export(values, hub_files)
    from ..listening import chosen

    return chosen.export(request, found, watch)


def blend(values: Values, watch: Watch) -> BaseModel:
    asked = resolve_blend(values, hub_files)
    from ..listening import blending

    return blending.blend(asked, watch)


def _in_module(name: str) -> Command:
    return lambda values, watch: importlib.import_module(name, __package__).command(values, watch)


COMMANDS: dict[str, Command] = {
    "inspect": inspect,
    "label": _in_module(".labelling"),
    "plan": plan,
    "prepare": prepare,
    "gather": gather,
    "sample": sample,
    "compare": compare,
    "evaluate": evaluate,
    "export": export,
    "blend": blend,
    "hub-adapter": _in_module("..storage.hub_adapter"),
    "hub-files": lambda values, watch: HubListing(files=list(hub_files(values["repo"]))),
    "cache": _in_module("..storage.cache_folder"),
    "stores": _in_module("..storage.stores"),
    "convert": _in_module("..data.converting"),
    "doctor": _in_module("..doctor.machine"),
    "demo": _in_module(".demo"),
}


_PLAYING = {"sample": sample, "compare": compare}


def run(name: str, values: Values, watch: Watch, shelf: Shelf | None = None) -> Done:
    """`shelf` is a warm player's."""
    values = with_hub_adapters(values, watch)
    answer = _PLAYING[name](values, watch, shelf) if name in _PLAYING else COMMANDS[name](values, watch)
    return Done(answer=packed(answer.model_dump(mode="json"), answer))
