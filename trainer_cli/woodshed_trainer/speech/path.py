"""The frame of each token that best fits the evidence, with the tokens in order and at a singable pace (Viterbi)."""

from enum import IntEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


class Join(IntEnum):
    """What lies between a token and the one before it."""

    NOTHING = 0
    LINE = 1
    VERSE = 2


_REACH = 50  # frames; any longer wait is a rest, whose cost does not grow with it
# By Join, on the scale of the evidence, where a token that is clearly heard earns about 1.
_REST = (3.0, 1.2, 0.6)
_STEPS = (1, 3, 3)  # the usual wait, in the song's usual steps from token to token
_STIFFNESS = (0.15, 0.1, 0.1)


def _wait_costs(join: Join, pace: float) -> np.ndarray:
    """Of waiting _REACH frames, one fewer, and so on down to none. Waits are taken as log-normal."""
    waits = np.arange(_REACH, -1, -1).clip(0.4)
    return (_STIFFNESS[join] * np.log(waits / (_STEPS[join] * pace)) ** 2).astype(np.float32)


def best_path(evidence: np.ndarray, joins: list[Join], pace: float) -> np.ndarray:
    """`evidence` is [tokens, frames], and `pace` the usual number of frames from one token to the next."""
    frames = np.arange(evidence.shape[1])
    costs = [_wait_costs(join, pace) for join in Join]
    came_from = np.zeros(evidence.shape, np.min_scalar_type(len(frames)))
    score = evidence[0]
    for token in range(1, len(evidence)):
        waited = sliding_window_view(np.pad(score, (_REACH, 0), constant_values=-np.inf), _REACH + 1)
        waited = waited - costs[joins[token]]
        choice = waited.argmax(1)
        after_wait = waited[frames, choice]
        best_so_far = np.maximum.accumulate(score)
        best_frame = np.maximum.accumulate(np.where(score == best_so_far, frames, 0))
        after_rest = best_so_far - _REST[joins[token]]
        came_from[token] = np.where(after_rest > after_wait, best_frame, frames + choice - _REACH)
        score = np.maximum(after_wait, after_rest) + evidence[token]
    path = [int(score.argmax())]
    for token in range(len(evidence) - 1, 0, -1):
        path.append(int(came_from[token, path[-1]]))
    return np.array(path[::-1])
