"""The kinds of adapter."""

from typing import Literal

Kind = Literal[
    "lora", "dora", "lokr", "dora-rows", "dora-cols", "bora",
    "lora-xs", "dora-rows-xs", "dora-cols-xs", "bora-xs",
]  # fmt: skip
