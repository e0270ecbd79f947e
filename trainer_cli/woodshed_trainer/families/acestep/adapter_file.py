"""Reading an ACE-Step adapter, whichever program wrote it. Whatever can't be played exactly is refused."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from torch import nn

from woodshed_schemas.models.adapters import adapter_file
from woodshed_schemas.models.stable_audio import JOINT

from ...adapters import Adapter, Adapters, Layer, adaptable, playing
from ..adapter_reading import AdapterFile, peft_settings, read_layers
from ..export_files import read_notes
from .adapter_owners import HOW_TO_PLAY, PLANNER_PREFIX, TRANSFORMER, owner
from .export_formats import FILLER, lycoris_name
from .keys import to_diffusers, to_official

_PREFIX = re.compile(rf"^(?:{PLANNER_PREFIX}|base_model\.model\.|transformer\.|diffusion_model\.)?(?:decoder\.)?")


def network_layers(network: nn.Module) -> dict[str, Layer]:
    """Every layer that an adapter can be on, by its official name."""
    return {to_official(name): layer for name, layer in adaptable(network).items()}


def read_adapter(
    path: Path, weights: Mapping[str, torch.Tensor] | None = None, argument: str = "adapter", model: str = TRANSFORMER
) -> dict[str, Adapter]:
    """The adapter of each layer, by official name. With the `model`'s `weights` by that name, it must fit them."""
    file = AdapterFile(adapter_file(path, argument), argument, "ACE-Step")
    _check_owner(file, model)
    lycoris = {lycoris_name(name): name for name in weights or ()}

    def spellings(layer: str) -> tuple[str, str]:
        bare = _PREFIX.sub("", layer, count=1)
        official = lycoris.get(bare) or to_official(bare)
        return official, to_diffusers(official)

    return read_layers(file, spellings, weights)


def _check_owner(file: AdapterFile, model: str) -> None:
    with file.opened() as opened:
        keys = opened.keys()
        notes = read_notes(file.path)
        made_for = owner(keys, notes, peft_settings(file.path, opened.metadata() or {}))
    if any(JOINT in key for key in keys):
        raise file.refusal(f"is for Stable Audio 3, not for ACE-Step's {model}")
    if made_for != model:
        trained_on = f" ({str(notes['model'])[:200]})" if "model" in notes else ""
        raise file.refusal(f"is for ACE-Step's {made_for}{trained_on}, not its {model}", HOW_TO_PLAY[made_for])


def playing_adapter(network: nn.Module, path: Path, strength: float = 1) -> AbstractContextManager[None]:
    """Within this, `network` plays the adapter at `path` and no other: for `sample` and the closing check."""
    layers = network_layers(network)
    return playing(layers, read_adapter(path, {name: layer.weight for name, layer in layers.items()}), strength)


@torch.no_grad()
def start_from(path: Path, network: nn.Module, adapters: Adapters, model: str = TRANSFORMER) -> None:
    """Give new `adapters` the change that the adapter at `path` makes, whatever their alpha: `init_adapter`."""
    weights = {name: layer.weight for name, layer in network_layers(network).items()}
    tensors = {}
    for name, read in read_adapter(path, weights, "init_adapter", model).items():
        own = tensors[name] = read.tensors()
        if name not in adapters.modules:
            if name == FILLER and not read.factors()[0].any():
                del tensors[name]
            continue
        target = adapters.modules[name].tensors()
        scaled = "lokr_w1" if "lokr_w1" in own else "lora_B"
        own[scaled] = own[scaled] * (read.scale / adapters.modules[name].scale)
        if "M_xs" in target and "lora_A" in own:  # an -xs adapter is exported as the LoRA that it equals
            up = own["lora_B"].to(target["U"])
            down = own["lora_A"].to(target["U"])
            core = (target["U"].T @ up) @ (down @ target["V"])
            if torch.allclose(core.square().sum(), ((up.T @ up) * (down @ down.T)).sum(), rtol=1e-3, atol=0):
                own["M_xs"] = core
                del own["lora_A"], own["lora_B"]
    adapters.load(tensors, path, "init_adapter")
