"""One recipe's runs on one of night.py's models: a sweep of the rate, and then another seed at the best rate."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import torch
from learning import steps
from night_tracks import Track

from woodshed_schemas.settings import AceStepSettings
from woodshed_trainer import adapters
from woodshed_trainer.adapters.layer import swap
from woodshed_trainer.families.song_settings import adapter_recipe

SEEDS = (0, 1)
VALIDATIONS = 10

Curve = list[tuple[int, float]]  # the clips seen, from 0, and the held-out loss


@dataclass(frozen=True)
class Recipe:
    clips: int  # the run's length, over which its schedule runs
    values: Mapping[str, Any] = field(default_factory=dict)  # of ACE-Step's settings
    stratified: bool = False  # the noise levels come from a Sobol sequence

    def having(self, **values: Any) -> "Recipe":
        return replace(self, values={**self.values, **values})

    @property
    def settings(self) -> AceStepSettings:
        return AceStepSettings(family="acestep", data=Path(), model="acestep", **self.values)


def lowest(curve: Curve) -> float:
    """A run hands over its best step."""
    return min(loss for _, loss in curve)


@torch.no_grad()
def _held_out_loss(track: Track) -> float:
    track.model.eval()
    parts = zip(*(column.split(16) for column in track.held_out), strict=True)
    return torch.cat([track.losses(*part) for part in parts]).mean().item()


def train(track: Track, recipe: Recipe, seed: int) -> Curve:
    settings = recipe.settings
    clips = track.draw(recipe.clips, seed, stratified=recipe.stratified)
    torch.manual_seed(seed)
    layers = {name: layer for target in settings.targets for name, layer in track.layers[target].items()}
    adapters.attach(layers, adapter_recipe(settings))
    curve = [(0, _held_out_loss(track))]
    for step, total in steps(track.model, track.losses, clips, settings):
        if step in (round(total * part / VALIDATIONS) for part in range(1, VALIDATIONS + 1)):
            curve.append((step * settings.accumulate, _held_out_loss(track)))
    for layer in layers.values():
        swap(layer, None)
    return curve


class Runner:
    """Keeps each finished run in a file, since a race takes hours."""

    def __init__(self, open_track: Callable[[], Track], file: Path) -> None:
        self._track = cache(open_track)
        self._file = file
        self._curves: dict[str, Curve] = json.loads(file.read_text()) if file.exists() else {}

    def curve(self, recipe: Recipe, seed: int) -> Curve:
        key = json.dumps([recipe.clips, recipe.values, recipe.stratified, seed], sort_keys=True)
        if key not in self._curves:
            self._curves[key] = train(self._track(), recipe, seed)
            self._file.write_text(json.dumps(self._curves))
        return self._curves[key]

    def curves(self, recipe: Recipe) -> list[Curve]:
        return [self.curve(recipe, seed) for seed in SEEDS]

    def tuned(self, recipe: Recipe, start: float) -> Recipe:
        """At a rate that beats both its half and its double, on the first seed."""
        best = recipe.having(lr=start)
        for factor in (2, 0.5):
            while True:
                other = best.having(lr=factor * best.values["lr"])
                if not self._loss(other) < self._loss(best):
                    break
                best = other
        return best

    def _loss(self, recipe: Recipe) -> float:
        return lowest(self.curve(recipe, SEEDS[0]))
