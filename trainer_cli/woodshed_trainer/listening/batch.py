"""Making several samples under one measure of progress."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from woodshed_schemas.events import Event, Note
from woodshed_schemas.protocol.requests import SampleRequest, Written

from ..families import family_named
from ..families.rig import Rig, Turn
from ..families.shelf import Shelf, no_room
from ..runtime import hardware
from ..runtime.shortage import out_of_memory
from ..runtime.watch import Watch


def sample_hardware(request: SampleRequest, watch: Watch) -> hardware.Hardware:
    hardware.tune_process()
    chosen = hardware.choose(request.device, request.precision)
    if request.device == "auto" and chosen.device.type == "cpu" and (unused := hardware.unused_gpu()):
        watch.warn(unused)
    return chosen if request.precision == "fp16" else chosen.without_fp16()


class Batch:
    """Each sample is just what it would be alone, but the parts of the model are loaded once for all."""

    def __init__(
        self, phase: str, total: int, device: hardware.Hardware, watch: Watch, shelf: Shelf | None = None
    ) -> None:
        self._phase = phase
        self._total = total
        self._device = device
        self._watch = watch
        self._shelf = shelf or Shelf(keeps=total > 1)
        self._done = 0
        self._notes: set[str] = set()

    def sample(self, request: SampleRequest, title: str) -> Written:
        self._watch.check()
        rig = Rig(self._device, self._watch, self._shelf, Turn(self._phase, title, self._done, self._total))
        self._shelf.begin_take()
        self._device.cap_memory(0)  # to what is free now, since a run may have started beside a player
        try:
            with self._each_note_once():
                return _within_memory(request, rig)
        except RuntimeError as error:
            if self._device.device.type == "cpu" or not out_of_memory(error):
                raise
            raise no_room(f"Memory ran out on {self._device.device}") from None
        finally:
            self._done += 1

    @contextmanager
    def _each_note_once(self) -> Iterator[None]:
        emit = self._watch.emit

        def relay(event: Event) -> None:
            if isinstance(event, Note):
                if event.message in self._notes:
                    return
                self._notes.add(event.message)
            emit(event)

        self._watch.emit = relay
        try:
            yield
        finally:
            self._watch.emit = emit


def _within_memory(request: SampleRequest, rig: Rig) -> Written:
    """A long take may need the memory that the other parts hold. It is then made with one part at a time."""
    sample = family_named(request.family).sample
    try:
        return sample(request, rig)
    except Exception as error:
        if not (rig.shelf.keeps and out_of_memory(error)):
            raise
    rig.shelf.clear()
    return sample(request, replace(rig, shelf=Shelf()))
