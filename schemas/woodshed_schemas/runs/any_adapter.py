"""What ADAPTER means to every command: a run, one of its steps, or anyone's folder, file or hub id."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import SettingsError
from ..models.adapter_header import Described, adapter_refusal, describe
from ..models.adapter_keys import acestep_layer
from ..models.names import HUB_ID
from ..settings import FAMILIES, Settings
from .folder import RunFolder
from .kept_steps import Choice, choose

# Downloads the adapter that a hub id names, and gives its path. It is passed in, as a listing of the hub's files is.
FetchAdapter = Callable[[str], str]

_SETTINGS = ("adapter", "adapters", "planner_adapter", "init_adapter", "run")
_ACESTEP_LAYER = re.compile(r"layers\.\d+\.(self_attn|cross_attn|mlp)\.|time_embed|condition_embedder|proj_(in|out)")
_ON_HUB = re.compile(rf"{HUB_ID.pattern}(/.+\.safetensors)?")


def is_hub_id(value: object, here: Path = Path()) -> bool:
    """`owner/name`, which a file's name may follow. Where `owner` is a folder `here`, it is a path."""
    if not isinstance(value, str) or not _ON_HUB.fullmatch(value):
        return False
    owner, name, *_ = value.split("/")
    return not os.path.lexists(here / owner) and not name.endswith((".safetensors", ".bin", ".ckpt"))


def with_local_adapters(values: Mapping[str, Any], fetch: FetchAdapter) -> dict[str, Any]:
    """A request in which each adapter that was a hub id is a path."""

    def local(value: Any, argument: str) -> Any:
        if isinstance(value, list | tuple):
            return [local(one, argument) for one in value]
        if not is_hub_id(value):
            return value
        try:
            return fetch(value)
        except SettingsError as error:
            problem = f"The adapter {value} does not exist here, and is no hub id of one that can be read. "
            raise SettingsError(problem + str(error), argument) from None

    return {name: local(value, name) if name in _SETTINGS else value for name, value in values.items()}


@dataclass(frozen=True)
class Found:
    """An adapter that is there, and that nothing known of it keeps from playing."""

    path: Path
    family: str
    model: str  # the one that it trained on, or else the likeliest
    choice: Choice | None  # None unless it is a step of a run


def find_adapter(path: Path, step: int | None, argument: str) -> Found:
    """`argument` is the setting that gave it."""
    if not os.path.exists(path):
        raise SettingsError(f"{path} does not exist; check the path.", argument)
    choice = choose(path, step, argument)
    if choice and choice.words:
        trained = choice.run.read_settings()
        return Found(choice.path, trained.family, trained.model, choice)
    if choice is None and RunFolder(path).settings_file.exists():
        RunFolder(path).read_settings()  # which says what is wrong with it
    described = describe(path, argument)
    if described.family != "stable_audio":
        _check_layers(described, argument)
    return Found(path, described.family, likely_model(described), None)


def _check_layers(described: Described, argument: str) -> None:
    for layer in described.layers:
        if not _ACESTEP_LAYER.match(acestep_layer(layer)):
            problem = f"has keys spelled {layer[:200]}, which name no layer of ACE-Step 1.5 or Stable Audio 3"
            raise adapter_refusal(
                described.file, argument, problem, "use one for those, as PEFT or ComfyUI spells them"
            )


def likely_model(described: Described) -> str:
    """Only an official model is taken on a file's word, since a stranger's may name any download."""
    kind = FAMILIES[described.family]
    return short_name(described.base or "", kind) or next(iter(kind.short_names))


def short_name(model: str, kind: type[Settings]) -> str | None:
    """Of the official model that a hub id or a folder is named after."""
    name = re.split(r"[/\\]", model.rstrip("/"))[-1].lower()
    for short, repo in kind.short_names.items():
        folder = repo.rpartition("/")[2].lower() if repo else short
        if name in (short, folder, short.replace("acestep-", "acestep-v15-")):
            return short
    return None
