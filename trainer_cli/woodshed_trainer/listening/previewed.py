"""What a run's previews were given, from the run's own records. These are a comparison's defaults."""

from pathlib import Path
from typing import Any

from woodshed_schemas.protocol.items import main_versions
from woodshed_schemas.protocol.requests import SampleRequest
from woodshed_schemas.runs.folder import RunFolder
from woodshed_schemas.settings import Settings, SongSettings, StableAudioSettings

from ..families.acestep.previews import example, preview_lyrics, preview_seconds
from ..state.checkpoints import RunRecord
from ..state.looking_back import latest_record, trained_songs
from .length import seconds_to_sing

_TOLD = {"lyrics": "lyrics", "bpm": "tempo", "keyscale": "key", "timesignature": "time signature"}


def previewed_prompt(run: RunFolder, settings: SongSettings) -> str:
    """A training song's, where there were no previews."""
    record = latest_record(run.path) or RunRecord()
    previewed = [preview.prompt for preview in record.history.previews]
    songs = sorted(trained_songs(record), key=lambda song: not song.caption)
    return next(filter(None, [settings.preview_prompt, *previewed, *(song.prompt for song in songs)]), "")


def _previewed_labels(run: RunFolder, settings: SongSettings) -> dict[str, Any]:
    """By their names among the settings of `sample`."""
    record = latest_record(run.path) or RunRecord()
    songs = trained_songs(record)
    if not songs:
        return {}
    if isinstance(settings, StableAudioSettings):  # it reads them in the prompt, and adds none to a preview prompt
        return songs[0].model_dump(include=set[str](settings.prompt_labels)) if settings.preview_prompt is None else {}
    song = example(main_versions(songs) or songs)
    labels = song.model_dump(include={"bpm", "keyscale", "timesignature", "language"})
    if song.sung:
        song.seconds = song.seconds or seconds_to_sing(song.lyrics or "")  # earlier releases did not record it
        labels["lyrics"] = preview_lyrics(song, preview_seconds(song, settings.model_copy(update=record.fitted)))
    return labels


def _recording_labels(audio: Path, run: RunFolder, settings: SongSettings) -> dict[str, Any]:
    """Those of the run's song that it is. Another song's tempo, key and lyrics would contradict it."""
    record = latest_record(run.path) or RunRecord()
    names = {"bpm", "keyscale", "timesignature", "language", "lyrics"}
    if isinstance(settings, StableAudioSettings):
        names = set[str](settings.prompt_labels)
    folder = settings.data.parent if settings.data.is_file() else settings.data
    for name, stored in record.data.items.items():
        if folder / name == audio:
            return stored.as_item(name).model_dump(include=names)
    return {}


def as_previewed(
    request: SampleRequest, run: RunFolder, settings: Settings, *, own_lyrics: bool
) -> tuple[SampleRequest, list[str]]:
    """The request with the previews' labels where it has none, and what to say of that."""
    if not isinstance(settings, SongSettings):
        return request, []
    kept = {"lyrics", "language"} if own_lyrics else set()
    source = "in the run's previews"
    known = _previewed_labels(run, settings)
    if request.audio and not request.audio.is_relative_to(run.path):  # a take of the run's had the previews' labels
        source = "that song is labelled"
        known = _recording_labels(request.audio, run, settings)
    labels = {
        name: value for name, value in known.items() if value and name not in kept and getattr(request, name) is None
    }
    told = [words for name, words in _TOLD.items() if name in labels]
    remarks = [f"As {source}: the {', '.join(told)}."] if told else []
    return request.model_copy(update=labels), remarks
