"""Which of ACE-Step's two models an adapter is for.

Its tensors may not tell: the 1.7B planner has the 2B transformer's layer names and shapes, so either would play the
other's adapter without complaint.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from woodshed_schemas.messages import action, setting

TRANSFORMER = "transformer"
PLANNER = "planner"
ADAPTS = "adapts"  # the entry in an adapter's notes that holds one of those

# As PEFT names the layers of a language model with its head, and as ComfyUI does.
PLANNER_PREFIX = r"(?:base_model\.model\.|text_encoders\.\w+\.transformer\.)?model\."
HOW_TO_PLAY = {
    TRANSFORMER: "give it to " + action("sample") + " as " + setting("adapter"),
    PLANNER: "give it to " + action("sample") + " as " + setting("planner_adapter") + ", with " + setting("planner"),
}


def owner(keys: Collection[str], notes: Mapping[str, Any], config: Mapping[str, Any]) -> str:
    """By Woodshed's notes, or else by the keys and PEFT's config. With no sign of a planner, it is the transformer."""
    if notes.get(ADAPTS) in (TRANSFORMER, PLANNER):
        return notes[ADAPTS]
    prefixed = any(re.match(rf"{PLANNER_PREFIX}layers\.", key) for key in keys)
    named = re.search("5Hz-lm|Qwen3", f"{config.get('base_model_name_or_path')} {config.get('auto_mapping')}")
    return PLANNER if prefixed or named or config.get("task_type") == "CAUSAL_LM" else TRANSFORMER
