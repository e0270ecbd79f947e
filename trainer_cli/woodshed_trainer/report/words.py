"""Figures as people read them."""

import numpy as np


def percent(share: float) -> str:
    """Two significant digits, so that a small gain is not rounded away."""
    size = abs(100 * share)
    if size >= 10:
        return f"{size:,.0f}%"
    return f"{np.format_float_positional(round(size, 4), precision=2, fractional=False, trim='-')}%"


def noun(medium: str) -> str:
    return medium.removesuffix("s")
