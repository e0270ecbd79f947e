"""Timing songs one after another, each only once, and saying which of them need a look."""

import gc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from woodshed_schemas.errors import SettingsError, WoodshedError
from woodshed_schemas.messages import action
from woodshed_schemas.protocol.items import Item, Timing
from woodshed_schemas.runs.packed import pack_of, read_manifest
from woodshed_schemas.userfiles.lyrics.rows import sung_rows

from ..data.songs.facts import FactCache
from ..data.songs.findings import listed
from ..runtime.watch import Watch
from ..storage.fingerprint import fingerprint
from . import locating

if TYPE_CHECKING:  # transformers takes seconds to import, which songs that were timed before need not wait for
    from ..runtime.hardware import Hardware
    from .aligning import Alignment
    from .hearing import Passage, Sound
    from .whisper import Whisper

LONGEST_SECONDS = 1200  # the alignment's memory grows with the square of a song's length
_METHOD = 2  # raise it when the same song would get other times
_SHARES = (0.55, 0.3, 0.15)  # of a song's time: encoding, transcribing, aligning
_UNCLEAR = "[Vocals]"  # a guess at the words would be wrong, and so would calling the song an instrumental

# Shares of lines that the evidence places. Another song's lyrics were measured at 0, and a song's own at 0.5 or more.
_FITTING = 0.2
_SURE = 0.7
_MOST_UNEXPLAINED = 0.2

_DOUBTS = {
    "unsure": "The times of {} are unsure, since some lines could not be heard or some singing has no line; {check}.",
    "transcribed": "The words of {} are a machine's transcript, and will have mistakes; {check}.",
    "mismatched": "The lyrics of {} are not the words that are sung, so they are not timed; "
    "check that they belong to that song.",
    "unclear": f"There is singing in {{}} but too few words could be made out, so a run teaches only {_UNCLEAR}; "
    "put the words in a .lyrics.txt beside each song.",
    "unheard": "No words could be made out in {}, so the lyrics are not timed; "
    "check that they are sung there, or write an .lrc by hand.",
}


def can_time(item: Item) -> bool:
    return item.kind == "audio" and (item.seconds or 0) <= LONGEST_SECONDS


def doubts(timings: Mapping[str, Timing], check: str) -> Iterator[str]:
    """Warnings, in which `check` says how to correct the result."""
    for outcome, message in _DOUBTS.items():
        names = [name for name, timing in timings.items() if timing.outcome == outcome]
        if names:
            problem, asks_to_check, _ = message.partition("{check}")
            yield problem.format(listed(names)) + (check + "." if asks_to_check else "")


def lack_of_model(items: Sequence[Item], error: WoodshedError) -> str:
    untimed = [item.name for item in items if item.sung]
    unlabelled = [item.name for item in items if not item.sung]
    losses = []
    if untimed:
        losses.append(f"the lyrics of {listed(untimed)} are not timed")
    if unlabelled:
        losses.append(f"any singing in {listed(unlabelled)} goes unheard, and is taught as instrumental")
    return (
        f"With no speech model, {', and '.join(losses)}. {error} "
        "Then " + action("label") + " listens once the model can be had; or put an .lrc beside each song."
    )


def _written_language(lyrics: str, known: Sequence[str]) -> str:
    """The words tell it more surely than the sound does."""
    import py3langid

    ranked = (language for language, _ in py3langid.rank("\n".join(sung_rows(lyrics))))
    return next((language for language in ranked if language in known), "en")


def _judged(alignment: "Alignment", language: str) -> Timing:
    sure = alignment.supported >= _SURE and alignment.unexplained <= _MOST_UNEXPLAINED
    return Timing(outcome="timed" if sure else "unsure", lines=alignment.lines, language=language)


def _transcribed(
    whisper: "Whisper", sound: "Sound", passages: list["Passage"], language: str, advance: Callable[[float], None]
) -> Timing:
    from . import aligning, hearing

    heard = hearing.transcript(passages)
    if heard:
        lines = aligning.align(whisper, sound, passages, heard, language, advance).lines
        return Timing(outcome="transcribed", lyrics=heard, lines=lines, language=language)
    if hearing.has_voice(passages):
        return Timing(outcome="unclear", lyrics=_UNCLEAR)
    return Timing(outcome="instrumental")


