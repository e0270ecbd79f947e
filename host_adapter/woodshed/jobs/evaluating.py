"""`woodshed.evaluate`."""

import os
from collections.abc import Sequence
from typing import Unpack

from woodshed_schemas.protocol.evaluation import Evaluation
from woodshed_schemas.runs.evaluating import resolve_evaluate

from .commands import OnEvent, ask, hub_lister, with_hub_adapters
from .keywords import Place, Recipe
from .options import Cancel


def evaluate(
    adapters: Place | Sequence[Place],
    data: Place,
    *,
    python: Place | None = None,
    on_event: OnEvent = None,
    cancel: Cancel = None,
    **settings: Unpack[Recipe],
) -> Evaluation:
    """Measure adapters and their base on the same probes of `data`, and rank them. The keywords are `train`'s."""
    several = [adapters] if isinstance(adapters, str | os.PathLike) else adapters
    values = with_hub_adapters({**settings, "adapters": several, "data": data}, python, on_event, cancel)
    asked = resolve_evaluate(values, hub_lister(python, cancel))
    return ask("evaluate", asked.request.model_dump(), Evaluation, python=python, on_event=on_event, cancel=cancel)
