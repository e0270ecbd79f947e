"""How much of what training changed an exported file has lost. `doctor` and the closing check both judge by it."""

from torch import Tensor

LIMIT = 0.05


def share_missed(base: Tensor, trained: Tensor, reloaded: Tensor) -> float:
    """From the network's predictions for the same input. An empty file scores 1, however little was learned."""
    return ((reloaded - trained).norm() / (trained - base).norm()).item()
