"""The preview as the official app plays it by default: from a plan, which is written once and then cached."""

import json
from collections.abc import Callable
from dataclasses import astuple
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from woodshed_schemas.messages import setting
from woodshed_schemas.models.planner import TOKENIZER
from woodshed_schemas.models.weight_files import weight_files
from woodshed_schemas.protocol.items import Item

from ....storage.cache import Advance, Task, Tensors
from ....storage.fingerprint import fingerprint
from ..choices import Window
from ..codes import open_detokenizer
from ..encoding import Encodings
from ..text import as_planned, words_of
from .briefs import Brief, open_planner, plan_for
from .decoding import Drawing
from .locating import blaming
from .text import Metadata

UNPLANNED = (
    "Without the planner. To hear this, turn Think off in the ACE-Step app, "
    "or generate_audio_codes off in ComfyUI's TextEncodeAceStepAudio1.5 node."
)
PLANNED = (
    "With the planner, as both programs play unless told otherwise: Think on in the ACE-Step app, or "
    "generate_audio_codes on in ComfyUI. Every step renders the same plan, which settles melody and arrangement, "
    "so if the adapter changes less here than above, turn the planner off."
)
NO_PLANNED_ROW = (
    "Both have it on by default; "
    + setting("preview_planner", "acestep-planner")
    + " adds a row that is played that way."
)


class PlannedPreview(NamedTuple):
    clip: Window
    hints: Tensor


def plan_preview(folder: Path, song: Item, clip: Window, seed: int, encodings: Encodings) -> PlannedPreview:
    """The planned twin of `clip`, with its condition in the cache."""
    cache = encodings.cache
    hardware = encodings.hardware
    seconds = clip.frames / encodings.layout.frame_rate
    brief = Brief(song.prompt, words_of(clip.text), seconds, song.bpm, song.keyscale, song.timesignature)
    files = [folder / "config.json", folder / TOKENIZER, *weight_files(folder)]
    digest = fingerprint(files, cache.watch, cache.folder)
    entry = cache.entry("acestep-plans", astuple(brief), seed, digest, hardware.float_precision)

    def opener() -> Callable[[Brief, Advance], Tensors]:
        with blaming("preview_planner"):
            model, vocabulary = open_planner(folder, brief, "the preview", hardware, cache.watch)

        def write(brief: Brief, advance: Advance) -> Tensors:
            plan = plan_for(brief, model, vocabulary, Drawing(seed=seed), hardware, cache.watch)
            chosen = json.dumps(astuple(plan.metadata)).encode()
            return {"codes": plan.codes, "metadata": torch.tensor(list(chosen), dtype=torch.uint8)}

        return write

    cache.fill({Task(entry, "the preview's plan"): brief}, opener)
    chosen = Metadata(*json.loads(bytes(entry.read("metadata").tolist())))
    text = as_planned(clip.text._replace(prompt=brief.completed(chosen).prompt))
    encodings.fill_conditions({text: "the planned preview"})
    return PlannedPreview(clip._replace(text=text), open_detokenizer(encodings.layout, hardware)(entry.read("codes")))
