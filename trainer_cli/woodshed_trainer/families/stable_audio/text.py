"""From a song's labels to a prompt, and from a prompt to T5Gemma's rows."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from woodshed_schemas.errors import SettingsError
from woodshed_schemas.models.stable_audio import read_config

from ...modeling.frozen import empty
from ...runtime.hardware import Hardware
from ..part_weights import fill_part
from .layout import Layout


def prompt_with(prompt: str, bpm: float | None = None, keyscale: str | None = None) -> str:
    """The model has no inputs for tempo and key; it was taught to read them from phrases like "120 BPM"."""
    parts = []
    if bpm and not re.search(r"(?<![a-z])bpm\b", prompt, re.IGNORECASE):
        parts.append(f"{round(bpm)} BPM")
    if keyscale and not re.search(r"\b[A-G](?i:[#b♯♭]|[ -]sharp|[ -]flat)? (?i:major|minor)\b", prompt):
        parts.append(keyscale)
    return ", ".join(filter(None, [prompt.rstrip(" ,."), *parts])) if parts else prompt


def empty_model(layout: Layout) -> Any:
    """The encoder, with no weights."""
    from transformers import T5GemmaConfig, T5GemmaEncoderModel  # a run whose prompts are cached is spared these

    # Fused attention would drop T5Gemma's cap on its logits.
    config = T5GemmaConfig.from_dict(read_config(layout.text_folder / "config.json"), attn_implementation="eager")
    config.is_encoder_decoder = False
    with empty():
        return T5GemmaEncoderModel(config)


def load_encoder(layout: Layout, hardware: Hardware) -> Any:
    model = empty_model(layout)
    unused = ("model.decoder.", "decoder.", "lm_head.", "spiece_model")
    fill_part(model, layout.text_weights, hardware, rename=lambda key: key.removeprefix("model."), skip=unused)
    return model


def load_text_encoder(layout: Layout, hardware: Hardware) -> Callable[[str], dict[str, Tensor]]:
    """Gives a prompt's `rows`, unpadded, and the `tokens` that it had before it was cut to the model's limit."""
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(layout.tokenizer_folder, trust_remote_code=False)
    except Exception as error:  # the tokenizers library raises plain Exceptions
        message = f"The tokenizer in {layout.tokenizer_folder} can't be read; download the model again."
        raise SettingsError(message, "model") from error
    model = load_encoder(layout, hardware)

    @torch.no_grad()
    def encode(prompt: str) -> dict[str, Tensor]:
        rows = torch.zeros(0, layout.transformer["cond_token_dim"])
        ids = tokenizer(prompt, truncation=True, max_length=layout.text_tokens).input_ids
        if ids:
            tokens = hardware.put(torch.tensor([ids]))
            with hardware.autocast():
                rows = model(tokens, torch.ones_like(tokens)).last_hidden_state[0].float().cpu()
        return {"rows": rows, "tokens": torch.tensor(len(tokenizer(prompt, verbose=False).input_ids))}

    return encode
