"""`woodshed label`'s part in lyrics: an .lrc in LABELS for each song that is sung and has no times yet."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from woodshed_schemas.errors import NameTakenError, SettingsError, WoodshedError, why_unwritten
from woodshed_schemas.files import new_output
from woodshed_schemas.messages import counted
from woodshed_schemas.protocol.items import Item, Timing
from woodshed_schemas.protocol.requests import LabelsWritten
from woodshed_schemas.settings import SongSettings
from woodshed_schemas.userfiles.labels.sheet import editing, mirrored
from woodshed_schemas.userfiles.lyrics.lrc import TRANSCRIPT, as_lrc

from ..data.labels.matching import folded
from ..data.songs.findings import listed
from ..runtime.watch import Watch
from . import choosing, locating

_AUTHORS = {
    "timed": "Woodshed, which timed these words",
    "unsure": "Woodshed, which is unsure of these times",
    "transcribed": f"{TRANSCRIPT}; correct its words, then delete this row",
}
_NOTES = {
    "timed": "Timed the lyrics of {}.",
    "unsure": "Timed the lyrics of {} with doubts.",
    "transcribed": "Wrote a transcript of {}.",
    "instrumental": "Heard no words in {}.",
}


def _files(items: Sequence[Item], folder: Path) -> dict[str, Path]:
    """song.lrc would be read for both song.wav and song.mp3, so each of those keeps its extension in the name."""
    places = {item.name: mirrored(folder, item.name) for item in items}
    stems = Counter(folded(str(place.with_suffix(""))) for place in places.values())
    return {
        name: place.with_name(f"{place.stem if stems[folded(str(place.with_suffix('')))] == 1 else place.name}.lrc")
        for name, place in places.items()
    }


def _write(item: Item, timing: Timing, file: Path, folder: Path) -> None:
    assert timing.lines
    words = timing.lyrics or item.lyrics or ""
    if not item.language:
        with editing(folder, lambda problem: None) as sheet:
            if not sheet.get(item.name, "language"):
                sheet.set(item.name, "language", timing.language, guessed=True)
    try:
        with new_output(file) as scratch:  # its owner may have saved one while the model listened
            text = as_lrc(words, timing.lines, {"by": _AUTHORS[timing.outcome]})
            scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
    except OSError as error:
        raise WoodshedError(f"{file} can't be written {why_unwritten(error)}") from None


def _timed(items: Sequence[Item], settings: SongSettings, watch: Watch) -> Iterator[tuple[Item, Timing]]:
    from ..runtime import hardware
    from .timing import Timer

    hardware.tune_process(settings.threads)
    return Timer(settings.speech_model, settings.cache, watch).time(items, hardware.choose(settings.device))


def write_timed_lyrics(items: Sequence[Item], settings: SongSettings, written: LabelsWritten, watch: Watch) -> None:
    """Each file is written as soon as its song is done, so a stop loses one song's work at most."""
    folder = Path(written.folder)
    files = _files(items, folder)
    songs = choosing.heard_for(items, items)
    waiting = [item for item in songs if item.may_be_sung and not (item.lines or os.path.lexists(files[item.name]))]
    if not (waiting and settings.time_lyrics and (settings.estimate or settings.speech_model)):
        return
    from .timing import LONGEST_SECONDS, can_time, doubts, lack_of_model  # torch takes seconds to import

    others = [item.name for item in waiting if item.sung and not can_time(item)]
    if others:
        limit = f"recordings of up to {LONGEST_SECONDS // 60} minutes"
        written.warn_of_lyrics(f"The lyrics of {listed(others)} are not timed, as only {limit} are; add an .lrc.")
    waiting = list(filter(can_time, waiting))
    timed = _timed(waiting, settings, watch)
    timings: dict[str, Timing] = {}
    try:
        for item, timing in timed:
            if timing.outcome in _AUTHORS:
                _write(item, timing, files[item.name], folder)
            timings[item.name] = timing
    except NameTakenError as error:
        raise NameTakenError(f"{error} Label again for any songs that are left.", "out") from None
    except SettingsError as error:
        if settings.speech_model or error.argument != locating.ARGUMENT:
            raise
        written.warn_of_lyrics(lack_of_model([item for item in waiting if item.name not in timings], error))
    for doubt in doubts(timings, "check each .lrc among the labels"):
        written.warn_of_lyrics(doubt)
    outcomes = Counter[str](timing.outcome for timing in timings.values())
    written.notes += [note.format(counted(outcomes[name], "song")) for name, note in _NOTES.items() if outcomes[name]]
