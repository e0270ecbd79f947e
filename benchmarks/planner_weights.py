"""A planner of random weights, stored as the 1.7B is, at any size."""

import itertools
import json
import string
from pathlib import Path

from safetensors.torch import save_file
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from woodshed_schemas.files import follow_umask
from woodshed_schemas.models.planner import TOKENIZER
from woodshed_trainer.families.acestep.layout import Config
from woodshed_trainer.families.acestep.planner.model import empty_planner
from woodshed_trainer.families.acestep.planner.text import END
from woodshed_trainer.families.acestep.synthetic import random_weights

_CODE_TOKENS = 65_535
_SPECIAL = ("<|endoftext|>", "<|im_start|>", END, "<think>", "</think>")


def true_size(layers: int | None = None) -> Config:
    """The 1.7B planner."""
    return {
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": layers or 28,
        "num_attention_heads": 16,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "vocab_size": 217_204,
    }


def _tokenizer(size: int) -> Tokenizer:
    """Bytes and runs of letters, then the codes as added tokens, which is what makes the real one slow to load."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    runs = ("".join(run) for n in itertools.count(2) for run in itertools.product(string.ascii_lowercase, repeat=n))
    words = list(itertools.islice(runs, size - len(alphabet) - len(_SPECIAL) - _CODE_TOKENS))
    vocabulary = {token: index for index, token in enumerate(alphabet + words)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [(word[:-1], word[-1]) for word in words]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    codes = (f"<|audio_code_{code}|>" for code in range(_CODE_TOKENS))
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in (*_SPECIAL, *codes)])
    return tokenizer


def write_planner(folder: Path, dimensions: Config) -> Path:
    qwen = {"model_type": "qwen3", "architectures": ["Qwen3Model"], "dtype": "bfloat16", "tie_word_embeddings": True}
    config = qwen | {"rope_theta": 1_000_000, "max_position_embeddings": 40_960} | dimensions
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    _tokenizer(dimensions["vocab_size"]).save(str(folder / TOKENIZER))
    save_file(random_weights(empty_planner(config)), folder / "model.safetensors", {"format": "pt"})
    follow_umask(folder / "model.safetensors")
    return folder
