"""Timing songs one after another, each only once, and saying which of them need a look."""

import gc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.items import Item, Timing
from woodshed_schemas.lyrics.rows import sung_rows

from ..data.songs.facts import FactCache
from ..data.songs.findings import listed
from ..runtime.hardware import Hardware, release_memory
from ..runtime.watch import Watch
from ..storage.fingerprint import fingerprint
from . import locating

if TYPE_CHECKING:  # transformers takes seconds to import, which songs that were timed before need not wait for
    from .aligning import Alignment
    from .whisper import Whisper

LONGEST_SECONDS = 1200  # the alignment's memory grows with the square of a song's length
_METHOD = 1  # raise it when the same song would get other times
_SHARES = (0.55, 0.3, 0.15)  # of a song's time: encoding, transcribing, aligning

# Shares of lines that the evidence places. Another song's lyrics were measured at 0, and a song's own at 0.5 or more.
_FITTING = 0.2
_SURE = 0.7
_MOST_UNEXPLAINED = 0.2

_DOUBTS = {
    "unsure": "The times of {} are unsure, since some lines could not be heard or some singing has no line; {check}.",
    "transcribed": "The words of {} are a machine's transcript, and will have mistakes; {check}.",
    "mismatched": "The lyrics of {} are not the words that are sung, so they are not timed; "
    "check that they belong to that song.",
    "unheard": "No words could be made out in {}, so the lyrics are not timed; "
    "check that they are sung there, or write an .lrc by hand.",
}


def can_time(item: Item) -> bool:
    return item.kind == "audio" and (item.seconds or 0) <= LONGEST_SECONDS


def doubts(timings: Mapping[str, Timing], check: str) -> Iterator[str]:
    """Warnings, in which `check` says how to correct the result."""
    for outcome, message in _DOUBTS.items():
        if names := [name for name, timing in timings.items() if timing.outcome == outcome]:
            yield message.format(listed(names), check=check)


def lack_of_model(items: Sequence[Item], error: WoodshedError) -> str:
    return (
        f"With no speech model, the lyrics of {listed([item.name for item in items])} are not timed. {error} "
        "`woodshed label` times them once the model can be had; or put an .lrc beside each song."
    )


def _written_language(lyrics: str, known: Sequence[str]) -> str:
    """The words tell it more surely than the sound does."""
    import py3langid

    ranked = (language for language, _ in py3langid.rank("\n".join(sung_rows(lyrics))))
    return next((language for language in ranked if language in known), "en")


def _judged(alignment: "Alignment", language: str, *, singing: bool) -> Timing:
    if alignment.supported < _FITTING:
        return Timing(outcome="mismatched" if singing else "unheard")
    sure = alignment.supported >= _SURE and alignment.unexplained <= _MOST_UNEXPLAINED
    return Timing(outcome="timed" if sure else "unsure", lines=alignment.lines, language=language)


def time_song(whisper: "Whisper", item: Item, advance: Callable[[float], None]) -> Timing:
    """Place its lyrics, or transcribe it if it has none. `advance` is told each further share of the work."""
    from . import aligning, hearing

    def stage(number: int) -> hearing.Advance:
        return lambda share: advance(_SHARES[number] * share)

    lyrics = _words(item)
    sound = hearing.listen(whisper, item.path, stage(0))
    if item.language and item.language in whisper.languages:
        language = item.language
    elif lyrics:
        language = _written_language(lyrics, whisper.languages)
    else:
        language = hearing.sung_language(whisper, sound, partial(advance, 0))
    passages = hearing.transcribe(whisper, sound, language, stage(1))
    heard = hearing.transcript(passages)
    if not (lyrics or heard):
        return Timing(outcome="instrumental")
    alignment = aligning.align(whisper, sound, passages, lyrics or heard, language, stage(2))
    if not lyrics:
        return Timing(outcome="transcribed", lines=alignment.lines, language=language)
    return _judged(alignment, language, singing=bool(heard))


def _words(item: Item) -> str:
    return item.lyrics if item.lyrics and sung_rows(item.lyrics) else ""


class Timer:
    """The speech model is fetched and loaded only for a song that the cache does not know."""

    def __init__(self, model: str | None, cache_folder: Path | None, watch: Watch) -> None:
        self.model = locating.chosen(model)
        self._watch = watch
        self._facts = FactCache(cache_folder, watch.check)
        self._identity = self.model
        if os.path.isdir(self.model):
            self._identity = fingerprint(sorted(Path(self.model).glob("*.safetensors")), watch, cache_folder)

    def _key(self, item: Item) -> tuple[object, ...]:
        return _METHOD, self._identity, item.digest, _words(item), item.language

    def known(self, item: Item) -> Timing | None:
        return self._facts.read(Timing, self._key(item))

    def _load(self, hardware: Hardware) -> "Whisper":
        try:
            folder = locating.fetch(self.model, self._watch)
            self._watch.phase("load", 0, 1, self.model)
            from .whisper import Whisper

            whisper = Whisper(folder, hardware)
        except WoodshedError as error:  # the hub and the reader of weights blame the base model's setting, or the disk
            raise SettingsError(str(error), locating.ARGUMENT) from error
        self._watch.phase("load", 1, 1, self.model)
        return whisper

    def time(self, items: Sequence[Item], hardware: Hardware) -> Iterator[tuple[Item, Timing]]:
        """Each song as soon as it is done, those in the cache first. Raises SettingsError if there is no model."""
        whisper = cache(partial(self._load, hardware))
        waiting = []
        for item in items:
            if timing := self.known(item):
                yield item, timing
            else:
                waiting.append(item)
        total = sum(item.seconds or 0 for item in waiting)
        done = 0.0

        def advance(share: float) -> None:
            nonlocal done
            done += share * (item.seconds or 0)
            self._watch.phase("listen", min(done, total), total, item.name)
            self._watch.check()

        for item in waiting:
            finished = done + (item.seconds or 0)
            make = partial(time_song, whisper(), item, advance)
            advance(0)
            yield item, self._facts.get_or_make(Timing, self._key(item), make)
            done = finished
        if waiting:
            self._watch.phase("listen", total, total)
            del make
            whisper.cache_clear()
            gc.collect()
            release_memory()
