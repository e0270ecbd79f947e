"""A model small enough to train in seconds. It proves the pipeline, and makes no music."""

from pathlib import Path

from .synthetic import Dimensions, write_checkpoint

_ATTENTION = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}

MINIATURE = Dimensions(
    variant={
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_lyric_encoder_hidden_layers": 1,
        "num_timbre_encoder_hidden_layers": 1,
        "sliding_window": 16,
        "text_hidden_dim": 32,
        **_ATTENTION,
    },
    # The VAE's first layers run at 48 kHz and are twice as wide as the latents, so those have 8 channels, not 64.
    vae={
        "encoder_hidden_size": 16,
        "decoder_channels": 8,
        "downsampling_ratios": [16, 12, 10],
        "channel_multiples": [1, 1, 1],
    },
    text_encoder={"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 400, **_ATTENTION},
)


def write_miniature(folder: Path) -> Path:
    """Returns the model's path."""
    return write_checkpoint(folder, MINIATURE)
