"""What changing a setting means for a run that is carried on. Each field says so in its type: `lr: Training[Rate]`."""

from enum import Enum
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel


class Change(Enum):
    """Each value is what the settings reference says. Only the first needs no new run folder."""

    IN_PLACE = "It may change in place, and nothing is lost."
    ORIGIN = "It says where the run comes from or lies. What is found there is compared, not its name."
    TRAINING = "It applies from the next step on, and all that was measured is kept."
    LENGTH = "The run's length and schedule are worked out again."
    OPTIMIZER_OPTIONS = "The optimizer keeps its state, and takes the new value."
    OPTIMIZER = "The optimizer's state starts afresh."
    PREVIEWS = "The previews start afresh. The held-out history and best/ are kept."
    MEASUREMENTS = "The held-out history, best/ and the previews start afresh."
    PRECISION = "The arithmetic is chosen again, and the held-out history, best/ and the previews start afresh."
    LABELS = "The labels are read again, and the held-out history, best/ and the previews start afresh."
    SELECTION = "The files are chosen again, and the held-out history, best/ and the previews start afresh."
    HOLDOUT = "What is held out is chosen again, and the held-out history, best/ and the previews start afresh."
    FIXED = "It can't change, since it gives the trained weights their shape or meaning."


# After these, a held-out loss can't be compared with those measured before.
REMEASURED = frozenset({Change.MEASUREMENTS, Change.PRECISION, Change.LABELS, Change.SELECTION, Change.HOLDOUT})

_T = TypeVar("_T")
InPlace = Annotated[_T, Change.IN_PLACE]
Origin = Annotated[_T, Change.ORIGIN]
Training = Annotated[_T, Change.TRAINING]
Length = Annotated[_T, Change.LENGTH]
OptimizerOptions = Annotated[_T, Change.OPTIMIZER_OPTIONS]
Optimizer = Annotated[_T, Change.OPTIMIZER]
Previews = Annotated[_T, Change.PREVIEWS]
Measurements = Annotated[_T, Change.MEASUREMENTS]
Arithmetic = Annotated[_T, Change.PRECISION]
Labels = Annotated[_T, Change.LABELS]
Selection = Annotated[_T, Change.SELECTION]
Holdout = Annotated[_T, Change.HOLDOUT]
Fixed = Annotated[_T, Change.FIXED]


@cache
def change_of(kind: type[BaseModel], name: str) -> Change:
    """As the field declares it. A family that gives a field another default need not declare it again."""
    for owner in kind.__mro__:
        field = getattr(owner, "__pydantic_fields__", {}).get(name)
        if field:
            for part in field.metadata:
                if isinstance(part, Change):
                    return part
    raise TypeError(f"{kind.__name__}.{name} does not say what changing it means; see {__name__}.")


def settings_with(kind: type[BaseModel], *changes: Change) -> list[str]:
    return [name for name in kind.model_fields if change_of(kind, name) in changes]


def in_place_values(settings: BaseModel) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in settings_with(type(settings), Change.IN_PLACE)}


def changed_in_place(stored: BaseModel, asked: BaseModel) -> dict[str, Any]:
    return {name: value for name, value in in_place_values(asked).items() if value != getattr(stored, name)}
