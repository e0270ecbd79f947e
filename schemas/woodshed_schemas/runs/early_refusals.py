"""Refusing a sample for what a name or a file's header says, before a trainer spends seconds on its imports."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..models.acestep import Folders, config_says
from ..models.adapter_header import PLANNER, TRANSFORMER, Described, adapter_refusal, describe
from ..models.adapter_keys import acestep_layer
from ..models.adapter_owner import check_owner
from ..protocol.requests import SampleRequest
from ..settings import FAMILIES
from ..userfiles.formats import check_writable
from .any_adapter import find_adapter

_BLOCK = re.compile(r"layers\.(\d+)\.")


def refuse_early(request: SampleRequest) -> None:
    """A checkpoint and a pickle have no such header, so they wait for the family, which checks every adapter whole."""
    if FAMILIES[request.family].medium != "songs":
        return
    if request.out.suffix.lower() != ".safetensors":
        check_writable(request.out)
    for argument, (path, step) in request.adapters.items():
        found = find_adapter(path, step, argument)
        if FAMILIES[found.family].medium != "songs" or (found.choice and found.choice.is_checkpoint):
            continue
        described = describe(found.path, argument)
        if described.is_pickle:
            continue
        if request.family == "stable_audio":
            if described.family != "stable_audio":
                problem = "is for ACE-Step, and is not a Stable Audio 3 adapter"
                raise adapter_refusal(described.file, argument, problem, "name the model that it was trained on")
        elif argument == "planner_adapter" or request.family == "acestep_planner":
            check_owner(described, described.shapes, argument, PLANNER)
        else:
            check_owner(described, described.shapes, argument, TRANSFORMER)
            if os.path.isabs(request.model) and os.path.isdir(request.model):
                folder = Folders.around(Path(request.model)).transformer
                check_size(described, partial(config_says, folder), argument)


def check_size(described: Described, config: Callable[[str], object], argument: str) -> None:
    """Against an ACE-Step model's config, which tells XL's adapters from the others."""
    depth = config("num_hidden_layers")
    width = config("hidden_size")
    remedy = "use one made for this ACE-Step model"
    for layer, shapes in described.layers.items():
        name = acestep_layer(layer)
        block = _BLOCK.match(name)
        if block and isinstance(depth, int) and int(block[1]) >= depth:
            problem = f"is for a layer that this model lacks, {name[:200]}"
            raise adapter_refusal(described.file, argument, problem, remedy)
        if width and name.endswith("q_proj") and shapes.get("lora_A", [width])[-1:] != [width]:
            problem = f"has the wrong shape for {name[:200]}, so it is for a model of another size"
            raise adapter_refusal(described.file, argument, problem, remedy)
