"""How each way in spells a setting or a next step. Python's spelling is a message's own."""

from ..messages import Mention, in_python
from .flags import as_typed, flag
from .printing import shell_line

# Where a setting's name, with spaces, would not do on a form.
_TITLES = {
    "lr": "Learning rate",
    "final_lr": "Final learning rate",
    "out": "Name",
    "data": "Folder",
    "holdout": "Held out",
    "bpm": "BPM",
    "keyscale": "Key",
    "timesignature": "Time signature",
    "dcw": "DCW",
}
_IN_STUDIO = {
    "inspect": "the Songs screen",
    "label": "the Songs screen",
    "describe": "the Songs screen",
    "plan": "the New run screen",
    "sample": "the Listen screen",
    "export": "the Listen screen",
    "resume": "the Run screen",
    "evaluate": "“woodshed evaluate” in a terminal",
    "doctor": "“woodshed doctor” in a terminal",
    "tidy": "a run's Tidy button",
    "clear_cache": "“woodshed cache clear” in a terminal",
    "best": "the best step",
    "adapter": "the last step",
}
_TOOLS = {
    "inspect": "inspect_data",
    "describe": "set_labels",
    "plan": "plan_training",
    "resume": "resume_job",
    "sample": "make_sample",
    "export": "export_adapter",
}


def title_of(name: str) -> str:
    return _TITLES.get(name, name.replace("_", " ").capitalize())


def in_terminal(mention: Mention) -> str:
    kind, name, value = mention
    if kind == "setting":
        return flag(name) if value is None else shell_line(as_typed({name: value}))
    if name == "clear_cache":
        return "`woodshed cache clear`"
    if name == "describe":
        return "`woodshed label`"
    return in_python(mention) if name in ("best", "adapter") else f"`woodshed {name}`"


def in_tools(mention: Mention) -> str:
    """What no tool does, the assistant's user can do in a terminal."""
    if mention.kind == "setting":
        return in_python(mention)
    return _TOOLS.get(mention.name) or in_terminal(mention)


def in_studio(mention: Mention) -> str:
    kind, name, value = mention
    if kind == "action":
        return _IN_STUDIO.get(name, name)
    title = f"“{title_of(name)}”"
    if isinstance(value, bool):
        return f"{title} turned {'on' if value else 'off'}"
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value))
    return title if value is None else f"{title} set to {value}"
