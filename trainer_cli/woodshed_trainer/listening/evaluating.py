"""`woodshed evaluate`: adapters and their base on the same probes of the same songs, with no training."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from woodshed_schemas.events import Event, Note
from woodshed_schemas.protocol.evaluation import Evaluation
from woodshed_schemas.protocol.items import Item, main_versions
from woodshed_schemas.runs.entrants import Entrant
from woodshed_schemas.runs.evaluating import ToEvaluate
from woodshed_schemas.settings import Settings, SongSettings

from ..data.labels.trigger import Trigger, adapter_trigger, settings_with_trigger
from ..data.scan import usable
from ..report.ranking import Contest, Scored, ranked
from ..runtime.ranks import Ranks
from ..runtime.watch import Watch
from ..setup.opening import open_setup
from ..setup.planning import resolve_alone
from ..setup.starting_adapter import trained_before, trained_digests
from ..state.history import Measurement, Probe
from ..training import validation
from ..training.loading import load
from .steady import steady_copy


class _Bench:
    """The model, loaded once, and the songs under one trigger."""

    def __init__(self, settings: Settings, names: set[str], watch: Watch) -> None:
        self._ranks = Ranks()
        with _without_notes(watch):
            opened = open_setup(resolve_alone(settings, watch), watch, self._ranks)
            stepper, _ = load(opened, opened.setup.fit, watch, self._ranks)
        self._trainee = stepper.trainee
        self._items = [item for item in opened.setup.assignment.items if item.name in names]
        self.probes: list[Probe] = self._trainee.costs.probes(self._items)

    def base(self) -> Measurement:
        with self._trainee.evaluating(base=True):
            measured = self._measure()
        if not math.isfinite(measured.loss):
            trainee = self._trainee
            raise validation.not_finite(trainee.model, trainee.settings.model, trainee.hardware.precision)
        return measured

    def playing(self, adapter: Path) -> Measurement:
        with self._trainee.exported(adapter):
            return self._measure()

    def _measure(self) -> Measurement:
        return Measurement(step=0, losses=validation.measure(self._trainee, self._ranks, self._items, self.probes))


@contextmanager
def _without_notes(watch: Watch) -> Iterator[None]:
    """They speak of a run's length, split and training, and there is none."""
    emit = watch.emit

    def relay(event: Event) -> None:
        if not isinstance(event, Note):
            emit(event)

    watch.emit = relay
    try:
        yield
    finally:
        watch.emit = emit


def evaluate(asked: ToEvaluate, watch: Watch) -> Evaluation:
    settings = asked.settings
    items = usable(settings, watch).items
    pasts = [trained_digests(entrant.path, items, settings.data) for entrant in asked.entrants]
    trained_on = [trained_before(items, past) for past in pasts]
    songs, left_out = _fair_split(items, set().union(*trained_on))
    names = {song.name for song in songs}
    triggers = [_trigger(entrant, settings) for entrant in asked.entrants]
    of_base = triggers[0] if len(set(triggers)) == 1 else None
    measured: dict[int, Measurement] = {}
    with ExitStack() as stack:
        files = [
            stack.enter_context(steady_copy(entrant, watch, "adapters", settings.model)) for entrant in asked.entrants
        ]
        for trigger in dict.fromkeys([of_base, *triggers]):
            bench = _Bench(settings_with_trigger(settings, trigger), names, watch)
            if trigger == of_base:
                base = bench.base()
                probes = bench.probes
            measured |= {index: bench.playing(file) for index, file in enumerate(files) if triggers[index] == trigger}
            del bench
            gc.collect()  # One model must be gone before the next is loaded.
    scores = [
        Scored(entrant, measured[index], sorted(trained_on[index]), past_known=pasts[index] is not None)
        for index, entrant in enumerate(asked.entrants)
    ]
    return ranked(Contest(settings.model, settings.medium, songs, left_out, probes, base, scores))


def _fair_split(items: Sequence[Item], trained_on: set[str]) -> tuple[list[Item], list[Item]]:
    """The songs to measure on, and those to leave out. A song is known to whoever trained on any version of it."""
    known = {item.group for item in items if item.name in trained_on}
    songs = main_versions(items)
    unseen = [song for song in songs if song.group not in known]
    return (unseen, [song for song in songs if song.group in known]) if unseen else (songs, [])


def _trigger(entrant: Entrant, settings: Settings) -> Trigger | None:
    """Each adapter is prompted as `sample` would prompt it, unless one trigger was given for all."""
    if not isinstance(settings, SongSettings) or settings.trigger is not None:
        return None
    return adapter_trigger(entrant.path)
