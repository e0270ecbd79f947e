"""Woodshed's side of sampling, for benchmarks/speed.py: real calls of `woodshed.sample`, timed from their events."""

import statistics
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from speed_planner import CODES_MODEL

import woodshed
from woodshed_schemas.events import Event, Phase
from woodshed_trainer.families.acestep.conditioning import open_tokenizer
from woodshed_trainer.families.acestep.locating import locate
from woodshed_trainer.families.acestep.planner import text as planner_text
from woodshed_trainer.families.acestep.playback import TURBO
from woodshed_trainer.families.acestep.text import INSTRUMENTAL, Text, lyrics_text, prompt_text
from woodshed_trainer.runtime.watch import Watch

SECONDS = 30
_PROMPT = "a slow folk song with guitar"
_LABELS = {"bpm": 120, "keyscale": "D major", "timesignature": "4"}
_UNTIMED_CODES = 2  # the first come from the prompt's pass, and load the kernels


class Take(NamedTuple):
    """In seconds, without the loading of any part."""

    one_pass: float
    steps: float
    decoding: float


def _phases(out: Path, **request: Any) -> list[Phase]:
    events: list[Event] = []
    woodshed.sample(out=out, prompt=_PROMPT, on_event=events.append, **_LABELS, **request)
    out.unlink()
    return [event for event in events if isinstance(event, Phase)]


def condition_rows(model: Path) -> int:
    """Of the prompt, the lyrics and the timbre, so that the baseline can attend to as many."""
    tokenize = open_tokenizer(locate(str(model), Watch()).layout)
    prompt, lyrics = tokenize(Text(prompt_text(_PROMPT, SECONDS, **_LABELS), lyrics_text(INSTRUMENTAL)))
    return len(prompt) + len(lyrics) + 1


def turbo_take(scratch: Path, model: Path, device: str, seconds: int) -> Take:
    """The variants share one network, so any is played as turbo is. A moment's take first compiles the kernels."""
    request = {"model": model, "device": device, "guidance": TURBO.guidance, "dcw": TURBO.dcw}
    _phases(scratch / "take.wav", seconds=0.2, steps=1, **request)
    phases = _phases(scratch / "take.wav", seconds=seconds, steps=TURBO.steps, **request)
    sampling = [event for event in phases if event.phase == "sample"]
    starts = [min(event.time for event in sampling if event.done == step) for step in range(TURBO.steps + 1)]
    decoder_loaded = max(event.time for event in phases if event.phase == "load")
    decoded = max(event.time for event in sampling if event.done == TURBO.steps)
    one_pass = statistics.median(later - earlier for earlier, later in pairwise(starts))
    return Take(one_pass, starts[-1] - starts[0], decoded - decoder_loaded)


def planner_prompt_tokens(vocabulary: planner_text.Vocabulary) -> int:
    think = planner_text.think(planner_text.Metadata(duration=SECONDS, **_LABELS).short())
    return len(vocabulary.encode(planner_text.prompt(_PROMPT, INSTRUMENTAL) + think + planner_text.BEFORE_CODES))


def seconds_per_code(scratch: Path, planner: Path, device: str, precision: str) -> float:
    """Over a whole plan, which the miniature then renders."""
    request = {"model": CODES_MODEL, "planner": planner, "device": device, "precision": precision}
    phases = _phases(scratch / "plan.safetensors", seconds=SECONDS, steps=1, **request)
    first, *_, last = (event for event in phases if event.phase == "plan" and event.done > _UNTIMED_CODES)
    return (last.time - first.time) / (last.done - first.done)
