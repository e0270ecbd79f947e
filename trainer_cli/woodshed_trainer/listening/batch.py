"""Making several samples under one measure of progress."""

from collections.abc import Iterator
from contextlib import contextmanager

from woodshed_schemas.events import Event, Note, Phase
from woodshed_schemas.protocol.requests import SampleRequest, Written

from ..families import family_named
from ..runtime import hardware
from ..runtime.watch import Watch, now


def sample_hardware(request: SampleRequest, watch: Watch) -> hardware.Hardware:
    hardware.tune_process()
    chosen = hardware.choose(request.device, request.precision)
    if request.device == "auto" and chosen.device.type == "cpu" and (unused := hardware.unused_gpu()):
        watch.warn(unused)
    return chosen if request.precision == "fp16" else chosen.without_fp16()


class Batch:
    """Each sample is made just as it would be alone, with one part of the model in memory at a time."""

    def __init__(self, phase: str, total: int, device: hardware.Hardware, watch: Watch) -> None:
        self._phase = phase
        self._total = total
        self._device = device
        self._watch = watch
        self._done = 0
        self._began = now()
        self._notes: set[str] = set()

    def sample(self, request: SampleRequest, title: str) -> Written:
        self._watch.check()
        self._watch.emit(self._progress(title))
        try:
            with self._as_part(title):
                return family_named(request.family).sample(request, self._device, self._watch)
        finally:
            self._done += 1
            self._watch.emit(self._progress(title))

    def _progress(self, detail: str) -> Phase:
        left = (now() - self._began) / self._done * (self._total - self._done) if self._done else None
        return Phase(phase=self._phase, done=self._done, total=self._total, detail=detail, seconds_left=left)

    @contextmanager
    def _as_part(self, title: str) -> Iterator[None]:
        """Within this, a sample's own progress is a detail of the whole, and no note is said twice."""
        emit = self._watch.emit
        began = self._progress(title)

        def relay(event: Event) -> None:
            if isinstance(event, Phase) and event.phase != "download":
                detail = f"{title}: {event.phase} {event.done}/{event.total}"
                emit(Phase(**began.model_dump(exclude={"time", "detail"}), detail=detail))
            elif not (isinstance(event, Note) and event.message in self._notes):
                emit(event)
            if isinstance(event, Note):
                self._notes.add(event.message)

        self._watch.emit = relay
        try:
            yield
        finally:
            self._watch.emit = emit
