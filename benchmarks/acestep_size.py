"""The dimensions of the released ACE-Step 2B, for random weights of its true size."""

from woodshed_trainer.families.acestep.synthetic import Dimensions


def true_size(layers: int | None = None) -> Dimensions:
    """The 2B model. `layers` sets the network's depth, and caps that of the encoders."""
    return Dimensions(
        variant={
            "hidden_size": 2048,
            "intermediate_size": 6144,
            "num_hidden_layers": layers or 24,
            "num_lyric_encoder_hidden_layers": min(layers or 8, 8),
            "num_timbre_encoder_hidden_layers": min(layers or 4, 4),
            "num_attention_heads": 16,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "sliding_window": 128,
            "text_hidden_dim": 1024,
        },
        vae={
            "encoder_hidden_size": 128,
            "decoder_channels": 128,
            "downsampling_ratios": [2, 4, 4, 6, 10],
            "channel_multiples": [1, 2, 4, 8, 16],
        },
        text_encoder={
            "hidden_size": 1024,
            "intermediate_size": 3072,
            "num_hidden_layers": min(layers or 28, 28),
            "num_attention_heads": 16,
            "num_key_value_heads": 8,
            "head_dim": 128,
            "vocab_size": 151669,
        },
    )
