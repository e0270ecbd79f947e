"""Planned sampling: the planner writes a song's codes, and their hints take the place of silence."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from woodshed_schemas.models.acestep import read_json
from woodshed_schemas.models.weight_files import weight_files
from woodshed_schemas.protocol.requests import SampleRequest

from ....runtime.hardware import Hardware
from ....runtime.watch import Watch
from ...rig import Rig
from ...rounding import CHECK_PROMPT, Rounded, for_playing, rounded
from ...shelf import stamps
from ..adapter_file import read_adapter
from ..codes import fetch_code_weights
from ..loaded import Loaded
from ..text import prompt_text
from .adapter_file import playing_planner_adapter
from .decoding import Drawing, has_compiled_steps
from .locating import blaming, locate_planner
from .model import Planner, load_planner
from .text import Metadata, Vocabulary
from .writing import Plan, check_room, plan_tokens, write_plan

_APP_CONTEXT = 4096  # tokens, on the official app's default backend


@dataclass(frozen=True)
class Brief:
    """What the planner is asked for."""

    caption: str
    lyrics: str
    seconds: float
    bpm: float | None
    keyscale: str | None
    timesignature: str | None

    @property
    def metadata(self) -> Metadata:
        return Metadata(bpm=self.bpm, duration=self.seconds, keyscale=self.keyscale, timesignature=self.timesignature)

    def completed(self, chosen: Metadata) -> "Brief":
        """The transformer is told what the planner chose, and what the user gave in the user's own spelling."""
        given = self.metadata.written()
        open_fields = [name for name in ("bpm", "keyscale", "timesignature") if name not in given]
        return replace(self, **{name: getattr(chosen, name) for name in open_fields})

    @property
    def prompt(self) -> str:
        """The transformer's, before `as_planned`."""
        return prompt_text(self.caption, self.seconds, self.bpm, self.keyscale, self.timesignature)


class Planned(NamedTuple):
    prompt: str
    codes: Tensor
    hints: Tensor


def _check_fit(folder: Path, vocabulary: Vocabulary, brief: Brief, song: str, watch: Watch) -> None:
    tokens = plan_tokens(vocabulary, brief.caption, brief.lyrics, brief.seconds)
    check_room(tokens, read_json(folder / "config.json"), song, "lyrics")
    if tokens > _APP_CONTEXT:
        watch.warn(
            f"The text and codes of {song} come to {tokens:,} tokens, where the ACE-Step app gives its planner "
            f"{_APP_CONTEXT:,}, so the plan may lose its way; shorten the lyrics or the song."
        )


def open_planner(folder: Path, brief: Brief, song: str, hardware: Hardware, watch: Watch) -> tuple[Any, Vocabulary]:
    """The model and its vocabulary, once the song is known to fit."""
    vocabulary = Vocabulary.read(folder)
    _check_fit(folder, vocabulary, brief, song, watch)
    # It is never rounded, so a GPU must hold it whole.
    return load_planner(folder, replace(hardware, int8=hardware.int8_products)), vocabulary


def plan_for(
    brief: Brief, model: Any, vocabulary: Vocabulary, drawing: Drawing, hardware: Hardware, watch: Watch
) -> Plan:
    def on_code(done: int, total: int) -> None:
        watch.phase("plan", done, total, "writing audio codes")
        watch.check()

    return write_plan(model, vocabulary, hardware, brief.caption, brief.lyrics, brief.metadata, drawing, on_code)


def _shelved_planner(folder: Path, vocabulary: Vocabulary, rig: Rig, *, int8_required: bool) -> Rounded[Planner]:
    identity = stamps(folder)

    def load() -> Rounded[Planner]:
        model = load_planner(folder, rig.hardware)

        def prepare_check() -> Callable[[], Tensor]:
            return partial(model, torch.tensor([vocabulary.encode(CHECK_PROMPT)], device=rig.hardware.device))

        compiled = has_compiled_steps(model.config.hidden_size, rig.hardware)
        return rounded(model, model.layers, prepare_check, identity, rig, required=int8_required, compiled=compiled)

    def size() -> int:
        return sum(file.stat().st_size for file in weight_files(folder))

    return rig.part("planner", (identity, int8_required), size, load)


def _sample_plan(request: SampleRequest, folder: Path, brief: Brief, rig: Rig) -> Plan:
    """The clips of a comparison share a plan, so it is written once."""
    vocabulary = rig.shelf.result(("vocabulary", stamps(folder)), partial(Vocabulary.read, folder))
    _check_fit(folder, vocabulary, brief, "this sample", rig.watch)
    width = read_json(folder / "config.json")["hidden_size"]
    rig = replace(rig, hardware=for_playing(rig.hardware, request.precision, width))
    drawing = Drawing(request.planner_temperature, request.planner_guidance, seed=request.seed)
    adapter = request.planner_adapter

    def write() -> Plan:
        found = _shelved_planner(folder, vocabulary, rig, int8_required=request.precision == "int8")
        found.tell("planner", rig.watch)
        model = found.model
        with playing_planner_adapter(model, adapter, request.planner_strength) if adapter else nullcontext():
            return plan_for(brief, model, vocabulary, drawing, rig.hardware, rig.watch)

    # An adapter's file is read with the config that lies beside it.
    played = (adapter, stamps(adapter if adapter.is_dir() else adapter.parent)) if adapter else None
    asked = brief, repr(drawing), request.planner_strength, request.precision
    return rig.shelf.result(("plan", stamps(folder), played, asked, rig.hardware), write)


def plan_sample(request: SampleRequest, planner: str, brief: Brief, loaded: Loaded, rig: Rig) -> Planned:
    """`rig` has the hardware as it was asked for, since the planner's precision goes by its own width."""
    watch = rig.watch
    # What would be refused later is refused before the minutes of planning.
    fetch_code_weights(request.model, loaded.layout, watch)
    if request.adapter:
        read_adapter(request.adapter)
    folder = locate_planner(planner, watch, argument="planner").layout
    with blaming("planner"):
        plan = _sample_plan(request, folder, brief, rig)
    completed = brief.completed(plan.metadata)
    if completed != brief:
        labels = f"{completed.bpm:g} BPM, {completed.keyscale} and time signature {completed.timesignature}"
        watch.note(f"Planned with {labels}; the planner chose those that were not given.")
    return Planned(completed.prompt, plan.codes, loaded.detokenizer()(plan.codes))
