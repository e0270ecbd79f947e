"""What a verdict will be able to show, said before the run. benchmarks/verdict_noise.py measures these rates."""

from collections.abc import Sequence

from woodshed_schemas.messages import action
from woodshed_schemas.protocol.items import Item

from .words import noun


def outlook(items: Sequence[Item], medium: str) -> str:
    """`items` are those held out."""
    held_out = len({item.group for item in items})
    if held_out == 0:
        return f"No {noun(medium)} is held out, so there will be no verdict on what it learned; judge it yourself."
    if held_out == 1:
        return (
            f"With one {noun(medium)} held out, the verdict will give the gain, but can't tell it from luck. "
            + action("evaluate")
            + f" can test the result on other {medium} later."
        )
    if held_out == 2:
        chances = "only about two times in five; otherwise it gives the gain and calls it unproven"
    elif held_out == 3:
        chances = "about six times in seven"
    else:
        chances = "nearly always"
    return f"With {held_out} {medium} held out, the verdict can confirm a typical gain of 3% {chances}."
