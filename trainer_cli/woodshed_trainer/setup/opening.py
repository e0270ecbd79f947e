"""The slow part of a start: the model is downloaded, the songs are heard, and the cache is filled."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from ..runtime.ranks import Ranks
from ..runtime.watch import Watch
from ..speech.listeners import hear
from ..state import continuing
from ..storage.cache import Cache
from .resolving import Setup, fit_to_machine, review


class Opened(NamedTuple):
    setup: Setup  # with nothing left to guess
    encoded: Any  # what the family's `load` takes
    cache: Cache


def open_setup(setup: Setup, watch: Watch, ranks: Ranks) -> Opened:
    start = setup.start
    family = start.family
    said: list[str] = []
    if not setup.unheard:
        _announce(setup, said, watch)
    parts = setup.record.parts
    located = ranks.independently(watch, lambda: family.locate(start.settings, watch, weights=True, parts=parts))
    if located.sources:
        watch.note(located.sources)
    with_weights = replace(setup.assignment, located=located)
    fingerprint = ranks.independently(watch, lambda: family.fingerprint(with_weights, watch))
    continuing.check_model(setup.record, fingerprint, start.settings)

    # The weights were only listed, and the hours of a download may have changed how much memory is free.
    if ranks.any(setup.assignment.located.download > 0) or setup.unheard:
        listen = partial(hear, settings=start.settings, hardware=start.hardware, watch=watch)
        setup = fit_to_machine(start, located, listen, setup.timed, watch, ranks)
        _announce(setup, said, watch)
    else:
        setup = replace(setup, chosen=replace(setup.chosen, assignment=with_weights))
    setup.record.model = fingerprint
    setup.record.parts = located.parts
    cache = Cache(setup.settings.cache, watch)
    encoded = ranks.independently(watch, lambda: family.encode(setup.assignment, cache))
    return Opened(setup, encoded, cache)


def _announce(setup: Setup, said: list[str], watch: Watch) -> None:
    for note in (*setup.notes, review(setup, watch)):
        if note and note not in said:
            said.append(note)
            watch.note(note)
