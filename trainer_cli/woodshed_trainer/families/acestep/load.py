"""Loading each sub-model on its own, strictly. Weights are mapped, so only those that get used take memory."""

import copy
import inspect
import json
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import torch
from diffusers import AceStepConditionEncoder, AceStepTransformer1DModel, AutoencoderOobleck
from diffusers.models.modeling_utils import no_init_weights
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.acestep import SILENCE
from woodshed_schemas.models.model_file import Weights

from ...modeling import frozen
from ...runtime.hardware import META, Hardware
from ..part_weights import fill_part, read_part
from . import vae
from .keys import to_diffusers, vae_names
from .layout import Config, Layout
from .model import Network, as_network

_COVERS = ("tokenizer.", "detokenizer.")
_NULL = "null_condition_emb"


def empty_model(kind: Any, config: Config) -> Any:
    """A diffusers model with no weights yet, from the fields of `config` that it takes."""
    fields = inspect.signature(kind.__init__).parameters
    try:
        with frozen.empty(), no_init_weights(), warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # the VAE's old form of weight norm
            return kind(**{name: value for name, value in config.items() if name in fields})
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        raise SettingsError(
            f"The model's config.json describes no {kind.__name__}; download it again.", "model"
        ) from error


def outline(kind: Any, config: Config) -> Any:
    """An `empty_model` for reading sizes from. It is shared, since planning asks many times, so don't change it."""
    return _outline(kind, json.dumps(config))


@lru_cache(maxsize=16)
@torch.no_grad()  # or weight norm leaves tensors that can't be copied
def _outline(kind: Any, config: str) -> Any:
    return empty_model(kind, json.loads(config))


def _renaming(layout: Layout, prefix: str, others: tuple[str, ...]) -> Callable[[str], str | None]:
    """The official file holds several parts. A key that is none of theirs stays, and is refused."""
    if not layout.folders.official:
        return lambda key: key
    return lambda key: None if key.startswith((*others, *_COVERS)) else to_diffusers(key.removeprefix(prefix))


def load_network(layout: Layout, hardware: Hardware) -> tuple[Network, dict[str, Tensor]]:
    """The model, and its weights as they are stored."""
    model = empty_model(AceStepTransformer1DModel, layout.transformer)
    rename = _renaming(layout, "decoder.", ("encoder.", _NULL))
    stored = fill_part(model, layout.sources.transformer, hardware, rename=rename, blocks=model.layers)
    return as_network(model), stored


def load_conditioner(layout: Layout, hardware: Hardware) -> Any:
    model = empty_model(AceStepConditionEncoder, layout.conditioner)
    del model.silence_latent  # of any length, and in a file of its own in the official layout
    rename = _renaming(layout, "encoder.", ("decoder.",))
    fill_part(model, layout.sources.conditioner, hardware, rename=rename, skip=("silence_latent",))
    if layout.xl:  # diffusers holds this token and never uses it
        token = model.timbre_encoder.special_token
        model.timbre_encoder.embed_tokens.register_forward_hook(lambda _, given, rows: torch.cat([token, rows], 1))
    return model


def load_text_encoder(layout: Layout, hardware: Hardware) -> Any:
    from transformers import Qwen3Config, Qwen3Model  # a second or two, which a warm start spares

    with frozen.empty():
        model = Qwen3Model(Qwen3Config.from_dict(layout.text_encoder))
    fill_part(model, layout.sources.text_encoder, hardware, rename=lambda key: key.removeprefix("model."))
    return model


def _unflattened(name: str, tensor: Tensor) -> Tensor:
    """ComfyUI keeps a Snake's two parameters flat."""
    return tensor.view(1, -1, 1) if tensor.ndim == 1 and name.endswith((".alpha", ".beta")) else tensor


def _load_vae(layout: Layout) -> Any:
    """With its weights as they are stored, for `vae` to rearrange."""
    model = copy.deepcopy(outline(AutoencoderOobleck, layout.vae))  # in a seventh of the time that building takes
    names = vae_names(read_part(layout.sources.vae))
    stored = fill_part(model, layout.sources.vae, META, rename=names.get, transform=_unflattened)
    model.load_state_dict(stored, assign=True)
    return model


def load_vae_encoder(layout: Layout, device: torch.device, dtype: torch.dtype = torch.float32) -> vae.Stage:
    return vae.encoder(_load_vae(layout).encoder, device, dtype)


def load_vae_decoder(layout: Layout, device: torch.device) -> vae.Stage:
    return vae.decoder(_load_vae(layout).decoder, device)


def check_weights(layout: Layout) -> None:
    """Refuse now what would otherwise fail after hours of encoding. The text's encoders are the first to load."""
    load_network(layout, META)
    _load_vae(layout)
    read_silence(layout)


def _stored(weights: Weights, name: str) -> Tensor:
    tensor = read_part(weights).get(name)
    if tensor is None:
        raise SettingsError(f"The model at {weights.path} lacks the weight {name}; download it again.", "model")
    return tensor[0].to(torch.float32, copy=True)


def read_null(layout: Layout) -> Tensor:
    """The condition that stands for no prompt. It is one row repeated, which attention can't tell from one row."""
    return _stored(layout.sources.conditioner, _NULL)


def read_silence(layout: Layout) -> Tensor:
    """The latents of silence, [frames, channels]."""
    if not layout.folders.official:
        return _stored(layout.sources.conditioner, "silence_latent")
    path = layout.folders.transformer / SILENCE
    try:
        silence = torch.load(path, map_location="cpu", weights_only=True)[0].T.float().contiguous()
        return silence.view(len(silence), layout.channels)
    except Exception as error:  # unpickling raises many kinds, and each means the same here
        raise SettingsError(f"{path} is damaged or can't be read; download the model again.", "model") from error
