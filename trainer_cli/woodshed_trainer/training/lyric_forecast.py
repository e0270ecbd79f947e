"""What a run's listening will cost, for `plan`."""

from collections.abc import Sequence
from typing import Any

from woodshed_schemas.messages import counted
from woodshed_schemas.protocol.items import Item

from ..families.base import Family
from ..speech import costs, locating
from ..speech.supposing import Supposed, still_to_time


def foresee(supposed: Supposed, items: Sequence[Item], family: Family[Any]) -> costs.Cost:
    """What listening will cost, once the windows are chosen."""
    untimed = still_to_time(supposed, items, family.needs_lines, family.settings, family.watch)
    if not (supposed.unlabelled or untimed):
        return costs.Cost()
    model = locating.chosen(family.settings.speech_model)
    if supposed.unlabelled:
        family.watch.note(
            f"{model} will first listen to {counted(len(supposed.unlabelled), 'song')} with no lyrics. "
            "This plan counts each as sung; an instrumental takes less."
        )
    if untimed:
        family.watch.note(f"The lyrics of {counted(len(untimed), 'song')} will first be timed with {model}.")
    config, download = locating.preview(model, family.watch)
    return costs.measure(config, download, supposed.unlabelled + untimed, family.hardware)