def time_song(whisper: "Whisper", item: Item, advance: Callable[[float], None]) -> Timing:
    """Place its lyrics, or transcribe it if it has none or wrong ones. `advance` is told each further share done."""
    from . import aligning, hearing

    def stage(number: int) -> hearing.Advance:
        return lambda share: advance(_SHARES[number] * share)

    def check(share: float = 0) -> None:
        advance(0)

    lyrics = _words(item)
    sound = hearing.listen(whisper, item.path, stage(0))
    if item.language and item.language in whisper.languages:
        language = item.language
    elif lyrics:
        language = _written_language(lyrics, whisper.languages)
    else:
        language = hearing.sung_language(whisper, sound, check)
    passages = hearing.transcribe(whisper, sound, language, stage(1))
    if not lyrics:
        return _transcribed(whisper, sound, passages, language, stage(2))
    alignment = aligning.align(whisper, sound, passages, lyrics, language, stage(2))
    if alignment.supported >= _FITTING:
        return _judged(alignment, language)

    # Another song's lyrics may be in another language, into which the model has translated what it heard.
    sung = language if item.language == language else hearing.sung_language(whisper, sound, check)
    if sung != language:
        passages = hearing.transcribe(whisper, sound, sung, check)
        alignment = aligning.align(whisper, sound, passages, lyrics, sung, check)
        if alignment.supported >= _FITTING:
            return _judged(alignment, sung)
    instead = _transcribed(whisper, sound, passages, sung, check)
    if instead.outcome != "transcribed":
        return Timing(outcome="unheard")
    return instead.model_copy(update={"outcome": "mismatched"})


def _words(item: Item) -> str:
    return item.lyrics if item.lyrics and sung_rows(item.lyrics) else ""


def _key_for_any_model(item: Item) -> tuple[object, ...]:
    return _METHOD, item.digest, _words(item)


class Timer:
    """The speech model is fetched and loaded only for a song that the cache does not know."""

    def __init__(self, model: str | None, cache_folder: Path | None, watch: Watch) -> None:
        self.model = locating.chosen(model)
        self._watch = watch
        self._facts = FactCache(cache_folder, watch.check)
        self._packed: dict[Path, dict[str, Timing]] = {}
        self._identity = self.model
        if os.path.isdir(self.model):
            self._identity = fingerprint(sorted(Path(self.model).glob("*.safetensors")), watch, cache_folder)

    def _key(self, item: Item) -> tuple[object, ...]:
        return _METHOD, self._identity, item.digest, _words(item), item.language

    def known(self, item: Item) -> Timing | None:
        pack = pack_of(item)
        if pack is None:
            return self._facts.read(Timing, self._key(item))
        # A song that stayed behind was heard before the run left, or can't be heard at all.
        if pack not in self._packed:
            self._packed[pack] = read_manifest(pack).timings
        return self._packed[pack].get(item.name, Timing(outcome="untimed"))

    def last_heard(self, item: Item) -> Timing | None:
        """By whichever model."""
        return self._facts.read(Timing, _key_for_any_model(item))

    def _load(self, hardware: "Hardware") -> "Whisper":
        try:
            folder = locating.locate(self.model, self._watch).layout
            self._watch.phase("load", 0, 1, self.model)
            from .whisper import Whisper

            whisper = Whisper(folder, hardware)
        except WoodshedError as error:  # the hub and the reader of weights blame the base model's setting, or the disk
            raise SettingsError(str(error), locating.ARGUMENT) from error
        self._watch.phase("load", 1, 1, self.model)
        return whisper

    def time(self, items: Sequence[Item], hardware: "Hardware") -> Iterator[tuple[Item, Timing]]:
        """Each song as soon as it is done, those in the cache first. Raises SettingsError if there is no model."""
        whisper = cache(partial(self._load, hardware))
        waiting = []
        for item in items:
            timing = self.known(item)
            if timing:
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
            timing = self._facts.get_or_make(Timing, self._key(item), make)
            self._facts.write(_key_for_any_model(item), timing)
            yield item, timing
            done = finished
        if waiting:
            from ..runtime.hardware import release_memory  # which brings torch

            self._watch.phase("listen", total, total)
            del make
            whisper.cache_clear()
            gc.collect()
            release_memory()
