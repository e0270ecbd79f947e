"""Refusing an adapter that is for another model than the one that is to play it. It needs no tensor library."""

from collections.abc import Collection

from ..messages import action, setting
from .adapter_header import PLANNER, TRANSFORMER, Described, adapter_refusal, owner

_HOW_TO_PLAY = {
    TRANSFORMER: "give it to " + action("sample") + " as " + setting("adapter"),
    PLANNER: "give it to " + action("sample") + " as " + setting("planner_adapter") + ", with " + setting("planner"),
}


def check_owner(described: Described, keys: Collection[str], argument: str, model: str) -> None:
    """`model` is ACE-Step's transformer or its planner."""
    if described.family == "stable_audio":
        problem = f"is for Stable Audio 3, not for ACE-Step's {model}"
        raise adapter_refusal(described.file, argument, problem, "use one made for this ACE-Step model")
    notes = described.notes
    made_for = owner(keys, notes, described.config)
    if made_for != model:
        trained_on = f" ({str(notes['model'])[:200]})" if notes.get("model") else ""
        problem = f"is for ACE-Step's {made_for}{trained_on}, not its {model}"
        raise adapter_refusal(described.file, argument, problem, _HOW_TO_PLAY[made_for])
