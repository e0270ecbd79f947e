"""The names of the official checkpoint, and those of diffusers' classes. No weight is reshaped."""

import re
from collections.abc import Collection

from woodshed_schemas.models.adapter_keys import DIFFUSERS_NAMES, OFFICIAL_NAMES, respelled


def to_diffusers(name: str) -> str:
    """A layer's or a weight's name: `layers.0.self_attn.o_proj` becomes `layers.0.self_attn.to_out.0`."""
    return respelled(name, DIFFUSERS_NAMES)


def to_official(name: str) -> str:
    return respelled(name, OFFICIAL_NAMES)


# ComfyUI numbers the VAE's layers in the order that they run. Here is what each number means, at each depth.
_UNIT = ("snake1", "conv1", "snake2", "conv2")
_BLOCK = {
    "encoder": ("res_unit1", "res_unit2", "res_unit3", "snake1", "conv1"),
    "decoder": ("snake1", "conv_t1", "res_unit1", "res_unit2", "res_unit3"),
}
_NUMBERED = re.compile(r"(encoder|decoder)\.layers\.(\d+)(?:\.layers\.([0-4]))?(?:\.layers\.([0-3]))?\.(.+)")
_WEIGHT_NORM = {"parametrizations.weight.original0": "weight_g", "parametrizations.weight.original1": "weight_v"}


def vae_names(keys: Collection[str]) -> dict[str, str]:
    """diffusers' name for each key of a VAE. Only ComfyUI's keys change."""
    numbered = [match for key in keys if (match := _NUMBERED.fullmatch(key))]
    blocks = max((int(match[2]) for match in numbered if match[3]), default=0)
    layers = dict(enumerate(["conv1", *(f"block.{n}" for n in range(blocks)), "snake1", "conv2"]))
    names = {key: key for key in keys}
    for match in numbered:
        half, layer, in_block, in_unit, tensor = match.groups()
        path = [half, layers.get(int(layer), layer)]
        path += [_BLOCK[half][int(in_block)]] if in_block else []
        path += [_UNIT[int(in_unit)]] if in_unit else []
        names[match[0]] = ".".join([*path, _WEIGHT_NORM.get(tensor, tensor)])
    return names
