"""Scanning a folder of either medium."""

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.items import Inspection
from woodshed_schemas.settings import DdpmSettings, Settings, SongSettings

from ..runtime.watch import Watch


def scan(settings: Settings, watch: Watch) -> Inspection:
    """Each reader is imported on demand, since each brings its own decoders."""
    if isinstance(settings, SongSettings):
        from .songs.scan import scan_songs

        return scan_songs(settings, watch)
    from .pictures.scan import scan_pictures

    assert isinstance(settings, DdpmSettings)
    return scan_pictures(settings.data, settings.workers, watch)


def refuse_empty(found: Inspection, settings: Settings) -> None:
    if not found.items:
        why = f" ({found.skipped[0].name}: {found.skipped[0].reason.rstrip('.')})" if found.skipped else ""
        raise SettingsError(
            f"Nothing in {settings.data} can be trained on{why}; `woodshed inspect` gives each file's reason.", "data"
        )


def usable(settings: Settings, watch: Watch) -> Inspection:
    """Scan for training: name every file that is left out, and refuse a folder with nothing else."""
    found = scan(settings, watch)
    refuse_empty(found, settings)
    names = (*(item.name for item in found.items), *found.label_files)
    for message in found.warnings:
        watch.warn(message, of_file=message.startswith(names))
    for skipped in found.skipped:
        watch.warn(f"Skipped {skipped.name}: {skipped.reason}", of_file=True)
    return found
