"""Reading an ACE-Step adapter, whichever program wrote it. Whatever can't be played exactly is refused."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from peft.utils.other import get_pattern_key
from safetensors import SafetensorError, safe_open
from torch import nn

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.stable_audio import JOINT

from ...adapters import Adapter, Adapters, Layer, Tensors, adaptable, fits, playing
from ...adapters.comfyui import assembled, comfyui_gain
from ..export_files import read_notes
from .adapter_owners import HOW_TO_PLAY, PLANNER_PREFIX, TRANSFORMER, owner
from .export_formats import CONFIG, FILLER, LYCORIS_FILE, PEFT_FILE, lycoris_name
from .keys import to_diffusers, to_official

_PARTS = {
    "lora_down": "lora_A",
    "lora_up": "lora_B",
    "lora_magnitude_vector": "magnitude_r",
    **{name: name for name in ("lora_A", "lora_B", "magnitude_c", "dora_scale", "alpha", "diff")},
    **{f"lokr_{factor}{half}": f"lokr_{factor}{half}" for factor in ("w1", "w2") for half in ("", "_a", "_b")},
}
_KEY = re.compile(
    rf"(?:{PLANNER_PREFIX}|base_model\.model\.|transformer\.|diffusion_model\.)?(?:decoder\.)?"
    rf"(?P<layer>.+)\.(?P<part>{'|'.join(_PARTS)})(?:\.default)?(?:\.weight)?"
)


def network_layers(network: nn.Module) -> dict[str, Layer]:
    """Every layer that an adapter can be on, by its official name."""
    return {to_official(name): layer for name, layer in adaptable(network).items()}


def adapter_file(path: Path, argument: str = "adapter") -> Path:
    """The weights of `path`: that file, or the one in an adapter's folder or in a run's."""
    for known in (path, path / PEFT_FILE, path / LYCORIS_FILE, path / "adapter" / PEFT_FILE):
        if known.is_file():
            return known
    if len(files := list(path.glob("*.safetensors"))) == 1:
        return files[0]
    raise SettingsError(f"There is no adapter at {path}; give a run's adapter folder or a .safetensors file.", argument)


def read_adapter(
    path: Path, weights: Mapping[str, torch.Tensor] | None = None, argument: str = "adapter", model: str = TRANSFORMER
) -> dict[str, Adapter]:
    """The adapter of each layer, by official name. With the `model`'s `weights` by that name, it must fit them."""
    file = adapter_file(path, argument)

    def refusal(problem: str, remedy: str = "use one made for this ACE-Step model") -> SettingsError:
        return SettingsError(f"The adapter {file} {problem}; {remedy}.", argument)

    names = {lycoris_name(name): name for name in weights or ()}
    grouped: dict[str, Tensors] = defaultdict(dict)
    try:
        with safe_open(file, "pt") as opened:
            keys = opened.keys()
            config = _config(file, opened.metadata() or {})
            notes = read_notes(file)
            if any(JOINT in key for key in keys):
                raise refusal(f"is for Stable Audio 3, not for ACE-Step's {model}")
            if (made_for := owner(keys, notes, config)) != model:
                trained_on = f" ({str(notes['model'])[:200]})" if "model" in notes else ""
                raise refusal(f"is for ACE-Step's {made_for}{trained_on}, not its {model}", HOW_TO_PLAY[made_for])
            for key in keys:
                if not (found := _KEY.fullmatch(key)):
                    raise refusal(f"holds {key[:200]}, which is no part of a LoRA, DoRA or LoKr")
                name = names.get(found["layer"]) or to_official(found["layer"])
                if weights is not None and name not in weights:
                    raise refusal(f"is for a layer that this model lacks, {name[:200]}")
                grouped[name][_PARTS[found["part"]]] = opened.get_tensor(key).float()
    except SettingsError:
        raise
    except (OSError, SafetensorError, ValueError, TypeError, AttributeError):
        raise refusal("or its config is damaged, or is not safetensors", "copy or export it again") from None
    if not grouped:
        raise refusal("is empty")
    modules = {}
    for name, own in grouped.items():
        if not all(tensor.isfinite().all() for tensor in own.values()):
            raise refusal(f"has values that are not finite in {name}", "use an earlier one")
        try:
            modules[name] = _adapter(name, own, config)
        except (KeyError, IndexError, TypeError, ValueError, RuntimeError, ZeroDivisionError, re.error):
            raise refusal(f"is incomplete or misshapen at {name}") from None
        if weights is None:
            continue
        if not fits(modules[name].tensors(), weights[name].shape):
            raise refusal(f"has the wrong shape for {name}, or lacks a part of it")
        if notes.get("for") == "comfyui" and "dora_scale" in own:
            modules[name].tensors()["magnitude_r"].data /= comfyui_gain(modules[name], weights[name])
    return modules


def _config(file: Path, metadata: Mapping[str, str]) -> dict[str, Any]:
    """PEFT's settings: those that diffusers keeps in the file, or those beside a file of PEFT's name."""
    if stored := metadata.get("lora_adapter_metadata"):
        return {key.removeprefix("transformer."): value for key, value in json.loads(stored).items()}
    beside = file.with_name(CONFIG)
    return {**json.loads(beside.read_bytes())} if file.name == PEFT_FILE and beside.is_file() else {}


def _adapter(name: str, own: Tensors, config: Mapping[str, Any]) -> Adapter:
    own = dict(own)
    thin = own.get("lora_A", own.get("lokr_w2_b", own.get("lokr_w1_b")))
    if "alpha" in own:  # LyCORIS, which leaves two full Kronecker factors unscaled
        alpha = own.pop("alpha").item()
        scale = 1.0 if thin is None else alpha / len(thin)
    elif config:
        rank = _for_layer(config, "rank_pattern", name, config["r"]) if thin is None else len(thin)
        alpha = _for_layer(config, "alpha_pattern", name, config.get("lora_alpha", config.get("alpha")))
        scale = alpha / (rank**0.5 if config.get("use_rslora") else rank)
    else:
        scale = 1.0
    return assembled(own, scale)


def _for_layer(config: Mapping[str, Any], table: str, name: str, default: float) -> float:
    patterns = config.get(table) or {}
    for spelling in (name, to_diffusers(name)):
        if (key := get_pattern_key(patterns, spelling)) in patterns:
            return patterns[key]
    return default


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
