"""Checking what `blend` is asked for, without loading a tensor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import SettingsError
from ..files import check_unused
from ..messages import counted, setting
from ..models.adapter_header import check_kind_summable, check_summable, describe
from ..models.adapters import is_single_file
from ..protocol.blend import BlendRequest
from ..settings import FAMILIES, SongSettings, validated
from .any_adapter import Found, find_adapter
from .resolve import HubFiles, model_for


@dataclass(frozen=True)
class ToBlend:
    request: BlendRequest
    adapters: list[Found]
    strengths: tuple[float, ...]


def resolve_blend(values: Mapping[str, Any], hub_files: HubFiles) -> ToBlend:
    request = validated(BlendRequest, {name: value for name, value in values.items() if value is not None})
    strengths = request.strengths or (1,) * len(request.adapters)
    if len(strengths) != len(request.adapters):
        problem = f"There are {counted(len(request.adapters), 'adapter')} and {counted(len(strengths), 'strength')}"
        raise SettingsError(f"{problem}; give one for each in " + setting("strengths") + ".", "strengths")
    adapters = [find_adapter(path, None, "adapters") for path in request.adapters]
    first = adapters[0]
    for found in adapters:
        _check_kind(found)
        if found.family != first.family:
            titles = [FAMILIES[each.family].family_title for each in (first, found)]
            problem = f"{first.path} is for {titles[0]}, and {found.path} for {titles[1]}"
            raise SettingsError(f"{problem}; blend adapters of one model.", "adapters")
    if is_single_file(request.out):
        raise SettingsError(f"A blend is a folder; give a name such as {request.out.with_suffix('')}.", "out")
    check_unused(request.out)
    model = model_for(first, request.model, hub_files)
    return ToBlend(request.model_copy(update={"model": model}), adapters, strengths)


def _check_kind(found: Found) -> None:
    if found.choice is None:
        check_summable(describe(found.path, "adapters"), "adapters", "blended exactly")
        return
    trained = found.choice.run.read_settings()
    if not isinstance(trained, SongSettings):
        problem = f"{found.choice.run.path} trains a whole picture model, which is no adapter"
        raise SettingsError(f"{problem}; blend music adapters.", "adapters")
    check_kind_summable(trained.adapter, found.path, "adapters", "blended exactly")
