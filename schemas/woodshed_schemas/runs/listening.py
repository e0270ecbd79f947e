"""Checking what `export` and `compare` are asked for, without loading a model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import SettingsError
from ..files import check_unused
from ..messages import setting
from ..models.adapters import is_single_file
from ..protocol.requests import PER_CLIP, CompareRequest, ExportRequest, KeptStep, SampleRequest
from ..settings import FAMILIES, Settings, validated
from ..settings.players import PROGRAMS
from .any_adapter import Found, find_adapter
from .entrants import Entrant, entrants_of, shared_model
from .folder import RunFolder
from .kept_steps import find_step, kept_steps, nothing_kept
from .resolve import HubFiles, model_for, resolve_sample

_USUAL_STEPS = 6
MOST_CLIPS = 200


def resolve_export(values: Mapping[str, Any], hub_files: HubFiles) -> tuple[ExportRequest, Found]:
    request = validated(ExportRequest, values)
    found = find_adapter(request.run, request.step, "run")
    _check_player(request, FAMILIES[found.family])
    check_unused(request.out)
    return request.model_copy(update={"model": model_for(found, request.model, hub_files)}), found


def _check_player(request: ExportRequest, kind: type[Settings]) -> None:
    players = {player.name: player for player in kind.players}
    if request.target not in players:
        problem = f"It trains {kind.family_title}, whose export {PROGRAMS[request.target]} can't load"
        raise SettingsError(f"{problem}; export it for {' or '.join(players)}.", "target")
    player = players[request.target]
    if player.needs_folder and is_single_file(request.out):
        suggestion = request.out.with_name(request.out.stem.replace(".", "_"))
        raise SettingsError(f"For this run, {player.title} loads a folder; give a name such as {suggestion}.", "out")


@dataclass(frozen=True)
class ToCompare:
    request: CompareRequest
    steps: list[KeptStep]  # of a run that was given alone
    entrants: list[Entrant]  # in place of those
    sample: SampleRequest  # what every clip shares


def resolve_compare(values: Mapping[str, Any], hub_files: HubFiles) -> ToCompare:
    request = validated(CompareRequest, {name: value for name, value in values.items() if value is not None})
    shared = request.model_extra or {}
    for name in PER_CLIP & shared.keys():
        raise SettingsError(
            "compare takes no "
            + setting(name)
            + "; give "
            + setting("steps_kept")
            + " and "
            + setting("strengths")
            + ".",
            name,
        )
    first = request.run[0]
    clip = {**shared, "adapter": first, "out": request.out / "clip"}
    steps = []
    entrants = []
    if len(request.run) == 1 and os.path.lexists(RunFolder(first).settings_file):
        steps = _steps_of(RunFolder(first), request)
    elif request.steps_kept:
        problem = setting("steps_kept") + " chooses among one run's steps"
        raise SettingsError(problem + "; beside others, give a step by its folder.", "steps_kept")
    else:
        entrants = entrants_of(request.run, "run")
        clip["model"] = shared_model(entrants, shared.get("model"), hub_files)
    check_unused(request.out)
    samples = [resolve_sample({**clip, "prompt": prompt}, hub_files) for prompt in request.prompt[:MOST_CLIPS] or [""]]
    count = len(samples) * samples[0].takes * (1 + len(steps or entrants) * len(set(request.strengths)))
    if count > MOST_CLIPS:
        remedy = "give fewer prompts, steps, strengths or takes"
        raise SettingsError(f"That is {count:,} clips, and the limit is {MOST_CLIPS}; {remedy}.", "steps_kept")
    return ToCompare(request, steps, entrants, samples[0])


def _steps_of(run: RunFolder, request: CompareRequest) -> list[KeptStep]:
    run.read_settings()
    asked = sorted(set(request.steps_kept) - {0})  # the base is always there
    steps = [find_step(run, step, "steps_kept") for step in asked] or spread(kept_steps(run))
    if not steps:
        raise nothing_kept(run, "run")
    return steps


def spread(steps: list[KeptStep]) -> list[KeptStep]:
    """Evenly from the first to the last, with each that the verdict offers in place of the nearest between them."""
    if len(steps) <= _USUAL_STEPS:
        return steps
    first, *between, last = (steps[round(n * (len(steps) - 1) / (_USUAL_STEPS - 1))] for n in range(_USUAL_STEPS))
    offered = [kept for kept in steps[1:-1] if kept.default or kept.closer]
    for one in offered:
        between.remove(min(between, key=lambda kept: abs(kept.step - one.step)))
    others = [kept for kept in between if kept not in offered]
    return sorted([first, *offered, *others, last], key=lambda kept: kept.step)
