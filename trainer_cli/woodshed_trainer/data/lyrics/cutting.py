"""Cutting a song into overlapping windows that begin and end between its lines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from woodshed_schemas.userfiles.lyrics.rows import Line

_OVERLAP = 3  # about so many windows hold each moment: more vary the clips, and each costs an encoded text
# An LRC need not say where a line ends, and then it seems to last through the solo that follows it.
_LONGEST_UNENDED = 15  # seconds


class Cut(NamedTuple):
    """In frames."""

    start: int
    stop: int
    lines: range  # those that are sung in it


def sung_spans(lines: Sequence[Line], frames: int, rate: float) -> np.ndarray:
    """[lines, 2]: the frames at which each starts and stops, within the song and with no overlaps."""
    spans = np.array([(line.start, line.end) for line in lines]) * rate
    starts, stops = spans.round().clip(0, frames).astype(int).T
    following = np.append(starts, frames)[np.searchsorted(starts, starts, "right").clip(max=len(starts))]
    unended = np.minimum(following, starts + round(_LONGEST_UNENDED * rate))
    return np.stack([starts, np.where(stops >= following, unended, np.maximum(stops, starts + 1))], 1)


def lines_within(spans: np.ndarray, start: int, stop: int) -> range:
    """Where a cut falls within a line, that line counts if half of it is inside, or it fills half of the window."""
    shared = np.minimum(spans[:, 1], stop) - np.maximum(spans[:, 0], start)
    inside = np.flatnonzero((shared > 0) & (2 * shared >= np.minimum(spans[:, 1] - spans[:, 0], stop - start)))
    if not len(inside):  # a little of a line is still singing, which an instrumental's tag would deny
        inside = np.flatnonzero(shared > 0)
    return range(inside[0], inside[-1] + 1) if len(inside) else range(0)


def _stops(between: np.ndarray, most: int) -> np.ndarray:
    """For a window from each frame: the last frame between lines that it reaches, unless that halves it."""
    frames = np.arange(len(between))
    furthest = np.minimum(frames + most, frames[-1])
    latest = np.maximum.accumulate(np.where(between, frames, 0))[furthest]
    return np.where(2 * (latest - frames) >= furthest - frames, latest, furthest)


def cut(lines: Sequence[Line], frames: int, most: int, rate: float) -> list[Cut]:
    """Windows of at most `most` frames, as long as the lines allow, that together hold all of a longer song."""
    spans = sung_spans(lines, frames, rate)
    between = np.ones(frames + 1, bool)
    for start, stop in spans:
        between[start + 1 : stop] = False
    stops = _stops(between, most)
    stride = max(1, most // _OVERLAP)
    starts = [0]
    while stops[starts[-1]] < frames:
        before = starts[-1]
        reach = np.arange(before + 1, stops[before] + 1)  # any later start would leave frames in no window
        choices = reach[between[reach] & (reach - before >= stride // 2)]
        if not len(choices):
            choices = reach
        # A second more of window is worth four of distance from the even spacing.
        merit = 4 * (stops[choices] - choices) - np.abs(choices - before - stride)
        starts.append(int(choices[merit.argmax()]))
    return [Cut(start, int(stops[start]), lines_within(spans, start, stops[start])) for start in starts]
