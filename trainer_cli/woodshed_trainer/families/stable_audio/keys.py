"""The official names of the weights, beside those that diffusers' classes give them."""

import re
from collections.abc import Sequence

from torch import Tensor

Renames = Sequence[tuple[str, str]]  # official, then ours; the first start that fits applies

_FEED_FORWARD = ((".ff.ff.0.proj", ".ff.proj_in"), (".ff.ff.2", ".ff.proj_out"))
NETWORK: Renames = (
    ("conditioner.conditioners.prompt.padding_embedding", "transformer.prompt_padding_embedding"),
    ("conditioner.conditioners.seconds_total.embedder.embedding.1", "duration"),
    ("model.model.transformer.layers.", "transformer.transformer_blocks."),
    ("model.model.transformer.project_", "transformer.proj_"),
    ("model.model.transformer.global_cond_embedder", "transformer.global_cond_embedder"),
    ("model.model.transformer.memory_tokens", "transformer.memory_tokens"),
    ("model.model.", "transformer."),
)
VAE: Renames = (
    ("pretransform.model.encoder.layers.0.", "encoder.blocks.0."),
    ("pretransform.model.encoder.layers.2.", "encoder.proj."),
    ("pretransform.model.decoder.layers.1.", "decoder.proj."),
    ("pretransform.model.decoder.layers.3.", "decoder.blocks.0."),
    ("pretransform.model.bottleneck.scaling_factor", "bottleneck.scale"),
    ("pretransform.model.", ""),
)
_IN_VAE = ((".pre_norm.", ".norm_attn."), (".ff_norm.", ".norm_ff."), (".self_attn.", ".attn."))
# Computed afresh in float32, since a file in half precision has rounded them; or unused.
_NOT_LOADED = re.compile(r"(inv_freq|\bfreqs|noise_scaling_factor)$")

# Differential attention stores q, k, v, q2, k2 officially, and q, q2, k, k2, v in diffusers.
TO_DIFFUSERS = [0, 3, 1, 4, 2]
TO_OFFICIAL = [0, 2, 4, 1, 3]


def _renamed(key: str, starts: Renames, anywhere: Renames) -> str:
    key = next((new + key.removeprefix(old) for old, new in starts if key.startswith(old)), key)
    for old, new in anywhere:
        key = key.replace(old, new)
    return key


def _back(renames: Renames) -> Renames:
    return [(ours, official) for official, ours in renames]


def is_loaded(key: str) -> bool:
    return not _NOT_LOADED.search(key)


def network_name(key: str) -> str:
    return _renamed(key, NETWORK, _FEED_FORWARD)


def network_key(name: str) -> str:
    return _renamed(name, _back(NETWORK), _back(_FEED_FORWARD))


def vae_name(key: str) -> str:
    return _renamed(key, VAE, _FEED_FORWARD + _IN_VAE)


def vae_key(name: str) -> str:
    return _renamed(name, _back(VAE), _back(_FEED_FORWARD + _IN_VAE))


def layer_name(key: str) -> str:
    """What adapters call the layer with this checkpoint key, which has one component more in front."""
    return key.partition(".")[2].removesuffix(".weight")


def reordered(name: str, weight: Tensor, order: list[int]) -> Tensor:
    """A differential `to_qkv` with its five groups of rows in `order`. Any other weight is returned as it is."""
    if not name.endswith("to_qkv.weight") or weight.shape != (5 * weight.shape[-1], weight.shape[-1]):
        return weight
    return weight.unflatten(0, (5, -1))[order].flatten(0, 1)
