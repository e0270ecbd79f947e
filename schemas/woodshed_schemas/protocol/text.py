"""Messages within Pydantic models, which would otherwise keep only their text."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, WrapValidator, model_validator

from ..messages import Message, unpacked


def _with_its_parts(value: object, validate: Callable[[object], str]) -> str:
    return value if isinstance(value, Message) else validate(value)


Text = Annotated[str, WrapValidator(_with_its_parts)]


class Packed(BaseModel):
    """It is read from a JSON record that `messages.packed` may have added to."""

    @model_validator(mode="before")
    @classmethod
    def _with_messages(cls, record: Any) -> Any:
        return unpacked(record)
