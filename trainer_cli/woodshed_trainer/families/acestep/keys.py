"""The names of the official checkpoint, and those of diffusers' classes. No weight is reshaped."""

_NAMES = {
    "q_proj": "to_q",
    "k_proj": "to_k",
    "v_proj": "to_v",
    "o_proj": "to_out.0",
    "q_norm": "norm_q",
    "k_norm": "norm_k",
    "proj_in.1": "proj_in_conv",
    "proj_out.1": "proj_out_conv",
}


def to_diffusers(name: str) -> str:
    """A layer's or a weight's name: `layers.0.self_attn.o_proj` becomes `layers.0.self_attn.to_out.0`."""
    for official, stock in _NAMES.items():
        name = f".{name}.".replace(f".{official}.", f".{stock}.")[1:-1]
    return name


def to_official(name: str) -> str:
    for official, stock in _NAMES.items():
        name = f".{name}.".replace(f".{stock}.", f".{official}.")[1:-1]
    return name
