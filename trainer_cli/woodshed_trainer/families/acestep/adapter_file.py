"""Reading an ACE-Step adapter, whichever program wrote it. Whatever can't be played exactly is refused."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from torch import nn

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.messages import given
from woodshed_schemas.models.adapter_header import PLANNER, TRANSFORMER, describe
from woodshed_schemas.models.adapter_keys import acestep_layer
from woodshed_schemas.models.adapter_owner import check_owner
from woodshed_schemas.models.adapters import FILLER
from woodshed_schemas.runs.starting_shape import starting_shape

from ...adapters import Adapter, Adapters, Layer, Tensors, adaptable, playing
from ..adapter_reading import AdapterFile, read_layers
from .keys import to_diffusers, to_official


def network_layers(network: nn.Module) -> dict[str, Layer]:
    """Every layer that an adapter can be on, by its official name."""
    return {to_official(name): layer for name, layer in adaptable(network).items()}


def read_adapter(
    path: Path, weights: Mapping[str, torch.Tensor] | None = None, argument: str = "adapter", model: str = TRANSFORMER
) -> dict[str, Adapter]:
    """The adapter of each layer, by official name. With the `model`'s `weights` by that name, it must fit them."""
    file = AdapterFile.read(describe(path, argument), argument, "ACE-Step")
    check_owner(file.described, file.tensors, argument, model)

    def spellings(layer: str) -> tuple[str, str, str]:
        official = acestep_layer(layer)
        return official, to_diffusers(official), layer.removeprefix("base_model.model.")

    return read_layers(file, spellings, weights)


def playing_adapter(network: nn.Module, path: Path, strength: float = 1) -> AbstractContextManager[None]:
    """Within this, `network` plays the adapter at `path` and no other: for `sample` and the closing check."""
    layers = network_layers(network)
    return playing(layers, read_adapter(path, {name: layer.weight for name, layer in layers.items()}), strength)


@torch.no_grad()
def start_from(path: Path, network: nn.Module, adapters: Adapters, model: str = TRANSFORMER) -> None:
    """Give new `adapters` the change that the adapter at `path` makes, whatever their alpha: `init_adapter`."""
    weights = {name: layer.weight for name, layer in network_layers(network).items()}
    tensors = {}
    modules = read_adapter(path, weights, "init_adapter", model)
    rank = max(len(read.tensors().get("lora_A", ())) for read in modules.values())
    for name, read in modules.items():
        own = tensors[name] = read.tensors()
        if not name.startswith("layers."):
            problem = f"The adapter {path} changes {name}, and only the blocks' layers can be trained"
            raise SettingsError(f"{problem}; start from one that leaves it alone.", "init_adapter")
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
        elif "lora_A" in own and len(target.get("lora_A", ())) == rank:
            own |= _widened(own, target)
    try:
        adapters.load(tensors, path, "init_adapter")
    except SettingsError as error:
        retry = starting_shape(path, "acestep_planner" if model == PLANNER else "acestep")
        retry |= {"rank": rank} if rank else {}
        remedy = given({name: value for name, value in retry.items() if name in ("adapter", "rank")})
        message = str(error) + " It has " + remedy + "; leave its kind, rank and layers out, and they are the file's."
        raise SettingsError(message, "init_adapter", retry) from None


def _widened(own: Tensors, fresh: Tensors) -> Tensors:
    """A layer of lower rank than the others gains the rest as they are in a new adapter, where they change nothing."""
    rank = len(own["lora_A"])
    return {
        "lora_A": torch.cat([own["lora_A"], fresh["lora_A"][rank:].cpu()]),
        "lora_B": torch.cat([own["lora_B"], fresh["lora_B"][:, rank:].cpu()], 1),
    }
