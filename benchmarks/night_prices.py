"""What a clip of each of night.py's recipes costs on ACE-Step at its true size.

The raced models are so small that fixed costs would decide their times, which says nothing of a night's training.
"""

from pathlib import Path
from statistics import median

import torch
from diffusers import AceStepTransformer1DModel
from night_runs import Recipe

from woodshed_schemas.settings import AceStepSettings
from woodshed_trainer import adapters
from woodshed_trainer.families.acestep.choices import adapted_layers
from woodshed_trainer.families.acestep.layout import Layout
from woodshed_trainer.families.acestep.load import empty_model
from woodshed_trainer.families.acestep.locating import locate
from woodshed_trainer.families.acestep.speeds import time_network
from woodshed_trainer.families.song_settings import adapter_recipe
from woodshed_trainer.modeling import timing
from woodshed_trainer.optim import optimizers
from woodshed_trainer.runtime.hardware import Hardware
from woodshed_trainer.runtime.watch import Watch
from woodshed_trainer.setup.from_settings import optimizer_recipe

_FRAMES = 1500  # 60 s
_ROWS = 130  # of conditioning
_ROUNDS = 3

Row = tuple[str, str]  # a heat's title and a recipe's name


def _update_seconds(layout: Layout, settings: AceStepSettings, hardware: Hardware) -> float:
    parameters = []
    for layer in adapted_layers(empty_model(AceStepTransformer1DModel, layout.transformer), settings).values():
        shapes = adapters.shapes(adapter_recipe(settings), layer.weight.shape)
        parameters += [torch.nn.Parameter(torch.randn(shape)) for shape in shapes.values()]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    optimizer = optimizers.build(optimizer_recipe(settings), parameters)

    def update() -> None:
        torch.nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.step()

    return timing.usual_seconds(hardware, update)


def clip_seconds(recipes: dict[Row, Recipe], checkpoint: Path, hardware: Hardware) -> dict[Row, float]:
    """With its share of the update. The recipes take turns, so that a change in the machine's pace meets them all."""
    layout = locate(str(checkpoint), Watch()).layout
    passes: dict[tuple[object, ...], list[float]] = {}
    kinds = {name: (adapter_recipe(each.settings), each.settings.targets) for name, each in recipes.items()}
    for _ in range(_ROUNDS):
        for kind, name in {kind: name for name, kind in kinds.items()}.items():
            both_ways = time_network(layout, recipes[name].settings, hardware, _FRAMES, _ROWS)
            passes.setdefault(kind, []).append(sum(both_ways))
    return {
        name: median(passes[kinds[name]]) + _update_seconds(layout, each.settings, hardware) / each.settings.accumulate
        for name, each in recipes.items()
    }
