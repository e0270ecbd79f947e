"""The two ways to learn what a song sings: by hearing it, or before any download, by guessing what would be heard."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.messages import counted
from woodshed_schemas.protocol.items import Item, Timing
from woodshed_schemas.settings import Settings, SongSettings
from woodshed_schemas.userfiles.lyrics.rows import Line, sung_rows

from ..runtime.watch import Watch
from . import locating
from .teaching import Timings
from .timing import Timer, lack_of_model

if TYPE_CHECKING:
    from ..runtime.hardware import Hardware

_USUAL_LINE = "a line of about the usual length"
_USUAL_LINE_SECONDS = 5


def _timer(settings: Settings, watch: Watch) -> Timer:
    assert isinstance(settings, SongSettings)
    return Timer(settings.speech_model, settings.cache, watch)


def hear(songs: Sequence[Item], settings: Settings, hardware: "Hardware", watch: Watch) -> Timings:
    """A song that could not be heard is kept as such, or a model that turned up later would change a run under way."""
    timings = {}
    timer = _timer(settings, watch)
    unknown = [song for song in songs if not timer.known(song)]
    if unknown:
        watch.note(f"Listening to {counted(len(unknown), 'song')} with {timer.model}.")
    try:
        for song, timing in timer.time(songs, hardware):
            timings[song.name] = timing
    except SettingsError as error:
        watch.warn(lack_of_model([song for song in songs if song.name not in timings], error))
    return {song.name: timings.get(song.name, Timing(outcome="untimed")) for song in songs}


class Guesser:
    """It uses what is cached. Any other song counts as sung, which is the costlier case, and is noted in `unheard`."""

    def __init__(self, settings: Settings, watch: Watch, *, online: bool = True) -> None:
        self._settings = settings
        self._watch = watch
        self._online = online
        self.unheard: list[Item] = []

    def __call__(self, songs: Sequence[Item]) -> Timings:
        timer = _timer(self._settings, self._watch)
        cached = {song.name: timer.known(song) for song in songs}
        unheard = [song for song in songs if not cached[song.name]]
        if unheard and not self._can_hear(unheard, timer.model):
            return {name: timing or Timing(outcome="untimed") for name, timing in cached.items()}
        self.unheard += [song.model_copy() for song in unheard]
        return {song.name: cached[song.name] or _guess(song) for song in songs}

    def _can_hear(self, songs: Sequence[Item], model: str) -> bool:
        """Unless it is online, a model that only the hub could tell of is taken to be there."""
        if not self._online and locating.may_ask_hub(model):
            return True
        try:
            locating.locate(model, self._watch, weights=False)
        except WoodshedError as error:
            self._watch.warn(lack_of_model(songs, error))
            return False
        return True


def _guess(song: Item) -> Timing:
    """Made-up lines differ, as the windows of a real song do, each of which is encoded."""
    seconds = song.seconds or 0
    made_up = [f"{_USUAL_LINE} {number}" for number in range(int(seconds / _USUAL_LINE_SECONDS))]
    rows = sung_rows(song.lyrics or "") if song.sung else made_up
    each = seconds / len(rows)
    lines = [Line(start=each * n, end=each * (n + 1), text=row) for n, row in enumerate(rows)]
    return Timing(outcome="timed", lines=lines, lyrics=None if song.sung else "\n".join(rows))
