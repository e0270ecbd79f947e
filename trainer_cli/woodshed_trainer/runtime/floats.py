"""The names of the floating-point formats. A scan reads them in a run's record, and must not load torch for that."""

from typing import Literal

Floats = Literal["fp32", "bf16", "fp16"]
