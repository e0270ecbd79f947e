"""Does a preview repeat a training item? Compared in the model's own features, one item in memory at a time."""

from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from woodshed_schemas.protocol.items import Item
from woodshed_schemas.protocol.report import Copy

from ..families.trainee import Rendering
from ..runtime.watch import Watch
from .plans import RUN, copied_runs

STRETCH_SECONDS = 3.0
SONG_LIKENESS = 0.6
PICTURE_LIKENESS = 0.95
_EDGE_LIKENESS = 0.7
_GRAIN = 0.08  # a smaller step between two pixels, which run from -1 to 1, is no edge
_STEADY_SECONDS = 0.5  # what holds longer than this is timbre and loudness, which a style rightly shares
_FEWEST_FRAMES = 8
_LUCK = 7  # standard deviations: a stretch of few numbers must match better, or some pair would by chance
# One block of frame-by-frame likenesses, which takes 8 MB.
_ROWS = 1024
_COLUMNS = 2048


def searchable(rendering: Rendering, frames_per_second: float) -> bool:
    """Whether `find_copies` has anything to compare, so that finding none says something."""
    if rendering.codes is not None:
        return len(rendering.codes) >= RUN
    fewest = _FEWEST_FRAMES if frames_per_second else 1
    return any(len(made) >= fewest and made.isfinite().all() for made in rendering.features)


@torch.no_grad()
def find_copies(
    rendering: Rendering,
    step: int,
    items: Sequence[Item],
    features: Callable[[Item], Tensor],
    frames_per_second: float,
    watch: Watch,
) -> list[Copy]:
    """The items that `rendering` repeats, closest first: at most one for each clip or picture in it."""
    made = [_plain(tensor) for tensor in rendering.features if tensor.numel()]
    if not items or not (made or rendering.codes is not None):
        return []

    def originals() -> Iterator[Tensor]:
        for item in items:
            watch.check()
            yield _plain(features(item))

    with torch.autocast("cpu", enabled=False):
        if rendering.codes is not None:
            matches = copied_runs(rendering.codes, originals(), frames_per_second)
        elif frames_per_second:
            matches = _songs(made, originals(), frames_per_second)
        else:
            matches = _pictures(made, originals(), [item.group for item in items])
    closest = {index: (likeness, seconds) for likeness, index, seconds in sorted(matches)}
    copies = [
        Copy(step=step, preview=rendering.name, item=items[index].name, seconds=seconds, similarity=min(likeness, 1))
        for index, (likeness, seconds) in closest.items()
    ]
    return sorted(copies, key=lambda copy: -copy.similarity)


Match = tuple[float, int, float | None]  # likeness, the item's index, seconds into it


def _plain(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.float32).nan_to_num(0, 0, 0)


def _songs(clips: Sequence[Tensor], songs: Iterator[Tensor], rate: float) -> list[Match]:
    motions = [_motion(clip, rate) for clip in clips]
    best: list[Match] = [(0.0, 0, None)] * len(clips)
    for index, song in enumerate(songs):
        if len(song) < _FEWEST_FRAMES:
            continue
        motion = _motion(song, rate)
        directions = _directions(motion)
        original = directions(motion)
        for number, clip in enumerate(motions):
            width = min(max(round(STRETCH_SECONDS * rate), _FEWEST_FRAMES), len(clip), len(song))
            if width >= _FEWEST_FRAMES:
                likeness, frame = _closest_stretch(directions(clip), original, width)
                if likeness > max(best[number][0], _LUCK / (width * song.shape[1]) ** 0.5):
                    best[number] = (likeness, index, frame / rate)
    return [match for match in best if match[0] >= SONG_LIKENESS]


def _motion(frames: Tensor, rate: float) -> Tensor:
    """Each frame less the mean of its neighbourhood."""
    reach = max(2, round(_STEADY_SECONDS * rate / 2))
    padded = F.pad(frames.T[None], (reach, reach), mode="replicate")
    return frames - F.avg_pool1d(padded, 2 * reach + 1, 1)[0].T


def _directions(motion: Tensor) -> Callable[[Tensor], Tensor]:
    """A map from frames to unit vectors, fitted to one song.

    Its strongest axes are levelled, or any song with the same beat would match. Unit length keeps one loud
    hit from deciding a stretch, and near-silent frames stay short, so they match nothing.
    """
    power, axes = torch.linalg.eigh(motion.T @ motion / len(motion))
    level = power.mean().clamp_min(1e-10)
    levelling = axes * power.clamp_min(level).rsqrt()
    quiet = max(0.2 * float((power / power.clamp_min(level)).sum().clamp_min(0).sqrt()), 0.1)
    return lambda frames: F.normalize(frames @ levelling, dim=1, eps=quiet)


def _closest_stretch(clip: Tensor, song: Tensor, width: int) -> tuple[float, int]:
    """The highest mean likeness of `width` frames in a row, anywhere in both, and where that begins in the song."""
    hop = max(1, min(width // 8, len(song) - width))
    stretches = []  # for each start in the clip, in order: its best likeness and that frame of the song
    for row in range(0, len(clip) - width + 1, _ROWS):
        blocks = []
        for column in range(0, len(song) - width + 1, _COLUMNS):
            pairs = clip[row : row + _ROWS + width - 1] @ song[column : column + _COLUMNS + width - 1].T
            rows, columns = pairs.shape
            shape = ((rows - width) // hop + 1, width, columns - width + 1)
            likeness, frames = pairs.as_strided(shape, (hop * columns, columns + 1, 1)).mean(1).max(1)
            blocks.append(zip(likeness.tolist(), (frames + column).tolist(), strict=True))
        stretches += [max(candidates) for candidates in zip(*blocks, strict=True)]
    best = max(stretches)[0]
    # Every part of a long copy scores about the same, and a listener wants its beginning.
    return best, next(frame for likeness, frame in stretches if likeness >= best - 0.05)


def _pictures(pictures: Sequence[Tensor], originals: Iterator[Tensor], groups: Sequence[str]) -> list[Match]:
    made = torch.stack([_patterns(picture) for picture in pictures])
    tones, edges = torch.stack([(made * _patterns(original)).sum(2) for original in originals], 2).unbind(1)
    likeness, nearest = tones.max(1)
    # Any two skies or plain colours agree in tone, so the edges must agree too.
    found = (likeness >= PICTURE_LIKENESS) & (edges.gather(1, nearest[:, None])[:, 0] >= _EDGE_LIKENESS)
    distinct = list({group: index for index, group in enumerate(groups)}.values())
    if len(distinct) > 1:
        # Where pictures share a backdrop or a layout, all are alike. A copy is three times nearer to one than
        # to that one's peers; the peer is taken some ranks down, past any near-duplicates.
        peer = tones[:, distinct].sort(1, descending=True).values[:, min(max(1, len(distinct) // 4), 10)]
        found &= 9 * (1 - likeness) < 1 - peer
    return [(float(likeness[row]), int(nearest[row]), None) for row in found.nonzero()[:, 0].tolist()]


def _patterns(picture: Tensor) -> Tensor:
    """[2, pixels]: its tones and its edges, each centred and of unit length, except that a blank stays short."""
    pixels = picture.flatten()
    rows = torch.stack([pixels, F.softsign(8 * F.softshrink(pixels - pixels.roll(1), _GRAIN))])
    return F.normalize(rows - rows.mean(1, keepdim=True), dim=1, eps=0.1 * len(pixels) ** 0.5)
