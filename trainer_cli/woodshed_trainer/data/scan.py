"""Scanning a folder of either medium."""

from collections.abc import Collection

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import action, listed, setting
from woodshed_schemas.protocol.items import Inspection
from woodshed_schemas.runs.packed import is_pack
from woodshed_schemas.settings import DdpmSettings, Settings, SongSettings

from ..runtime.watch import Watch
from .packed import packed_items


def scan(settings: Settings, watch: Watch, kept: Collection[str] = ()) -> Inspection:
    """Each reader is imported on demand, since each brings its own decoders."""
    if is_pack(settings.data):
        return packed_items(settings)
    if isinstance(settings, SongSettings):
        from .songs.scan import scan_songs

        return scan_songs(settings, watch, kept)
    from .pictures.scan import scan_pictures

    assert isinstance(settings, DdpmSettings)
    return scan_pictures(settings.data, settings.workers, watch, settings.skip, kept)


def layer_hints(settings: Settings) -> list[str]:
    """For the commands that never look at a layer, and would pass over these settings without a word."""
    return [
        setting(name, list(patterns)) + " chooses the model's layers, and has no effect on which files are used; "
        "leave files out with " + setting("skip") + "."
        for name in ("include", "exclude")
        if (patterns := getattr(settings, name, ()))
    ]


def refuse_empty(found: Inspection, settings: Settings) -> None:
    if not found.items:
        why = f" ({found.skipped[0].name}: {found.skipped[0].reason.rstrip('.')})" if found.skipped else ""
        raise SettingsError(
            f"Nothing in {settings.data} can be trained on{why}; " + action("inspect") + " gives each file's reason.",
            "data",
        )


def usable(settings: Settings, watch: Watch, kept: Collection[str] = ()) -> Inspection:
    """Scan for training: name every file that is left out, and refuse a folder with nothing else."""
    found = scan(settings, watch, kept)
    refuse_empty(found, settings)
    names = (*(item.name for item in found.items), *found.label_files)
    for message in found.warnings:
        watch.warn(message, of_file=message.startswith(names))
    for skipped in found.skipped:
        if not skipped.left_out_by:
            watch.warn(f"Skipped {skipped.name}: " + skipped.reason, of_file=True)
    left_out = [skipped.name for skipped in found.skipped if skipped.left_out_by not in (None, "looks")]
    if left_out:
        watch.note(f"Left out, as asked: {listed(left_out)}.")
    return found
