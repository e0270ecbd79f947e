"""How trainers spell an adapter's keys: which layer each names, and which part of that layer's adapter."""

import re
from collections.abc import Mapping

# Official names, and those of diffusers' classes.
DIFFUSERS_NAMES = {
    "q_proj": "to_q",
    "k_proj": "to_k",
    "v_proj": "to_v",
    "o_proj": "to_out.0",
    "q_norm": "norm_q",
    "k_norm": "norm_k",
    "proj_in.1": "proj_in_conv",
    "proj_out.1": "proj_out_conv",
}
OFFICIAL_NAMES = {stock: official for official, stock in DIFFUSERS_NAMES.items()}
# As PEFT names the layers of a language model with its head, and as ComfyUI does.
PLANNER_PREFIX = r"(?:base_model\.model\.|text_encoders\.\w+\.transformer\.)?model\."

_PARTS = {
    "lora_down": "lora_A",
    "lora_up": "lora_B",
    "lora.down": "lora_A",
    "lora.up": "lora_B",
    "lora_magnitude_vector": "magnitude_r",
    **{name: name for name in ("lora_A", "lora_B", "magnitude_c", "dora_scale", "alpha", "diff")},
    **{f"lokr_{factor}{half}": f"lokr_{factor}{half}" for factor in ("w1", "w2") for half in ("", "_a", "_b")},
}
# PEFT may leave the adapter's own name, usually "default", after the part.
_KEY = re.compile(rf"(?P<layer>.+)\.(?P<part>{'|'.join(map(re.escape, _PARTS))})(?:\.(?!bias$)\w+)?(?:\.weight)?")
# torch.compile, DDP, Lightning, FSDP and gradient checkpointing each put a wrapper's name into the keys.
_WRAPPER = re.compile(r"(?<![^.])(?:_orig_mod|module|_forward_module|_(?:fsdp|checkpoint)_wrapped_module)\.")
_ROOTS = ("base_model", "model", "transformer", "diffusion_model", "decoder", "unet")
_PREFIX = re.compile(rf"(?:text_encoders\.\w+\.)?(?:(?:{'|'.join(_ROOTS)})\.)*")
# LyCORIS and kohya's scripts write each dot as an underscore.
_FLAT_PREFIX = re.compile(rf"(?:lycoris|lora)_(?:_orig_mod_|(?:{'|'.join(_ROOTS)})_)*")
_FLAT_DOTS = re.compile(
    r"_(?=\d+_)|(?<=\d)_|(?<=_attn)_|(?<=_mlp)_|(?<=to_out)_|(?<=proj_in)_(?=1)|(?<=proj_out)_(?=1)"
)
_FLAT_TIME = re.compile(r"^(time_embed(?:_r)?)_")


def respelled(name: str, names: Mapping[str, str]) -> str:
    for old, new in names.items():
        name = f".{name}.".replace(f".{old}.", f".{new}.")[1:-1]
    return name


def unwrapped(key: str) -> str:
    return _WRAPPER.sub("", key)


def split_key(key: str) -> tuple[str, str] | None:
    """The layer as the file spells it, and the part as `adapters.kinds` does. None for a key of another kind."""
    found = _KEY.fullmatch(unwrapped(key))
    return (found["layer"], _PARTS[found["part"]]) if found else None


def acestep_layer(layer: str) -> str:
    """The official name of a layer of ACE-Step's transformer or planner, however a file spells it."""
    if "." not in layer and _FLAT_PREFIX.match(layer):
        flat = _FLAT_PREFIX.sub("", layer, count=1)
        layer = _FLAT_TIME.sub(r"\1.", _FLAT_DOTS.sub(".", flat))
    return respelled(_PREFIX.sub("", layer, count=1), OFFICIAL_NAMES)
