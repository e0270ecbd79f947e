"""Checking the part of a request for a sample that starts from the user's own recording."""

from ..errors import SettingsError
from ..messages import joined, setting
from ..protocol.requests import SampleRequest
from ..settings import FAMILIES

TASKS = ("repaint", "extend", "cover")


def check_rework(request: SampleRequest) -> None:
    asked = [task for task in TASKS if getattr(request, task)]
    if request.audio is None:
        if asked:
            raise SettingsError(setting(asked[0]) + " needs a recording; give it as " + setting("audio") + ".", "audio")
        return
    kind = FAMILIES[request.family]
    if not kind.reworks:
        remedy = "leave " + setting("audio") + " out, or play an ACE-Step or Stable Audio model"
        raise SettingsError(f"{request.model} can't start from a recording; " + remedy + ".", "audio")
    offered = joined(" or ", map(setting, kind.reworks))
    if len(asked) != 1:
        raise SettingsError("Say what to do with the recording by just one of " + offered + ".", "audio")
    if asked[0] not in kind.reworks:
        raise SettingsError(f"{kind.family_title} can't {asked[0]} a recording; use " + offered + ".", asked[0])
    if not request.audio.is_file():
        raise SettingsError(f"{request.audio} is not a file; give one recording.", "audio")
    if request.repaint and request.repaint[0] >= request.repaint[1]:
        raise SettingsError("The stretch to repaint must end after it starts; give START,END.", "repaint")
    for name, what in (("seconds", "length"), ("planner", "outline"), ("planner_adapter", "outline")):
        if getattr(request, name):
            raise SettingsError(f"The recording decides the {what}; leave " + setting(name) + " out.", name)
