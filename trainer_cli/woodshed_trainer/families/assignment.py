"""What a family is asked about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.settings import Settings

from ..runtime.hardware import Hardware
from ..storage.locating import Located

S = TypeVar("S", bound=Settings)
L = TypeVar("L")


@dataclass(frozen=True)
class Assignment(Generic[S, L]):
    """A model, and how and on what it is to be trained."""

    located: Located[L]
    settings: S
    hardware: Hardware
    items: Sequence[Item]
    trained: Sequence[Item]  # those of them that are not held out

    @property
    def layout(self) -> L:
        return self.located.layout

    def having(self, values: Mapping[str, Any]) -> Self:
        """The same, with other values for some settings."""
        return replace(self, settings=self.settings.model_copy(update=values))
