"""Several adapters side by side: what to call each, and the one model that they play on."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import SettingsError
from ..messages import setting
from ..settings import FAMILIES
from .any_adapter import Found, find_adapter
from .kept_steps import Choice
from .resolve import HubFiles, model_for


@dataclass(frozen=True)
class Entrant(Found):
    given: Path
    name: str  # no other has it, and it holds no path, so a page may show it

    @property
    def step(self) -> int | None:
        return self.choice.step if self.choice else None


def _name(path: Path, choice: Choice | None) -> str:
    if choice:
        return f"{choice.run.path.name} (step {choice.step})" if choice.step else choice.run.path.name
    return path.parent.name if path.stem == "adapter_model" else path.name


def entrants_of(paths: Sequence[Path], argument: str) -> list[Entrant]:
    """`argument` is the setting that gave them."""
    entrants = []
    for path in paths:
        found = find_adapter(path, None, argument)
        entrants.append(Entrant(**vars(found), given=path, name=_name(path, found.choice)))
    first = entrants[0]
    for other in entrants:
        if other.family != first.family:
            kinds = [f"{one.given} is for {FAMILIES[one.family].family_title}" for one in (first, other)]
            raise SettingsError(f"{' and '.join(kinds)}; give adapters for one model.", argument)
    uses = Counter(entrant.name for entrant in entrants)
    return [
        replace(entrant, name=f"{entrant.name} #{number}") if uses[entrant.name] > 1 else entrant
        for number, entrant in enumerate(entrants, 1)
    ]


def shared_model(entrants: Sequence[Entrant], given: str | Path | None, hub_files: HubFiles) -> str:
    """A run knows its model, so its word outranks the guess for a lone file."""
    named = model_for(entrants[0], os.fspath(given) if given else None, hub_files)
    if named:
        return named
    of_runs = [entrant for entrant in entrants if entrant.choice]
    models = list(dict.fromkeys(entrant.model for entrant in of_runs or entrants))
    if len(models) > 1:
        problem = f"These were trained on different models, {models[0]} and {models[1]}"
        raise SettingsError(problem + "; choose one for all with " + setting("model") + ".", "model")
    return models[0]
