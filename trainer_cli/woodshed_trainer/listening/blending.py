"""`woodshed blend`: one ordinary LoRA that is the sum of several."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from woodshed_schemas.protocol.requests import Written
from woodshed_schemas.runs.blending import ToBlend

from ..data.labels.trigger import Trigger, adapter_trigger, all_of, settings_with_trigger
from ..families import family_named
from ..families.exporting import writing
from ..runtime.watch import Watch
from .chosen import exportable


def blend(asked: ToBlend, watch: Watch) -> Written:
    request = asked.request
    write = family_named(asked.adapters[0].family).blend
    assert write
    trigger = all_of(filter(None, (adapter_trigger(found.path) for found in asked.adapters)))
    with ExitStack() as stack:
        sources = [stack.enter_context(exportable(found, watch, "adapters", request.model)) for found in asked.adapters]
        bases = filter(None, (source.notes()["model"] for source in sources))
        notes = {"model": next(bases, None), "kind": "lora", "blend": asked.strengths, **_trigger_notes(trigger)}
        settings = settings_with_trigger(sources[0].settings, trigger)
        into = replace(sources[0], settings=settings, known=notes, without_base=request.model is None)
        with writing(request.out) as folder:
            write(list(zip(sources, asked.strengths, strict=True)), into, folder)
    remarks = [found.choice.words for found in asked.adapters if found.choice]
    remarks.append("Play it at strength 1; it plays and exports like any other adapter.")
    if trigger:
        remarks.append(f"Its triggers: {trigger.word}.")
    return Written(path=str(request.out), message="\n".join(remarks))


def _trigger_notes(trigger: Trigger | None) -> dict[str, Any]:
    if trigger is None:
        return {"trigger": None, "tag_position": None}
    parts = [(part.word, "append" if part.last else "prepend") for part in trigger.parts]
    return {"trigger": trigger.word, "tag_position": "prepend", "triggers": parts}
