"""What a run's previews were given, from the run's own records."""

from woodshed_schemas.run import RunFolder
from woodshed_schemas.settings import SongSettings

from ..data.stored_labels import trained_songs
from ..state.checkpoints import RunRecord
from ..state.looking_back import latest_record


def previewed_prompt(run: RunFolder, settings: SongSettings) -> str:
    """A training song's, where there were no previews."""
    record = latest_record(run.path) or RunRecord()
    previewed = [preview.prompt for preview in record.history.previews]
    songs = sorted(trained_songs(record), key=lambda song: not song.caption)
    return next(filter(None, [settings.preview_prompt, *previewed, *(song.prompt for song in songs)]), "")
